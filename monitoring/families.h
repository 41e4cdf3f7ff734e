// Every metric, with its meaning. A test keeps docs/metrics.md equal to what is served.
#pragma once

#include "monitoring/registry.h"

namespace tbe::families {

constexpr Family<Gauge> kBuild{"tbe_build_info", "1, labelled with the version."};
constexpr Family<Gauge> kJob{"tbe_job_info", "1, labelled with what was chosen at start-up."};

constexpr Family<Counter> kSteps{"tbe_steps_total", "Updates, made or skipped."};
constexpr Family<Counter> kSamples{"tbe_samples_total", "Samples that this rank has trained on."};
constexpr Family<Counter> kSkips{"tbe_skipped_updates_total",
                                 "Updates skipped for a gradient that was not finite."};
constexpr Family<Gauge> kLearningRate{"tbe_learning_rate", "The rate of the latest update."};

constexpr Family<Histogram> kPhases{"tbe_phase_seconds", "Time in each phase of a step."};
constexpr Family<Counter> kBytes{"tbe_exchanged_bytes_total", "Bytes to and from other ranks."};
constexpr Family<Counter> kPeerWait{"tbe_peer_wait_seconds_total",
                                    "Time in collective calls, waiting or moving bytes."};

constexpr Family<Gauge> kShard{"tbe_table_info",
                               "1 where a rank has a shard, labelled with the sharding."};
constexpr Family<Counter> kLookups{"tbe_table_lookups_total", "Ids looked up in this shard."};
constexpr Family<Counter> kUpdatedRows{"tbe_table_updated_rows_total",
                                       "Distinct rows of each update, added up."};
constexpr Family<Counter> kBadIds{"tbe_table_bad_ids_total",
                                  "Ids of this rank's batches that lay outside the table."};
constexpr Family<Gauge> kTableBytes{"tbe_table_bytes",
                                    "Weights, state, stamps, cache and keys of this shard."};
constexpr Family<Counter> kCacheHits{"tbe_cache_hits_total",
                                     "Distinct rows of each batch that were in the cache."};
constexpr Family<Counter> kCacheMisses{"tbe_cache_misses_total",
                                       "Distinct rows of each batch that were not in the cache."};
constexpr Family<Counter> kCacheEvictions{"tbe_cache_evictions_total",
                                          "Rows that left the cache to make room."};

constexpr Family<Gauge> kKeys{"tbe_keys", "Keys that this shard of a key table holds."};
constexpr Family<Gauge> kKeyLimit{"tbe_key_limit", "This shard's share of a key table's rows."};
constexpr Family<Counter> kKeysMade{"tbe_keys_made_total", "Keys that were given a row."};
constexpr Family<Counter> kKeysEvicted{"tbe_keys_evicted_total",
                                       "Keys that lost their row to make room."};
constexpr Family<Counter> kKeysExpired{"tbe_keys_expired_total",
                                       "Keys that lost their row to expire_steps."};
constexpr Family<Counter> kKeysDropped{"tbe_keys_dropped_total",
                                       "New keys of each update that found no room."};
constexpr Family<Counter> kKeyMisses{"tbe_key_misses_total",
                                     "Ids looked up in this shard that had no row."};

constexpr Family<Gauge> kMemory{"tbe_memory_bytes", "Allocated for tables and buffers."};
constexpr Family<Gauge> kPlannedMemory{"tbe_memory_planned_bytes", "What the plan expects."};
constexpr Family<Gauge> kMemoryBudget{"tbe_memory_budget_bytes", "What the plan may use."};

constexpr Family<Histogram> kCheckpoints{"tbe_checkpoint_duration_seconds",
                                         "Time that each saved checkpoint took."};
constexpr Family<Counter> kCheckpointFailures{"tbe_checkpoint_failures_total",
                                              "Checkpoints that could not be saved."};
constexpr Family<Age> kCheckpointAge{"tbe_checkpoint_age_seconds",
                                     "Since the latest save or, before one, since training began."};

// Only tbe-worker has these.
constexpr Family<Gauge> kStep{"tbe_current_step", "Steps of the run, earlier starts included."};
constexpr Family<Gauge> kLastStep{"tbe_last_step", "The step at which the run will end."};
constexpr Family<Gauge> kSavedStep{"tbe_saved_step", "The step of the latest checkpoint."};
constexpr Family<Counter> kStandstill{"tbe_checkpoint_standstill_seconds_total",
                                      "Time for which saves have kept the job from training."};
constexpr Family<Gauge> kPaused{"tbe_paused", "1 while the job is paused."};
constexpr Family<Gauge> kLoss{"tbe_loss", "The training loss of all ranks, as last logged."};
constexpr Family<Gauge> kAuc{"tbe_eval_auc", "The AUC of the latest evaluation."};
constexpr Family<Gauge> kLogLoss{"tbe_eval_logloss", "The log loss of the latest evaluation."};
constexpr Family<Gauge> kNormalizedEntropy{"tbe_eval_normalized_entropy",
                                           "That log loss divided by the best constant score's."};
constexpr Family<Gauge> kCalibration{
    "tbe_eval_calibration", "The latest evaluation's mean score divided by its rate of positives."};
constexpr Family<Gauge> kGroupAuc{
    "tbe_eval_group_auc", "The latest evaluation's mean AUC within the groups of data.group."};
constexpr Family<Counter> kFailedRoots{"tbe_shampoo_failed_roots_total",
                                       "Inverse roots, of all ranks, that stayed as they were."};

// Only rank 0 of a job that follows has these.
constexpr Family<Counter> kFiles{"tbe_files_total", "Files that have been taken, by outcome."};
constexpr Family<Gauge> kFilesWaiting{"tbe_files_waiting", "Files that have not been taken yet."};
constexpr Family<Gauge> kIdle{"tbe_waiting_for_data", "1 while no file is ready to be learned."};
constexpr Family<Age> kDataAge{"tbe_data_age_seconds",
                               "Since the latest file that has been begun was written."};

// Only the launcher has these.
constexpr Family<Gauge> kRanks{"tbe_launcher_ranks", "Ranks of the latest start of the job."};
constexpr Family<Gauge> kRanksAlive{"tbe_launcher_ranks_alive",
                                    "Ranks that have joined and have not ended."};
constexpr Family<Gauge> kHeartbeatAge{"tbe_launcher_heartbeat_age_seconds",
                                      "Since the rank's latest heartbeat."};
constexpr Family<Counter> kRestarts{"tbe_launcher_restarts_total", "Starts after the first."};

}  // namespace tbe::families

# For promtool. In each case the run "ill" ends by firing, and all others stay quiet.
rule_files: [../../monitoring/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'tbe_steps_total{run="ill",rank="0"}', values: 0+9x5 45x15}
      - {series: 'tbe_steps_total{run="well",rank="0"}', values: 0+1x20}
      - {series: 'tbe_steps_total{run="starting",rank="0"}', values: 0x20}
      - {series: 'tbe_steps_total{run="ended",rank="0"}', values: 0+9x5 45x6 stale}
      - {series: 'tbe_steps_total{run="paused",rank="0"}', values: 45x20}
      - {series: 'tbe_paused{run="paused",rank="0"}', values: 1x20}
      - {series: 'tbe_steps_total{run="idle",rank="0"}', values: 45x20}
      - {series: 'tbe_waiting_for_data{run="idle",rank="0"}', values: 1x20}
      - {series: 'tbe_waiting_for_data{run="ill",rank="0"}', values: 0x20}
    alert_rule_test: [{eval_time: 12m, alertname: TbeJobStalled}]
    promql_expr_test:
      - {expr: &firing 'ALERTS{alertstate="firing"}', eval_time: 16m, exp_samples: [{value: 1,
         labels: 'ALERTS{alertstate="firing",alertname="TbeJobStalled",run="ill",severity="critical"}'}]}

  - interval: 1m
    input_series:
      - {series: 'up{job="tbe",run="ill",rank="1"}', values: 1x4 0x5}
      - {series: 'up{job="tbe",run="restarted",rank="1"}', values: 1x6 0 1 1}
      - {series: 'up{job="other"}', values: 0x10}
    alert_rule_test: [{eval_time: 5m, alertname: TbeRankDown}]
    promql_expr_test:
      - {expr: *firing, eval_time: 7m, exp_samples: [{value: 1,
         labels: 'ALERTS{alertstate="firing",alertname="TbeRankDown",job="tbe",run="ill",rank="1",severity="critical"}'}]}

  - interval: 1m
    input_series:
      - {series: 'tbe_peer_wait_seconds_total{run="ill",rank="0"}', values: 0+30x20}
      - {series: 'tbe_peer_wait_seconds_total{run="ill",rank="1"}', values: 0+3x20}
      - {series: 'tbe_peer_wait_seconds_total{run="slow network",rank="0"}', values: 0+40x20}
      - {series: 'tbe_peer_wait_seconds_total{run="slow network",rank="1"}', values: 0+38x20}
      - {series: 'tbe_peer_wait_seconds_total{run="one is idle",rank="0"}', values: 0+50x20}
      - {series: 'tbe_peer_wait_seconds_total{run="one is idle",rank="1"}', values: 0+5x20}
      - {series: 'tbe_peer_wait_seconds_total{run="one is idle",rank="2"}', values: 0+4x20}
      - {series: 'tbe_peer_wait_seconds_total{run="alone",rank="0"}', values: 0x20}
    alert_rule_test: [{eval_time: 4m, alertname: TbeStraggler}]
    promql_expr_test:
      - {expr: *firing, eval_time: 15m, exp_samples: [{value: 1,
         labels: 'ALERTS{alertstate="firing",alertname="TbeStraggler",run="ill",rank="1",severity="warning"}'}]}

  - interval: 1m
    input_series:
      - {series: 'tbe_phase_seconds_sum{run="ill",rank="2",phase="input_wait"}', values: 0+30x20}
      - {series: 'tbe_phase_seconds_sum{run="well",rank="2",phase="input_wait"}', values: 0+6x20}
      - {series: 'tbe_phase_seconds_sum{run="well",rank="2",phase="lookup"}', values: 0+50x20}
    alert_rule_test: [{eval_time: 4m, alertname: TbeInputBound}]
    promql_expr_test:
      - {expr: *firing, eval_time: 15m, exp_samples: [{value: 1,
         labels: 'ALERTS{alertstate="firing",alertname="TbeInputBound",run="ill",rank="2",phase="input_wait",severity="warning"}'}]}

  - interval: 1m
    input_series:
      - {series: 'tbe_skipped_updates_total{run="ill",rank="0"}', values: 0x10 1x10}
      - {series: 'tbe_skipped_updates_total{run="long ago",rank="0"}', values: 3x20}
    alert_rule_test: [{eval_time: 10m, alertname: TbeNonFiniteGradients}]
    promql_expr_test:
      - {expr: *firing, eval_time: 12m, exp_samples: [{value: 1,
         labels: 'ALERTS{alertstate="firing",alertname="TbeNonFiniteGradients",run="ill",severity="warning"}'}]}

  - interval: 1m
    input_series:
      - {series: 'tbe_table_bad_ids_total{run="ill",rank="0",table="user"}', values: 0x10 5x10}
      - {series: 'tbe_table_bad_ids_total{run="ill",rank="0",table="item"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: TbeBadIds}
      - eval_time: 12m
        alertname: TbeBadIds
        exp_alerts:
          - exp_labels: {run: ill, table: user, severity: warning}
            exp_annotations:
              summary: "ill: ids lie outside table user"
              action: Mend the data, give the table more rows, or hash its ids.

  - interval: 1m
    input_series:
      - {series: 'tbe_checkpoint_age_seconds{run="ill",rank="0"}', values: 0+60x70}
      - {series: 'tbe_checkpoint_age_seconds{run="well",rank="0"}', values: 0+60x40 0+60x30}
      - {series: 'tbe_checkpoint_age_seconds{run="paused",rank="0"}', values: 0+60x70}
      - {series: 'tbe_paused{run="paused",rank="0"}', values: 1x70}
      - {series: 'tbe_checkpoint_age_seconds{run="idle",rank="0"}', values: 0+60x70}
      - {series: 'tbe_waiting_for_data{run="idle",rank="0"}', values: 1x70}
      - {series: 'tbe_current_step{run="idle",rank="0"}', values: 9x70}
      - {series: 'tbe_saved_step{run="idle",rank="0"}', values: 9x70}
      - {series: 'tbe_waiting_for_data{run="ill",rank="0"}', values: 1x70}
      - {series: 'tbe_current_step{run="ill",rank="0"}', values: 9x70}
      - {series: 'tbe_saved_step{run="ill",rank="0"}', values: 8x70}
    alert_rule_test: [{eval_time: 55m, alertname: TbeCheckpointStale}]
    promql_expr_test:
      - {expr: *firing, eval_time: 65m, exp_samples: [{value: 1,
         labels: 'ALERTS{alertstate="firing",alertname="TbeCheckpointStale",run="ill",severity="warning"}'}]}

  - interval: 1m
    input_series:
      - {series: 'tbe_cache_hits_total{run="ill",table="user"}', values: 0+10x20}
      - {series: 'tbe_cache_misses_total{run="ill",table="user"}', values: 0+90x20}
      - {series: 'tbe_cache_evictions_total{run="ill",table="user"}', values: 0+90x20}
      - {series: 'tbe_cache_hits_total{run="filling",table="user"}', values: 0+10x20}
      - {series: 'tbe_cache_misses_total{run="filling",table="user"}', values: 0+90x20}
      - {series: 'tbe_cache_evictions_total{run="filling",table="user"}', values: 0x20}
    alert_rule_test: [{eval_time: 9m, alertname: TbeCacheThrashing}]
    promql_expr_test:
      - {expr: *firing, eval_time: 15m, exp_samples: [{value: 1,
         labels: 'ALERTS{alertstate="firing",alertname="TbeCacheThrashing",run="ill",table="user",severity="warning"}'}]}

  - interval: 1m
    input_series:
      - {series: 'tbe_launcher_restarts_total{run="ill"}', values: 0x9 1x9 2x9 3x9}
      - {series: 'tbe_launcher_restarts_total{run="well"}', values: 7x9 8x29}
    alert_rule_test: [{eval_time: 25m, alertname: TbeRestartLoop}]
    promql_expr_test:
      - {expr: *firing, eval_time: 35m, exp_samples: [{value: 1,
         labels: 'ALERTS{alertstate="firing",alertname="TbeRestartLoop",run="ill",severity="warning"}'}]}

  - interval: 1m
    input_series:
      - {series: 'tbe_keys_dropped_total{run="ill",table="user"}', values: 0+3x20}
      - {series: 'tbe_keys_dropped_total{run="well",table="user"}', values: 7x20}
    alert_rule_test: [{eval_time: 4m, alertname: TbeKeysDropped}]
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: [{value: 1,
         labels: 'ALERTS{alertstate="firing",alertname="TbeKeysDropped",run="ill",table="user",severity="warning"}'}]}

  - interval: 1m
    input_series:
      - {series: 'tbe_keys_evicted_total{run="ill",table="user"}', values: 0+90x20}
      - {series: 'tbe_keys_evicted_total{run="well",table="user"}', values: 0+10x20}
      - {series: 'tbe_table_updated_rows_total{run="ill",table="user"}', values: 0+100x20}
      - {series: 'tbe_table_updated_rows_total{run="well",table="user"}', values: 0+100x20}
    alert_rule_test: [{eval_time: 9m, alertname: TbeKeysThrashing}]
    promql_expr_test:
      - {expr: *firing, eval_time: 15m, exp_samples: [{value: 1,
         labels: 'ALERTS{alertstate="firing",alertname="TbeKeysThrashing",run="ill",table="user",severity="warning"}'}]}

  - interval: 1m
    input_series:
      - {series: 'tbe_key_misses_total{run="ill",table="user"}', values: 0+99x40}
      - {series: 'tbe_key_misses_total{run="well",table="user"}', values: 0+40x40}
      - {series: 'tbe_table_lookups_total{run="ill",table="user"}', values: 0+100x40}
      - {series: 'tbe_table_lookups_total{run="well",table="user"}', values: 0+100x40}
    alert_rule_test: [{eval_time: 25m, alertname: TbeKeysUnknown}]
    promql_expr_test:
      - {expr: *firing, eval_time: 35m, exp_samples: [{value: 1,
         labels: 'ALERTS{alertstate="firing",alertname="TbeKeysUnknown",run="ill",table="user",severity="warning"}'}]}

  - interval: 1m
    input_series:
      - {series: 'tbe_keys{run="ill",table="user"}', values: 100+9x40}
      - {series: 'tbe_keys{run="well",table="user"}', values: 500x40}
      - {series: 'tbe_memory_bytes{run="ill",tier="main"}', values: 50+1x40}
      - {series: 'tbe_memory_bytes{run="well",tier="main"}', values: 90x40}
      - {series: 'tbe_memory_budget_bytes{run="ill"}', values: 100x40}
      - {series: 'tbe_memory_budget_bytes{run="well"}', values: 100x40}
    alert_rule_test: [{eval_time: 25m, alertname: TbeKeysFillMemory}]
    promql_expr_test:
      - {expr: *firing, eval_time: 35m, exp_samples: [{value: 1,
         labels: 'ALERTS{alertstate="firing",alertname="TbeKeysFillMemory",run="ill",severity="warning"}'}]}

  - interval: 1m
    input_series:
      - {series: 'tbe_data_age_seconds{run="ill",rank="0"}', values: 0+60x130}
      - {series: 'tbe_data_age_seconds{run="well",rank="0"}', values: 0+60x64 0+60x65}
    alert_rule_test: [{eval_time: 115m, alertname: TbeDataStale}]
    promql_expr_test:
      - {expr: *firing, eval_time: 125m, exp_samples: [{value: 1,
         labels: 'ALERTS{alertstate="firing",alertname="TbeDataStale",run="ill",severity="warning"}'}]}

  - interval: 1m
    input_series:
      - {series: 'tbe_files_total{run="ill",outcome="set_aside"}', values: 0x80 1x10}
      - {series: 'tbe_files_total{run="long ago",outcome="lost"}', values: 2x90}
      - {series: 'tbe_files_total{run="well",outcome="learned"}', values: 0+1x90}
    alert_rule_test: [{eval_time: 75m, alertname: TbeFilesNotLearned}]
    promql_expr_test:
      - {expr: *firing, eval_time: 85m, exp_samples: [{value: 1,
         labels: 'ALERTS{alertstate="firing",alertname="TbeFilesNotLearned",run="ill",outcome="set_aside",severity="warning"}'}]}

  # Faults from the very start.
  - interval: 1m
    input_series:
      - {series: 'tbe_steps_total{run="ill"}', values: 0x9}
      - {series: 'tbe_last_step{run="ill"}', values: 99x9}
      - {series: 'tbe_skipped_updates_total{run="ill"}', values: 1x9}
      - {series: 'tbe_table_bad_ids_total{run="ill"}', values: 1x9}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertstate="firing"})', eval_time: 8m, exp_samples: [{value: 3}]}

#include "worker/run.h"

#include <fmt/format.h>

#include <array>
#include <cmath>

#include "config/text.h"
#include "optim/schedule.h"
#include "runtime/comm/poll.h"
#include "runtime/control/heartbeat.h"
#include "worker/program.h"
#include "worker/saved_run.h"

namespace tbe {
namespace {

constexpr double kTotalsSeconds = 2;

void check_finite(double loss, int64_t step) {
  if (std::isfinite(loss)) return;
  throw NumericError(
      fmt::format("the model diverged by step {}: its loss is not finite. Lower the learning rates",
                  step),
      true);
}

}  // namespace

Job Run::patient(Job job) {
  double& timeout = job.embeddings.runtime.timeout_seconds;
  timeout = last_resort(timeout);
  return job;
}

std::unique_ptr<Reader> Run::open_reader(const Dataset& dataset, int64_t batches, int64_t done,
                                         bool shuffles) const {
  return std::make_unique<Reader>(
      patient(job_), dataset,
      Reader::Options{batches, peers_.rank(), peers_.size(), done,
                      [activity = supervision_.activity()] { ++activity->pulse; }, shuffles});
}

const Samples& Run::next_batch(Reader& reader) {
  const Samples* samples = nullptr;
  activity_.enter("reading");
  const auto begin = PhaseTimer::Clock::now();
  auto read = begin;
  peers_.agree("reading", [&] {
    samples = &reader.next();
    read = PhaseTimer::Clock::now();
  });
  context_.timer().add_input_wait(begin, read);
  return *samples;
}

void Run::stage(Reader& reader) {
  if (bad_data_ || step() + model_->staged() == steps_) {
    peers_.barrier("reading");
    return model_->stop_if_hopeless();
  }
  try {
    const Samples& samples = next_batch(reader);
    activity_.enter("training");
    model_->stage(samples);
  } catch (const Error& error) {
    if (!error.on_every_rank() || error.kind() != ErrorKind::kInput) throw;
    bad_data_ = std::current_exception();
  }
}

void Run::learn() {
  if (model_->staged() == 0) std::rethrow_exception(bad_data_);
  activity_.enter("training");
  if (journal_.changes_at(step())) model_->reconfigure(job_now());
  model_->learn();
  ++activity_.step;
  metrics_.set_step(step());
}

void Run::for_eval_batches(const std::function<void(const Samples&)>& use) {
  const int64_t batches = batches_per_epoch(job_, data_.eval);
  const std::unique_ptr<Reader> reader = open_reader(data_.eval, batches, 0, false);
  context_.timer().set_on(false);
  for (int64_t batch = 0; batch < batches; ++batch) use(next_batch(*reader));
  context_.timer().set_on(true);
}

Evaluation Run::evaluate() {
  Scores scores;
  for_eval_batches([&](const Samples& samples) {
    activity_.enter("evaluating");
    const std::vector<float> logits = model_->predict(samples);
    for (size_t b = 0; b < logits.size(); ++b) scores.add(logits[b], samples.labels[b]);
  });
  peers_.sum(scores.sums());
  const Evaluation result = scores.evaluation();
  check_finite(result.logloss, step());
  return result;
}

void Run::update_status() {
  if (status_.step == step()) return;
  model_->metrics().settle();
  const Model::Counts own = model_->take_counts();
  std::array sums = {model_->take_loss(), static_cast<double>(own.samples),
                     static_cast<double>(own.bad_ids)};
  peers_.sum(sums);
  const auto [loss, samples, bad_ids] = sums;
  const Skips skips = model_->skips();
  if (std::exchange(status_.skipped_updates, skips.count) < skips.count && peers_.rank() == 0) {
    warn({fmt::format("{} skipped so far, the latest since {}", counted(skips.count, "update"),
                      skips.latest)});
  }
  if (const int64_t failed = model_->failed_roots();
      std::exchange(failed_roots_, failed) < failed && peers_.rank() == 0) {
    warn({fmt::format("{} of Shampoo failed since this start; the earlier ones stay in use",
                      counted(failed, "inverse root"))});
  }
  check_finite(loss, step());
  status_.step = step();
  status_.epoch = 1 + (step() - 1) / batches_per_epoch(job_, data_.train);
  status_.samples += std::llround(samples);
  status_.bad_ids += std::llround(bad_ids);
  status_.unlogged_loss += loss;
  status_.unlogged_samples += std::llround(samples);
  status_.seconds += watch_.lap();
  metrics_.lap(true);
  status_.evaluation.reset();
}

void Run::rest() {
  watch_.lap();
  metrics_.lap(false);
}

bool Run::is_evaluated() const {
  return status_.logged_step == step() && (status_.evaluation || data_.eval.size() == 0);
}

void Run::log(bool evaluates) {
  update_status();
  if (std::exchange(status_.logged_step, step()) < step()) {
    status_.loss = std::exchange(status_.unlogged_loss, 0) /
                   static_cast<double>(std::exchange(status_.unlogged_samples, 0));
  }
  const Job latest = changed(job_, journal_.in_force(step() - 1));
  const int64_t updates = step() - status_.skipped_updates;
  status_.learning_rate = scheduled_rate(latest.embeddings.optimizer, updates);
  metrics_.set_dense_rate(scheduled_rate(latest.dense_optimizer, updates));
  if (evaluates && data_.eval.size() > 0) {
    status_.evaluation = evaluate();
    model_->metrics().settle();
    rest();
  }
  peers_.on_first_rank("output", [&] {
    folder_.log(status_);
    progress_->show(status_);
    if (std::chrono::steady_clock::now() > next_totals_) peers_.raise_hand();
  });
  if (peers_.any_hand()) write_totals();
  metrics_.show(status_);
  report();
}

void Run::write_totals() {
  if (std::exchange(totals_step_, step()) == step()) return;
  next_totals_ = deadline_in(kTotalsSeconds);
  const std::string totals = metrics_.gather_totals();
  if (peers_.rank() == 0) folder_.write_totals(totals);
}

std::string Run::save() {
  update_status();
  activity_.enter("saving");
  Stopwatch watch;
  try {
    const Checkpoint saved =
        model_->save(folder_.shelf(), {.keep = job_.checkpoint.keep,
                                       .changes = journal_.in_force(step()),
                                       .step = step(),
                                       .trainer = SavedRun{status_, journal_}.json(job_, data_)});
    saved_step_ = step();
    std::string text =
        fmt::format("saved step {} to {}: {} in {:.1f} s", step(), printable(saved.path.string()),
                    format_bytes(static_cast<double>(saved.manifest.bytes())), watch.lap());
    if (peers_.rank() == 0) log_event(options_.out, "checkpoint", step(), text);
    report();
    rest();
    return text;
  } catch (const Error& error) {
    if (!error.on_every_rank()) throw;
    const std::string text = fmt::format("step {} was not saved: {}", step(), error.what());
    if (peers_.rank() == 0) log_event(options_.out, "checkpoint_failure", step(), text);
    rest();
    throw SystemError(text, true);
  }
}

std::string Run::set(const std::vector<std::string>& assignments) {
  Journal next = journal_;
  std::string text;
  peers_.agree("set", [&] {
    const Changes changes = parse_changes(job_now(), assignments);
    next.add(step(), changes, job_);
    for (const auto& [key, value] : changes)
      text += fmt::format("{}{} = {}", text.empty() ? "set " : ", ", printable(key), value);
  });
  peers_.on_first_rank("set", [&] { folder_.write_journal(next.json()); });
  journal_ = next;
  text += fmt::format(" after step {}", step());
  note("set", text);
  report();
  return text;
}

void Run::note(const std::string& kind, const std::string& text) {
  if (peers_.rank() > 0) return;
  log_event(options_.out, kind, step(), text);
  progress_->tell(text);
}

void Run::report() {
  if (peers_.rank() > 0) return;
  const bool logged = status_.logged_step > 0;
  supervision_.heartbeat().report(
      {{"steps", steps_},
       {"loss", logged ? Message(status_.loss) : Message()},
       {"samples_per_second", logged ? Message(status_.samples_per_second()) : Message()},
       {"checkpoint_step", saved_step_ < 0 ? Message() : Message(saved_step_)},
       {"changes", journal_.in_force(INT64_MAX)}});
}

void Run::finish() {
  activity_.enter("finishing");
  write_totals();
  peers_.on_first_rank("output", [&] {
    folder_.finish(status_, context_, data_.train.bad_rows + data_.eval.bad_rows);
    if (status_.bad_ids > 0)
      warn({fmt::format("{} ids of the training data lay outside their tables", status_.bad_ids)});
    note("finish", fmt::format("trained on {} samples in {:.1f} s; the results are in {}",
                               status_.samples, status_.seconds, printable(options_.out.string())));
  });
}

}  // namespace tbe

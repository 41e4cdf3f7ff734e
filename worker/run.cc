#include "worker/run.h"

#include <fmt/format.h>

#include <array>
#include <cmath>

#include "base/console.h"
#include "base/poll.h"
#include "base/text.h"
#include "job/control/heartbeat.h"
#include "job/control/run_files.h"
#include "optim/schedule.h"
#include "worker/input.h"

namespace tbe {
namespace {

constexpr double kTotalsSeconds = 2;

}  // namespace

void Run::begin_training(Interrupts interrupts) {
  interrupts_ = std::move(interrupts);
  reader_ = std::make_unique<Reader>(
      job_, data_.train,
      Reader::Options{steps_, peers_.rank(), peers_.size(), step(), job_.train.shuffle});
}

const Samples& Run::next_batch(Reader& reader) {
  PhaseTimer::Clock::time_point read;
  const auto await = [&](double seconds) {
    try {
      const bool is_there = reader.await(seconds);
      read = PhaseTimer::Clock::now();
      return is_there;
    } catch (const Reader::Stall&) {
      const Beat own{.host = host_name(), .step = step(), .phase = "reading"};
      throw SystemError(with_advice(tell_of(peers_.rank(), own, "is late"),
                                    job_.embeddings.runtime.timeout_seconds));
    }
  };
  for (bool all_have_it = false; !all_have_it;) {
    activity_.enter("reading");
    interrupts_.look();
    const auto begin = PhaseTimer::Clock::now();
    all_have_it = all_have_a_batch(peers_, job_, await);
    context_.timer().add_input_wait(begin, read);
    if (peers_.any_raised(Peers::kInterrupt)) interrupts_.handle();
  }
  return reader.next();
}

void Run::stage() {
  const int64_t batch = step() + model_->staged();
  if (bad_data_ || batch == steps_) {
    interrupts_.look();
    peers_.barrier("reading");
    const bool interrupted = peers_.any_raised(Peers::kInterrupt);
    model_->stop_if_diverged();
    if (interrupted) interrupts_.handle();
    return;
  }
  try {
    const Samples& samples = next_batch(*reader_);
    activity_.enter("training");
    latest_batch_ = nullptr;
    model_->stage(samples);
    latest_batch_ = &samples;
    staged_[batch % 2] = {batch < batches_per_epoch(job_, data_.train) ? samples.digest : 0,
                          samples.positives()};
  } catch (const Error& error) {
    if (!error.on_every_rank() || error.kind() != ErrorKind::kInput) throw;
    bad_data_ = std::current_exception();
  }
}

void Run::learn() {
  if (model_->staged() == 0) std::rethrow_exception(bad_data_);
  activity_.enter("training");
  if (journal_.changes_at(step())) model_->reconfigure(job_now());
  may_save_ = false;
  model_->learn();
  may_save_ = true;
  trained_digest_ += staged_[step() % 2].digest;
  positives_ += staged_[step() % 2].positives;
  ++activity_.step;
  metrics_.set_step(step());
}

void Run::for_batches(const Dataset& dataset, int64_t batches, bool shuffles,
                      const std::function<void(const Samples&)>& use) {
  Reader reader(job_, dataset, {batches, peers_.rank(), peers_.size(), 0, shuffles});
  context_.timer().set_on(false);
  for (int64_t batch = 0; batch < batches; ++batch) use(next_batch(reader));
  context_.timer().set_on(true);
}

Evaluation Run::evaluate() {
  Scores scores;
  for_batches(data_.eval, batches_per_epoch(job_, data_.eval), false, [&](const Samples& samples) {
    activity_.enter("evaluating");
    const std::vector<float> logits = model_->predict(samples);
    for (size_t b = 0; b < logits.size(); ++b) scores.add(logits[b], samples.labels[b]);
  });
  const Evaluation result =
      scores.evaluation([this](std::span<double> counts) { peers_.sum(counts); });
  if (!std::isfinite(result.logloss)) check_loss(result.logloss);
  return result;
}

std::string Run::eval_identity() const {
  const Dataset& eval = data_.eval;
  return eval.size() == 0 ? "" : fmt::format("{} {:016x}", eval.size(), eval.signature());
}

void Run::update_status() {
  if (status_.step == step()) return;
  model_->metrics().publish_all();
  const Model::Counts own = model_->take_counts();
  std::array sums = {model_->take_loss(), static_cast<double>(own.samples),
                     static_cast<double>(own.bad_ids), std::exchange(positives_, 0)};
  peers_.sum(sums);
  const auto [loss, samples, bad_ids, positives] = sums;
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
  check_loss(loss / samples);
  health_.add_training({loss, samples, positives});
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

void Run::close_line() {
  update_status();
  if (std::exchange(status_.logged_step, step()) == step()) return;
  status_.loss = std::exchange(status_.unlogged_loss, 0) /
                 static_cast<double>(std::exchange(status_.unlogged_samples, 0));
}

void Run::log(bool evaluates) {
  close_line();
  const Job latest = changed(job_, journal_.in_force(step() - 1));
  const int64_t updates = step() - status_.skipped_updates;
  status_.learning_rate = scheduled_rate(latest.embeddings.optimizer, updates);
  metrics_.set_dense_rate(scheduled_rate(latest.dense_optimizer, updates));
  if (evaluates && data_.eval.size() > 0) {
    status_.evaluation = evaluate();
    model_->metrics().publish_all();
    rest();
  }
  peers_.on_first_rank("output", [&] {
    folder_.log(status_);
    progress_->show(status_);
    if (std::chrono::steady_clock::now() > next_totals_) peers_.raise(Peers::kInterrupt);
  });
  if (peers_.any_raised(Peers::kInterrupt)) write_totals();
  metrics_.show(status_);
  report();
}

void Run::write_totals() {
  if (std::exchange(totals_step_, step()) == step()) return;
  next_totals_ = deadline_in(kTotalsSeconds);
  const std::string totals = metrics_.gather_totals();
  if (peers_.rank() == 0) folder_.write_totals(totals);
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
    folder_.adopt_job(health_.is_suspect());
    folder_.finish(status_, context_,
                   {data_.train.bad_rows + data_.eval.bad_rows,
                    context_.device().kernels().replays() - save_replays_, eval_identity()});
    if (health_.is_suspect()) {
      warn(
          {"the loss has exploded, and the model has done no better than a constant guess since. "
           "Lower the learning rates. Any checkpoint from before that is kept"});
    }
    if (status_.bad_ids > 0)
      warn({fmt::format("{} ids of the training data lay outside their tables", status_.bad_ids)});
    note("finish", fmt::format("trained on {} samples in {:.1f} s; the results are in {}",
                               status_.samples, status_.seconds, printable(options_.out.string())));
  });
}

}  // namespace tbe

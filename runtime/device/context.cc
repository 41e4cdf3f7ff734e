#include "runtime/device/context.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/poll.h"
#include "base/text.h"
#include "config/names.h"
#include "config/schema.h"
#include "config/validate.h"
#include "config/write.h"
#include "kernels/cpu/backend.h"
#include "kernels/cpu/offload_file.h"
#include "monitoring/families.h"
#include "runtime/comm/staged_communicator.h"
#include "runtime/metering/exporter.h"
#include "runtime/metering/metered_communicator.h"
#include "tbe/version.h"

namespace tbe {
namespace {

constexpr size_t kCopyBytes = size_t{4} << 20;

}  // namespace

Config config_without_tables(const RuntimeConfig& runtime) {
  return {.tables = {{.name = "none", .rows = 1, .dim = 1}},
          .runtime = {.backend = runtime.backend,
                      .gpu = runtime.gpu,
                      .simd = runtime.simd,
                      .threads = runtime.threads,
                      .timeout_seconds = runtime.timeout_seconds}};
}

Context::Context(const Config& config, std::shared_ptr<Communicator> communicator)
    : offloads_(!all_resident(config.tables)),
      metrics_({{"rank", std::to_string(communicator->rank())}}),
      peers_(metered(std::move(communicator), metrics_)),
      timeout_seconds_(config.runtime.timeout_seconds),
      exchange_(peers_.communicator()) {
  const RuntimeConfig& runtime = config.runtime;
  HostView own;
  peers_.agree("start-up", [&] {
    validate(config);
    if (runtime.graph_ids > 0 && ranks() > 1)
      throw ConfigError("runtime.graph_ids works on one rank only");
    peers_.communicator()->set_timeout(timeout_seconds_);
    own = look_at_host();
  });
  peers_.compare(shared_settings(config));
  peers_.take_identity();
  std::vector<HostView> hosts;
  for (const std::string& text : peers_.gather(own.encode()))
    hosts.push_back(HostView::decode(text));
  peers_.agree("start-up",
               [&] { exporter_ = serve_metrics(config.monitoring, metrics_, hosts, rank()); });

  if (runtime.backend == BackendType::kCpu) {
    start_on_cpu(runtime, hosts, "");
  } else if (const GpuChoice choice = choose_gpu(peers_, hosts, runtime.gpu);
             !choice.gpu.problem.empty()) {
    start_on_cpu(runtime, hosts, choice.gpu.problem);
  } else {
    start_on_gpu(runtime, choice);
  }
  host_threads_ = cluster_.on_gpus ? share_of(hosts, rank()).threads : backend_->threads();
  cluster_.ranks_per_host =
      static_cast<int>(std::ranges::count(hosts, hosts[0].name, &HostView::name));
  if (runtime.exchange_precision != Precision::kFp32 && ranks() == 1)
    warnings_.emplace_back("runtime.exchange_precision has no effect on one rank");
  agree_on_offloading(config, share_of(hosts, rank()));
  staging_ = std::make_unique<Buffer<char>>(*backend_, 0, Memory::kStaging);
  backend_->set_drain([this] { drain(); });
  metrics_.series(families::kBuild, {{"version", version()}}).Set(1);
  metrics_
      .series(families::kJob, {{"backend", backend_->name()},
                               {"simd", backend_->simd()},
                               {"threads", std::to_string(backend_->threads())},
                               {"world_size", std::to_string(ranks())},
                               {"optimizer", name_of(config.optimizer.type)}})
      .Set(1);
}

// Tickets may keep the backend for longer. By then nothing on it waits for a peer.
Context::~Context() {
  quiesce();
  backend_->set_drain({});
}

void Context::start_on_cpu(const RuntimeConfig& runtime, const std::vector<HostView>& hosts,
                           const std::string& no_gpu) {
  const Share share = share_of(hosts, rank()).unless_set_in(runtime);
  peers_.agree("start-up", [&] {
    if (runtime.backend == BackendType::kCuda)
      throw ConfigError(R"(runtime.backend is "cuda", but )" + no_gpu);
    if (runtime.graph_ids > 0) {
      throw ConfigError("runtime.graph_ids needs the cuda backend" +
                        (no_gpu.empty() ? "" : ", but " + no_gpu));
    }
    adopt(std::make_shared<cpu::CpuBackend>(runtime.simd, share.threads, runtime.offload_folder));
  });
  agree_on_cluster(share, false);
  hardware_ = fmt::format("cpu ({}, {}){}", backend_->simd(), counted(share.threads, "thread"),
                          no_gpu.empty() ? "" : ", since " + no_gpu);
  const HostView& own = hosts[rank()];
  if (share.idle_cores > 0 && (runtime.threads == 0 || share.threads > std::ssize(own.cores))) {
    warnings_.push_back(fmt::format(
        "{} of the {} cores of {} lie idle, because no rank's affinity mask holds them; "
        "mpirun --bind-to none frees them",
        share.idle_cores, own.permitted_cores, printable(own.name)));
  }
}

void Context::start_on_gpu(const RuntimeConfig& runtime, const GpuChoice& choice) {
  peers_.agree("start-up", [&] {
    adopt(cuda::make_backend(choice.gpu, {runtime.plan_batch_size, runtime.graph_ids}));
  });
  Share share = Share{.memory = share_of_gpu(choice.gpu, choice.users)}.unless_set_in(runtime);
  share.threads = 1;
  agree_on_cluster(share, true);
  hardware_ = fmt::format("cuda ({}, {})", printable(choice.gpu.name), backend_->simd());
  if (runtime.threads > 1) warnings_.emplace_back("runtime.threads has no effect on a GPU");
  if (runtime.simd != Simd::kAuto) warnings_.emplace_back("runtime.simd has no effect on a GPU");
  if (ranks() == 1) return;
  if (choice.no_nccl.empty()) {
    nccl_ = nccl_communicator(peers_, *backend_, {.timeout_seconds = timeout_seconds_});
    exchange_ = metered(nccl_, metrics_, timer_.get());
    hardware_ += " over NCCL " + nccl_->version();
    if (const std::string reason = nccl_->why_serialized(); !reason.empty()) {
      warnings_.push_back(
          "each exchange waits for all other work on the GPU, which is slower but keeps it in "
          "order with other users of NCCL: " +
          reason);
    }
  } else {
    exchange_ = staged_communicator(*peers_.communicator(), *backend_,
                                    [this](Stream stream) { wait(stream); });
    warnings_.push_back("the ranks exchange through host memory, which is slow: " + choice.no_nccl);
  }
}

void Context::adopt(std::shared_ptr<Backend> backend) {
  backend_ = std::move(backend);
  waited_ = backend_->make_event();
  timer_ = std::make_unique<PhaseTimer>(*backend_, metrics_);
}

void Context::agree_on_cluster(const Share& share, bool on_gpus) {
  cluster_ = {.ranks = ranks(),
              .threads = share.threads,
              .budget = least_of_ranks(share.memory),
              .on_gpus = on_gpus};
  for (const std::string& other : peers_.gather(std::to_string(share.threads))) {
    cluster_.threads = std::max(cluster_.threads, std::stoi(other));
  }
}

void Context::agree_on_offloading(const Config& config, const Share& of_host) {
  const std::string& folder = config.runtime.offload_folder;
  double budget = 0;
  peers_.agree("start-up", [&] {
    budget = offload_budget(config, of_host, cluster_.on_gpus);
    if (all_resident(config.tables)) return;
    if (cluster_.on_gpus) {
      if (!folder.empty()) warnings_.emplace_back("runtime.offload_folder has no effect on a GPU");
    } else if (const cpu::OffloadFolder found = cpu::find_offload_folder(folder); found.in_memory) {
      warnings_.push_back(
          fmt::format("{} is a RAM disk, so offloading frees no memory: set runtime.offload_folder",
                      quote(found.path)));
    } else if (found.copies_on_write) {
      warnings_.push_back(fmt::format(
          "{} is on ZFS, which reserves no space: if it fills up, the job ends with SIGBUS",
          quote(found.path)));
    }
  });
  cluster_.offload_budget = least_of_ranks(budget);
}

double Context::least_of_ranks(double bytes) {
  for (const std::string& other : peers_.gather(std::to_string(std::llround(bytes))))
    bytes = std::min(bytes, std::stod(other));
  return bytes;
}

void Context::check_process() const {
  if (!is_forked() || (ranks() == 1 && !cluster_.on_gpus && !offloads_)) return;
  throw InputError(fmt::format(
      "this process was forked from the one that made this object, and cannot share {}: make the "
      "call in the parent",
      ranks() > 1        ? "its place among the ranks"
      : cluster_.on_gpus ? "its GPU"
                         : "its offloaded or cached tables"));
}

void Context::check_not_aborted() {
  if (nccl_) nccl_->check_not_aborted();
}

void Context::invalidate_after_abort(std::span<float> values) {
  if (nccl_) nccl_->invalidate_after_abort(values);
}

void Context::abort(const std::string& reason) noexcept {
  if (!is_forked()) exchange_->abort(reason);
}

void Context::wait(Stream stream) {
  waited_->record(stream);
  const bool in_time = poll_until(timeout_seconds_, [this] {
    if (waited_->passed()) return true;
    exchange_->check();
    return false;
  });
  if (in_time) return check_not_aborted();
  const std::string reason = gpu_timeout_reason(timeout_seconds_, ranks() > 1);
  exchange_->abort(reason);
  throw CommunicationError(abort_message(rank(), reason));
}

void Context::drain() {
  for (const Stream stream : {Stream::kPrepare, Stream::kCompute}) {
    exchange_->finish(stream);
    wait(stream);
  }
}

void Context::quiesce() noexcept {
  try {
    drain();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the exchange has been aborted
  }
}

void Context::upload(void* to, const void* from, size_t bytes, Stream stream) {
  char* staging = staging_->reserve(std::min(bytes, kCopyBytes));
  for (size_t done = 0; done < bytes; done += kCopyBytes) {
    const size_t part = std::min(kCopyBytes, bytes - done);
    std::memcpy(staging, static_cast<const char*>(from) + done, part);
    backend_->copy(static_cast<char*>(to) + done, staging, part, stream);
    wait(stream);
  }
}

void Context::download(void* to, const void* from, size_t bytes) {
  char* staging = staging_->reserve(std::min(bytes, kCopyBytes));
  for (size_t done = 0; done < bytes; done += kCopyBytes) {
    const size_t part = std::min(kCopyBytes, bytes - done);
    backend_->copy(staging, static_cast<const char*>(from) + done, part, Stream::kCompute);
    wait(Stream::kCompute);
    std::memcpy(static_cast<char*>(to) + done, staging, part);
  }
}

}  // namespace tbe

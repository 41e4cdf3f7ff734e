#include "runtime/device/context.h"

#include <fmt/format.h>

#include "config/schema.h"
#include "config/validate.h"
#include "config/write.h"
#include "runtime/metering/telemetry.h"

namespace tbe {

Context::Context(const Config& config, std::shared_ptr<Communicator> communicator)
    : Context(config, validate, std::move(communicator)) {}

Context::Context(const RuntimeConfig& runtime, std::shared_ptr<Communicator> communicator)
    : Context({.runtime = {.backend = runtime.backend,
                           .gpu = runtime.gpu,
                           .simd = runtime.simd,
                           .threads = runtime.threads,
                           .timeout_seconds = runtime.timeout_seconds}},
              validate_ranges, std::move(communicator)) {}

Context::Context(const Config& config, Validate validate,
                 std::shared_ptr<Communicator> communicator)
    : offloads_(!all_resident(config.tables)),
      telemetry_(communicator->rank()),
      peers_(metered(std::move(communicator), metrics())),
      hardware_(meet(config, validate)),
      timer_(device(), metrics()),
      exchange_(peers_, hardware_, metrics(), timer_, config.runtime.timeout_seconds) {
  telemetry_.describe(config, device(), ranks());
}

Hardware Context::meet(const Config& config, Validate validate) {
  HostView own;
  peers_.agree("start-up", [&] {
    validate(config);
    if (config.runtime.graph_ids > 0 && ranks() > 1)
      throw ConfigError("runtime.graph_ids works on one rank only");
    peers_.communicator()->set_timeout(config.runtime.timeout_seconds);
    own = look_at_host();
  });
  peers_.compare(shared_settings(config));
  peers_.take_identity();
  std::vector<HostView> hosts;
  for (const std::string& text : peers_.gather(own.encode()))
    hosts.push_back(HostView::decode(text));
  peers_.agree("start-up", [&] { telemetry_.serve(config.monitoring, local_rank(hosts, rank())); });
  return choose_hardware(peers_, hosts, config);
}

void Context::check_process() const {
  if (!is_forked() || (ranks() == 1 && !cluster().on_gpus && !offloads_)) return;
  throw InputError(fmt::format(
      "this process was forked from the one that made this object, and cannot share {}: make the "
      "call in the parent",
      ranks() > 1         ? "its place among the ranks"
      : cluster().on_gpus ? "its GPU"
                          : "its offloaded or cached tables"));
}

}  // namespace tbe

#include "dense/shampoo/api.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "config/names.h"
#include "config/validate.h"
#include "config/write.h"

namespace tbe {
namespace {

constexpr int kStateVersion = 1;

std::string text_of(const std::vector<MatrixShape>& shapes) {
  std::string text = "shapes";
  for (const auto& [rows, columns] : shapes) {
    if (rows * columns > 0) text += fmt::format(" {}x{}", rows, columns);
  }
  return text;
}

void check_arrays(const ShampooWorkspace::Impl& space, std::span<const DenseParameter> parameters,
                  std::span<float> state) {
  const auto check = [&](const char* what, const auto& array, int64_t rows, int64_t columns) {
    check_size(what, array.size(), rows, columns);
    if (array.empty() || space.context.device().holds(array.data())) return;
    throw InputError(fmt::format("{} must lie in the memory of the workspace's GPU", what));
  };
  if (parameters.size() != space.shapes.size()) {
    throw InputError(fmt::format("there are {}, and Shampoo was made for {}",
                                 counted(std::ssize(parameters), "parameter"),
                                 space.shapes.size()));
  }
  for (size_t p = 0; p < parameters.size(); ++p) {
    if (parameters[p].gradient.empty()) continue;
    const auto [rows, columns] = space.shapes[p];
    try {
      check("the array of weights", parameters[p].weights, rows, columns);
      check("the gradient", parameters[p].gradient, rows, columns);
    } catch (const InputError& error) {
      throw InputError(fmt::format("parameter {}: {}", p, error.what()));
    }
  }
  check("the state", state, space.stepper->state_size(), 1);
}

}  // namespace

ShampooWorkspace::Impl::Impl(const OptimizerConfig& config, std::vector<MatrixShape> given,
                             const RuntimeConfig& runtime,
                             std::shared_ptr<Communicator> communicator)
    : context(runtime, std::move(communicator)),
      shapes(std::move(given)),
      max_preconditioner_dim(config.max_preconditioner_dim),
      warnings(idle_settings(config)) {
  warnings.insert(warnings.end(), context.hardware().warnings.begin(),
                  context.hardware().warnings.end());
  // A config keeps the general default momentum if its type is set to Shampoo afterwards.
  if (config.momentum == OptimizerConfig().momentum) {
    warnings.push_back(fmt::format(
        "momentum is {}, which makes steps up to ten times as long; Shampoo's default is 0",
        config.momentum));
  }
  context.peers().agree("start-up", [&] {
    validate_shampoo(config);
    if (shapes.empty()) throw ConfigError("Shampoo needs at least one parameter");
    clocks = std::make_unique<Clocks>(context.device(), std::vector{config});
    stepper = std::make_unique<shampoo::Stepper>(context, config, shapes);
  });
  context.peers().compare({text_of(shapes)});
  context.peers().compare(shared_settings(config));
}

ShampooWorkspace::ShampooWorkspace(const OptimizerConfig& config,
                                   const std::vector<MatrixShape>& shapes,
                                   const RuntimeConfig& runtime,
                                   std::shared_ptr<Communicator> communicator) {
  if (!communicator) throw ConfigError("Shampoo needs a communicator");
  impl_ = std::make_unique<Impl>(config, shapes, runtime, std::move(communicator));
}
ShampooWorkspace::ShampooWorkspace(ShampooWorkspace&&) noexcept = default;
ShampooWorkspace& ShampooWorkspace::operator=(ShampooWorkspace&&) noexcept = default;
ShampooWorkspace::~ShampooWorkspace() { abandon_if_forked(impl_); }

int64_t ShampooWorkspace::state_size() const { return impl_->stepper->state_size(); }
const std::vector<std::string>& ShampooWorkspace::warnings() const { return impl_->warnings; }
int ShampooWorkspace::gpu() const { return impl_->context.device().gpu(); }
void ShampooWorkspace::set_stream(void* stream) {
  impl_->context.device().set_caller_stream(stream);
}

int64_t update_shampoo(const OptimizerConfig& config, int64_t step,
                       std::span<const DenseParameter> parameters, std::span<float> state,
                       ShampooWorkspace& workspace) {
  ShampooWorkspace::Impl& space = workspace.impl();
  Peers& peers = space.context.peers();
  return space.context.telling_peers([&] {
    peers.agree(kShampooStep, [&] {
      validate_shampoo(config);
      if (config.max_preconditioner_dim != space.max_preconditioner_dim)
        throw ConfigError("max_preconditioner_dim must be that of the workspace");
      if (step < 1) throw InputError(fmt::format("steps count from 1, not from {}", step));
      check_arrays(space, parameters, state);
    });
    // Ranks that differed in a rate would drift apart unseen.
    if (peers.size() > 1) {
      std::vector<std::string> settings = shared_settings(config);
      settings.push_back(fmt::format("step {}", step));
      for (size_t p = 0; p < parameters.size(); ++p) {
        settings.push_back(fmt::format("{} gradient for parameter {}",
                                       parameters[p].gradient.empty() ? "no" : "a", p));
      }
      peers.compare(settings);
    }
    int64_t steps = step - 1;
    space.clocks->configure({config});
    space.clocks->write({{.step = steps, .decay = {}, .scalars = {}}});
    space.stepper->bind(parameters, state.data());
    space.context.device().order(Stream::kCaller, Stream::kCompute);
    const int64_t failed =
        space.stepper->update(space.clocks->optimizers(nullptr), config, steps, true);
    space.context.device().order(Stream::kCompute, Stream::kCaller);
    return failed;
  });
}

struct Shampoo::Impl {
  OptimizerConfig config;
  ShampooWorkspace workspace;
  Context& context = workspace.impl().context;
  const std::vector<shampoo::Block>& blocks = workspace.impl().stepper->blocks();
  Buffer<float> state{context.device()};
  int64_t steps = 0;
  int64_t failed_roots = 0;

  std::string layout() const {
    return fmt::format("tbe-shampoo {}: {}, blocks of {}, grafting {}", kStateVersion,
                       text_of(workspace.impl().shapes), config.max_preconditioner_dim,
                       name_of(config.grafting));
  }

  int64_t floats_of_all_ranks() const {
    int64_t floats = 0;
    for (const shampoo::Block& block : blocks) floats += block.shape.state_size();
    return floats;
  }
};

Shampoo::Shampoo(const OptimizerConfig& config, const std::vector<MatrixShape>& shapes,
                 const RuntimeConfig& runtime, std::shared_ptr<Communicator> communicator)
    : impl_(new Impl{config, ShampooWorkspace(config, shapes, runtime, std::move(communicator))}) {
  impl_->context.peers().agree("start-up",
                               [this] { impl_->state.reset(impl_->workspace.state_size()); });
}
Shampoo::Shampoo(Shampoo&&) noexcept = default;
Shampoo& Shampoo::operator=(Shampoo&&) noexcept = default;
Shampoo::~Shampoo() { abandon_if_forked(impl_); }

int64_t Shampoo::steps() const { return impl_->steps; }
int64_t Shampoo::failed_roots() const { return impl_->failed_roots; }
ShampooWorkspace& Shampoo::workspace() { return impl_->workspace; }

void Shampoo::step(std::span<const DenseParameter> parameters) {
  impl_->failed_roots +=
      update_shampoo(impl_->config, impl_->steps + 1, parameters,
                     {impl_->state.data(), impl_->state.size()}, impl_->workspace);
  ++impl_->steps;
}

void Shampoo::set_hyperparameters(const Hyperparameters& changes) {
  const OptimizerConfig next = changed(impl_->config, changes);
  impl_->context.check_process();
  impl_->context.peers().agree(kShampooSettings, [&] {
    validate_shampoo(next);
    for (const Hyperparameter& each : kHyperparameters) {
      if (const char* reason = each.unused(next); reason != nullptr && changes.*each.change)
        throw ConfigError(fmt::format("{} has no effect: {}", each.key, reason));
    }
  });
  impl_->context.peers().compare(shared_settings(next));
  impl_->config = next;
}

ShampooState Shampoo::read_state() const {
  Context& context = impl_->context;
  return context.telling_peers([&] {
    ShampooState all{impl_->layout(), impl_->steps, impl_->failed_roots, {}};
    context.peers().agree("reading Shampoo's state",
                          [&] { all.values.resize(impl_->floats_of_all_ranks()); });
    float* next = all.values.data();
    std::vector<Extent> to(context.ranks());
    std::vector<Extent> from(context.ranks());
    for (const shampoo::Block& block : impl_->blocks) {
      const size_t bytes = block.shape.state_size() * sizeof(float);
      const bool own = block.rank == context.rank();
      if (own) context.device().download(next, impl_->state.data() + block.state_offset, bytes);
      std::ranges::fill(to, Extent{0, own ? bytes : 0});
      std::ranges::fill(from, Extent());
      from[block.rank].size = bytes;
      context.peers().communicator()->all_to_all(next, to, next, from, Stream::kCompute);
      next += block.shape.state_size();
    }
    return all;
  });
}

void Shampoo::write_state(const ShampooState& state) {
  Context& context = impl_->context;
  context.check_process();
  context.peers().agree(kShampooState, [&] {
    if (state.layout != impl_->layout()) {
      throw InputError(fmt::format("the state is for \"{}\", and this is \"{}\"",
                                   printable(state.layout), impl_->layout()));
    }
    check_size("the state", state.values.size(), impl_->floats_of_all_ranks(), 1);
    if (std::min(state.steps, state.failed_roots) < 0 || state.steps > int64_t{1} << 62)
      throw InputError("the state's counts are out of range");
  });
  context.peers().compare({fmt::format("a state of step {}", state.steps)});
  const float* next = state.values.data();
  for (const shampoo::Block& block : impl_->blocks) {
    if (block.rank == context.rank()) {
      context.device().upload(impl_->state.data() + block.state_offset, next,
                              block.shape.state_size() * sizeof(float));
    }
    next += block.shape.state_size();
  }
  impl_->steps = state.steps;
  impl_->failed_roots = state.failed_roots;
}

}  // namespace tbe

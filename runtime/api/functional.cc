// Lays a shard over the caller's arrays, and runs on it the kernels that train tables and dense
// models.

#include "tbe/functional.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <vector>

#include "config/schema.h"
#include "config/validate.h"
#include "kernels/cpu/device.h"
#include "runtime/device/context.h"

namespace tbe {

struct Workspace::Impl {
  /// The arguments that kernels read from device memory.
  struct Arguments {
    OptimizerConfig config;
    Clock clock;
    Shard shard;
    Block block{};
    /// The check of gradients works on rows, so it gets whole chunks and then the rest.
    std::array<Feature, 2> chunks{};
    std::array<FeatureBatch, 2> places{};
  };

  // A context looks at the host, which takes longer than a small update.
  Impl() : device(std::make_shared<cpu::CpuDevice>(Simd::kAuto, 1)) {}
  explicit Impl(const RuntimeConfig& runtime)
      : context(std::in_place, runtime, in_process_communicators(1).front()),
        device(context->hardware().device) {}

  std::optional<Context> context;
  std::shared_ptr<Device> device;
  Buffer<Arguments> arguments{*device, 1};
  Buffer<uint32_t> words{*device};
  Buffer<float> conditioned{*device};
};

namespace {

constexpr int32_t kChunk = 512;

// Checks its arguments when it is made, and queues work when it is used.
class Call {
 public:
  Call(const OptimizerConfig& config, const Parameters& parameters, Workspace* workspace)
      : space_(workspace != nullptr ? workspace->impl() : own_.emplace()),
        parameters_(parameters),
        dim_(parameters.dim == 0 ? std::max<int64_t>(1, std::ssize(parameters.weights))
                                 : parameters.dim),
        placed_(space_.arguments.data()),
        arguments_{.config = config, .clock = {}, .shard = {}} {
    validate(config);
    if (dim_ < 1 || parameters.weights.size() % dim_ != 0)
      throw InputError(
          fmt::format("{} weights are no rows of dim {}", parameters.weights.size(), dim_));
    check("the weights", parameters.weights, rows(), dim_);
    check("the state", parameters.state, rows(), state_width(config.type, dim_));
    if (stamped() && !has_stamps(config))
      throw InputError("stamps and a clock are for decouple_global only");
    if (stamped()) {
      check("the stamps", parameters.stamps, rows(), 1);
      if (parameters.decay_clock == nullptr) throw InputError("stamps need a decay clock");
      arguments_.clock.decay = {.now = *parameters.decay_clock,
                                .lower_bound = config.decay_lower_bound,
                                .forgives = !config.decay_untouched};
    }
    space_.device->order(Stream::kCaller, Stream::kCompute);
  }

  int64_t rows() const { return std::ssize(parameters_.weights) / dim_; }
  bool stamped() const { return !parameters_.stamps.empty() || parameters_.decay_clock != nullptr; }

  /// Whether elements can be updated with no regard to rows, each state in an array of its own.
  bool flat() const {
    const OptimizerConfig& config = arguments_.config;
    return has_trait(config.type, kByElement) && config.max_norm == 0 && !stamped() &&
           (rows() == 1 || state_width(config.type, 1) <= 1);
  }

  /// Lists the rows to work on, or without any, all. Each is a piece of its own.
  void name_rows(const std::optional<std::span<const int64_t>>& named) {
    const int64_t* listed = named ? named->data() : nullptr;
    const int64_t count = named ? std::ssize(*named) : rows();
    if (dim_ > kMaxDim)
      throw InputError(fmt::format(
          "a row has at most {} weights, not {}: give the parameters a dim", kMaxDim, dim_));
    if (rows() > kMaxGpuRows || count > INT32_MAX)
      throw InputError("one call takes fewer than 2^31 rows, of fewer than 2^32");
    std::vector<int64_t> downloaded;
    if (listed != nullptr && count > 0 && space_.device->gpu() >= 0 &&
        space_.device->holds(listed)) {
      downloaded = space_.device->download(listed, count);
      listed = downloaded.data();
    }
    std::vector<uint32_t> words(2 * count + 1);
    std::iota(words.begin(), words.begin() + count + 1, 0);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t row = listed != nullptr ? listed[i] : i;
      if (row < 0 || row >= rows())
        throw InputError(fmt::format("row {} is out of range: there are {}", row, rows()));
      words[count + 1 + i] = static_cast<uint32_t>(row);
    }
    uint32_t* offsets = space_.words.reserve(words.size());
    space_.device->upload(offsets, words.data(), words.size() * sizeof(uint32_t));
    arguments_.block = {.offsets = offsets,
                        .rows = offsets + count + 1,
                        .pieces = count,
                        .ids = count,
                        .stride = static_cast<int32_t>(dim_),
                        .direct = true};
    arguments_.shard = shard();
  }

  void update(int64_t step, std::span<const float> gradient) {
    const Block& block = arguments_.block;
    const bool by_rows = block.offsets != nullptr;
    if (step < 1) throw InputError(fmt::format("steps count from 1, not from {}", step));
    check("the gradient", gradient, by_rows ? block.ids : rows(), dim_);
    arguments_.clock.step = step - 1;
    const int64_t whole = std::ssize(gradient) / kChunk;
    arguments_.chunks = {Feature{.dim = kChunk},
                         Feature{.dim = static_cast<int32_t>(gradient.size() % kChunk)}};
    arguments_.places = {FeatureBatch{.rows = whole, .stride = kChunk},
                         FeatureBatch{.rows = 1, .first_value = whole * kChunk}};
    space_.device->upload(placed_, &arguments_, sizeof(arguments_));

    const Optimizers optimizer{&placed_->config, &placed_->clock, 1};
    if (by_rows) {
      const LookupBatch work{.shards = &placed_->shard,
                             .shard_count = 1,
                             .rows = rows(),
                             .least_dim = block.stride,
                             .most_dim = block.stride,
                             .optimizer_types = bit_of(arguments_.config.type),
                             .blocks = &placed_->block,
                             .block_count = 1,
                             .pieces = block.ids,
                             .ids = block.ids,
                             .most_pieces = block.ids,
                             .most_ids = block.ids};
      space_.device->kernels().update(optimizer, work, condition(gradient), nullptr);
    } else {
      space_.device->kernels().update_dense({arguments_.config.type, optimizer,
                                             parameters_.weights.data(), condition(gradient),
                                             parameters_.state.data(), std::ssize(gradient)});
    }
    space_.device->order(Stream::kCompute, Stream::kCaller);
    advance(arguments_.config, arguments_.clock);
    if (stamped()) *parameters_.decay_clock = arguments_.clock.decay.now;
  }

  void read(std::span<float> values) {
    const Block& block = arguments_.block;
    check("the values", values, block.ids, dim_);
    space_.device->upload(placed_, &arguments_, sizeof(arguments_));
    space_.device->kernels().copy_rows(
        {RowPart::kWeights, false, arguments_.shard, block.rows, block.ids, values.data()});
    space_.device->order(Stream::kCompute, Stream::kCaller);
  }

 private:
  template <class T>
  void check(const char* what, std::span<T> array, int64_t rows, int64_t columns) const {
    check_size(what, array.size(), rows, columns);
    if (array.empty() || space_.device->holds(array.data())) return;
    throw InputError(fmt::format("{} must lie in the memory of the workspace's GPU", what));
  }

  Shard shard() const {
    const auto offset = [&](const void* array) {
      return array == nullptr ? 0
                              : reinterpret_cast<intptr_t>(array) -
                                    reinterpret_cast<intptr_t>(parameters_.weights.data());
    };
    Shard made = Shard::of_floats(parameters_.weights.data(), rows(), dim_);
    made.clock = &placed_->clock;
    made.optimizer = arguments_.config.type;
    made.state_width = static_cast<int32_t>(state_width(arguments_.config.type, dim_));
    made.layout.state_offset = offset(parameters_.state.data());
    made.layout.state_stride = made.state_width * 4;
    made.layout.stamp_offset = offset(parameters_.stamps.data());
    made.layout.stamp_stride = stamped() ? 8 : 0;
    return made;
  }

  const float* condition(std::span<const float> gradient) {
    if (arguments_.config.gradient_scale == 1 && arguments_.config.max_gradient == 0)
      return gradient.data();
    float* conditioned = space_.conditioned.reserve(gradient.size());
    space_.device->kernels().check_gradient({.lanes = {.features = placed_->chunks.data(),
                                                       .feature_count = 2,
                                                       .total_dim = kChunk,
                                                       .most_dim = kChunk},
                                             .configs = &placed_->config,
                                             .features = placed_->places.data(),
                                             .most_rows = 1 + std::ssize(gradient) / kChunk,
                                             .gradient = gradient.data(),
                                             .conditioned = conditioned});
    return conditioned;
  }

  std::optional<Workspace::Impl> own_;
  Workspace::Impl& space_;
  const Parameters& parameters_;
  int64_t dim_;
  Workspace::Impl::Arguments* placed_;
  Workspace::Impl::Arguments arguments_;
};

}  // namespace

Workspace::Workspace(const RuntimeConfig& runtime) : impl_(std::make_unique<Impl>(runtime)) {}
Workspace::Workspace(Workspace&&) noexcept = default;
Workspace& Workspace::operator=(Workspace&&) noexcept = default;
Workspace::~Workspace() = default;

int Workspace::gpu() const { return impl_->device->gpu(); }
void Workspace::set_stream(void* stream) { impl_->device->set_caller_stream(stream); }

void update_dense(const OptimizerConfig& config, int64_t step, const Parameters& parameters,
                  std::span<const float> gradient, Workspace* workspace) {
  Call call(config, parameters, workspace);
  if (!call.flat()) call.name_rows(std::nullopt);
  call.update(step, gradient);
}

void update_sparse(const OptimizerConfig& config, int64_t step, const Parameters& parameters,
                   std::span<const int64_t> rows, std::span<const float> gradient,
                   Workspace* workspace) {
  Call call(config, parameters, workspace);
  if (has_stamps(config) && !call.stamped())
    throw InputError("decouple_global needs a stamp for each row and a decay clock");
  call.name_rows(rows);
  call.update(step, gradient);
}

void read_rows(const OptimizerConfig& config, const Parameters& parameters,
               std::span<const int64_t> rows, std::span<float> values, Workspace* workspace) {
  Call call(config, parameters, workspace);
  call.name_rows(rows);
  call.read(values);
}

}  // namespace tbe

#include "tbe/functional.h"

#include <fmt/format.h>

#include "config/job.h"
#include "runtime/api/c/status.h"

struct tbe_workspace : tbe::Workspace {};  // NOLINT(readability-identifier-naming)

using namespace tbe;
using namespace tbe::c;

namespace {

struct Arguments {
  OptimizerConfig config;
  Parameters parameters;

  Arguments(const char* optimizer, const tbe_parameters* given)
      : config(parse_optimizer(needed(optimizer, "the optimizer"))) {
    const auto [weights, rows, dim, state, stamps, clock] = *needed(given, "parameters");
    if (rows < 0 || dim < 1 || rows > (INT64_MAX >> 8) / dim)
      throw InputError(fmt::format("there cannot be {} rows of dim {}", rows, dim));
    parameters = {array(weights, rows * dim, "weights"),
                  array(state, rows * state_width(config.type, dim), "state"), dim,
                  array(stamps, stamps == nullptr ? 0 : rows, "stamps"), clock};
  }
};

}  // namespace

tbe_status tbe_workspace_create(const char* runtime, tbe_workspace** made) {
  return guarded([&] {
    needed(made, "the place for the handle");
    *made = new tbe_workspace{Workspace(parse_runtime(needed(runtime, "runtime")))};
  });
}

tbe_status tbe_workspace_set_stream(tbe_workspace* workspace, void* cuda_stream) {
  return guarded([&] { needed(workspace, "the workspace")->set_stream(cuda_stream); });
}

void tbe_workspace_free(tbe_workspace* workspace) { delete workspace; }

tbe_status tbe_state_width(const char* optimizer, int64_t dim, int64_t* width) {
  return guarded([&] {
    if (dim < 0) throw InputError("dim cannot be " + std::to_string(dim));
    *needed(width, "width") =
        state_width(parse_optimizer(needed(optimizer, "the optimizer")).type, dim);
  });
}

tbe_status tbe_update_dense(const char* optimizer, int64_t step, const tbe_parameters* parameters,
                            const float* gradient, tbe_workspace* workspace) {
  return guarded([&] {
    const Arguments given(optimizer, parameters);
    update_dense(given.config, step, given.parameters,
                 array(gradient, given.parameters.weights.size(), "the gradient"), workspace);
  });
}

tbe_status tbe_update_sparse(const char* optimizer, int64_t step, const tbe_parameters* parameters,
                             const int64_t* rows, size_t row_count, const float* gradient,
                             tbe_workspace* workspace) {
  return guarded([&] {
    const Arguments given(optimizer, parameters);
    update_sparse(given.config, step, given.parameters, array(rows, row_count, "rows"),
                  array(gradient, row_count * parameters->dim, "the gradient"), workspace);
  });
}

tbe_status tbe_read_parameters(const char* optimizer, const tbe_parameters* parameters,
                               const int64_t* rows, size_t row_count, float* values,
                               tbe_workspace* workspace) {
  return guarded([&] {
    const Arguments given(optimizer, parameters);
    read_rows(given.config, given.parameters, array(rows, row_count, "rows"),
              array(values, row_count * parameters->dim, "values"), workspace);
  });
}

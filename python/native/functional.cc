#include "tbe/functional.h"

#include "config/job.h"
#include "python/native/module.h"

namespace tbe::python {
namespace {

using SharedWorkspace = Shared<Workspace>;

template <class Call>
void run_in(SharedWorkspace* shared, const Call& call) {
  std::mutex own;
  released(shared != nullptr ? shared->mutex : own,
           [&] { call(shared != nullptr ? &shared->object : nullptr); });
}

Parameters parameters_of(const Output& weights, const Output& state, int64_t dim,
                         const Output& stamps, const Output& clock) {
  return {span_of<float>(weights), span_of<float>(state), dim, span_of<double>(stamps),
          span_of<double>(clock).data()};
}

void update(const std::string& optimizer, int64_t step, const Output& weights, const Output& state,
            int64_t dim, const Output& stamps, const Output& clock, const Input& named,
            const Input& given, SharedWorkspace* shared) {
  const Parameters parameters = parameters_of(weights, state, dim, stamps, clock);
  const std::span rows = span_of<const int64_t>(named);
  const std::span gradient = span_of<const float>(given);
  run_in(shared, [&](Workspace* workspace) {
    const OptimizerConfig config = parse_optimizer(optimizer);
    named.is_valid() ? update_sparse(config, step, parameters, rows, gradient, workspace)
                     : update_dense(config, step, parameters, gradient, workspace);
  });
}

void read_settled(const std::string& optimizer, const Output& weights, const Output& state,
                  int64_t dim, const Output& stamps, const Output& clock, const Input& named,
                  const Output& output, SharedWorkspace* shared) {
  const Parameters parameters = parameters_of(weights, state, dim, stamps, clock);
  const std::span rows = span_of<const int64_t>(named);
  const std::span values = span_of<float>(output);
  run_in(shared, [&](Workspace* workspace) {
    read_rows(parse_optimizer(optimizer), parameters, rows, values, workspace);
  });
}

}  // namespace

void add_functional(nb::module_& module) {
  nb::class_<SharedWorkspace>(module, "Workspace")
      .def("__init__",
           [](SharedWorkspace* place, const std::string& runtime) {
             const WithoutGil release;
             new (place) SharedWorkspace{Workspace(parse_runtime(runtime))};
           })
      .def_prop_ro("gpu", [](const SharedWorkspace& shared) { return shared.object.gpu(); })
      .def("set_stream", [](SharedWorkspace& shared, uintptr_t handle) {
        run_in(&shared, [&](Workspace* workspace) { workspace->set_stream(stream_of(handle)); });
      });
  module.def("state_width", [](const std::string& optimizer, int64_t dim) {
    return state_width(parse_optimizer(optimizer).type, dim);
  });
  module.def("update", &update, nb::arg("optimizer"), nb::arg("step"), exactly("weights"),
             exactly("state"), nb::arg("dim"), exactly("stamps"), exactly("clock"), exactly("rows"),
             exactly("gradient"), nb::arg("workspace").none());
  module.def("read_rows", &read_settled, nb::arg("optimizer"), exactly("weights"), exactly("state"),
             nb::arg("dim"), exactly("stamps"), exactly("clock"), exactly("rows"),
             exactly("output"), nb::arg("workspace").none());
}

}  // namespace tbe::python

// A module of its own, so that only those who use Shampoo load BLAS. It shares the types and the
// errors of `_native`.

#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include "config/hyperparameters.h"
#include "config/job.h"
#include "config/validate.h"
#include "dense/shampoo/api.h"
#include "python/native/module.h"

namespace tbe::python {
namespace {

using Shapes = std::vector<std::pair<int64_t, int64_t>>;
using Pairs = std::vector<std::pair<Output, Input>>;

ShampooWorkspace& workspace_of(ShampooWorkspace& workspace) { return workspace; }
ShampooWorkspace& workspace_of(Shampoo& shampoo) { return shampoo.workspace(); }

void refuse(ShampooWorkspace& workspace, const char* call, const std::string& reason) {
  workspace.impl().context.peers().agree(call, [&] { throw InputError(reason); });
}

std::vector<DenseParameter> parameters_of(const Pairs& pairs) {
  std::vector<DenseParameter> parameters;
  parameters.reserve(pairs.size());
  for (const auto& [weights, gradient] : pairs)
    parameters.push_back({span_of<float>(weights), span_of<const float>(gradient)});
  return parameters;
}

template <class Object>
nb::class_<Shared<Object>> add_class(nb::module_& module, const char* name) {
  using Self = Shared<Object>;
  const auto refusal = [](const char* call) {
    return [call](Self& self, const std::string& reason) {
      released(self.mutex, [&] { refuse(workspace_of(self.object), call, reason); });
    };
  };
  nb::class_<Self> made(module, name);
  made.def("__init__",
           [](Self* place, const std::string& optimizer, const Shapes& pairs,
              const std::string& runtime, const std::shared_ptr<Communicator>& communicator) {
             std::vector<MatrixShape> shapes;
             for (const auto& [rows, columns] : pairs) shapes.push_back({rows, columns});
             const WithoutGil release;
             OptimizerConfig config;
             RuntimeConfig hardware;
             Peers(communicator).agree("start-up", [&] {
               config = parse_optimizer(optimizer);
               hardware = parse_runtime(runtime);
             });
             new (place) Self{Object(config, shapes, hardware, communicator)};
           })
      .def_prop_ro("gpu", [](Self& self) { return workspace_of(self.object).gpu(); })
      .def_prop_ro("state_size", [](Self& self) { return workspace_of(self.object).state_size(); })
      .def_prop_ro("warnings", [](Self& self) { return workspace_of(self.object).warnings(); })
      .def("set_stream",
           [](Self& self, uintptr_t handle) {
             released(self.mutex, [&] { workspace_of(self.object).set_stream(stream_of(handle)); });
           })
      .def("refuse_step", refusal(kShampooStep))
      .def("refuse_settings", refusal(kShampooSettings))
      .def("refuse_state", refusal(kShampooState));
  return made;
}

int64_t update(Shared<ShampooWorkspace>& self, const std::string& optimizer, int64_t number,
               const Pairs& pairs, const Output& given) {
  const std::vector parameters = parameters_of(pairs);
  const std::span state = span_of<float>(given);
  return released(self.mutex, [&] {
    OptimizerConfig config;
    try {
      config = parse_optimizer(optimizer);
    } catch (const ConfigError&) {
      self.object.impl().context.peers().agree(kShampooStep, [] { throw; });
    }
    return update_shampoo(config, number, parameters, state, self.object);
  });
}

void step(Shared<Shampoo>& self, const Pairs& pairs) {
  const std::vector parameters = parameters_of(pairs);
  released(self.mutex, [&] { self.object.step(parameters); });
}

void set_hyperparameters(Shared<Shampoo>& self, const std::map<std::string, double>& values) {
  released(self.mutex, [&] {
    Hyperparameters change;
    try {
      for (const auto& [key, value] : values) change.*hyperparameter_named(key).change = value;
    } catch (const InputError& error) {
      refuse(self.object.workspace(), kShampooSettings, error.what());
    }
    self.object.set_hyperparameters(change);
  });
}

nb::tuple read_state(Shared<Shampoo>& self) {
  ShampooState state = released(self.mutex, [&] { return self.object.read_state(); });
  const nb::ndarray<nb::numpy, float> values(state.values.data(), {state.values.size()});
  return nb::make_tuple(state.layout, state.steps, state.failed_roots,
                        nb::cast(values, nb::rv_policy::copy));
}

void write_state(Shared<Shampoo>& self, const std::string& layout, int64_t steps,
                 int64_t failed_roots, const Input& given) {
  const std::span values = span_of<const float>(given);
  released(self.mutex, [&] {
    self.object.write_state({layout, steps, failed_roots, {values.begin(), values.end()}});
  });
}

std::pair<int64_t, int64_t> counts(Shared<Shampoo>& self) {
  return released(self.mutex,
                  [&] { return std::pair(self.object.steps(), self.object.failed_roots()); });
}

}  // namespace
}  // namespace tbe::python

NB_MODULE(_shampoo, module) {  // NOLINT
  using namespace tbe::python;
  nb::module_::import_("tbe_runtime._native");
  let_ctrl_c_end_waits();
  share_gpu_memory_with_pytorch();
  add_class<tbe::ShampooWorkspace>(module, "Workspace")
      .def("update", &update, nb::arg("optimizer"), nb::arg("step"), nb::arg("pairs").noconvert(),
           exactly("state"));
  add_class<tbe::Shampoo>(module, "Shampoo")
      .def("step", &step, nb::arg("pairs").noconvert())
      .def("set_hyperparameters", &set_hyperparameters)
      .def("read_state", &read_state)
      .def("write_state", &write_state)
      .def("counts", &counts);
}

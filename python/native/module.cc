#include "python/native/module.h"

#include <array>
#include <cstring>

#include "base/text.h"
#include "config/id_text.h"
#include "config/names.h"
#include "tbe/error.h"
#include "tbe/version.h"

namespace tbe::python {
namespace {

void translate(const std::exception_ptr& failure, void* /*payload*/) {
  constexpr std::array kNames = {"ConfigError",        "InputError",   "PlanError",
                                 "CommunicationError", "NumericError", "ResourceError"};
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    if (PyErr_CheckSignals() != 0) return;  // such as the Ctrl-C that ended a wait
    const nb::object type = nb::module_::import_("tbe_runtime.errors")
                                .attr(kNames.at(static_cast<size_t>(error.kind())));
    const auto length = static_cast<Py_ssize_t>(std::strlen(error.what()));
    const nb::object message = nb::steal(PyUnicode_DecodeUTF8(error.what(), length, "replace"));
    PyErr_SetObject(type.ptr(), type(message, error.on_every_rank()).ptr());
  }
}

template <class Enum>
Enum value_named(const char* key, const std::string& name) {
  if (const std::optional<Enum> value = parse_name<Enum>(name)) return *value;
  throw InputError(std::string(key) + " cannot be " + quote(name) +
                   suggestion(name, names_of<Enum>()));
}

uint64_t hash_of(const std::string& text, const std::string& id_text, const std::string& decimal) {
  IdNormalizer normalizer(value_named<Decimal>("decimal", decimal));
  if (value_named<IdText>("id_text", id_text) == IdText::kLiteral) return hash_id(literal_id(text));
  const NormalId id = normalizer.normalize(text);
  if (id.problem == IdProblem::kLostDigits)
    throw InputError(quote(text) + explanation_of(id.problem));
  return hash_id(id.text);
}

// Describes an array that NumPy cannot take: its shape, its dtype's DLPack code and bits, and
// whether it is contiguous.
nb::tuple inspect(const nb::ndarray<nb::ro>& array) {
  nb::list shape;
  bool dense = true;
  int64_t stride = 1;
  for (size_t axis = array.ndim(); axis-- > 0; stride *= static_cast<int64_t>(array.shape(axis))) {
    shape.insert(0, array.shape(axis));
    dense = dense && (array.shape(axis) == 1 || array.stride(axis) == stride);
  }
  return nb::make_tuple(nb::tuple(shape), array.dtype().code, array.dtype().bits,
                        dense || array.size() == 0);
}

}  // namespace
}  // namespace tbe::python

NB_MODULE(_native, module) {  // NOLINT
  using namespace tbe::python;
  // Other libraries' caches keep tables until the very end, which is no leak.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  let_ctrl_c_end_waits();
  share_gpu_memory_with_pytorch();
  module.attr("version") = tbe::version();
  module.def("inspect", &inspect);
  module.def("hash_id", &hash_of);
  add_communicators(module);
  add_embeddings(module);
  add_functional(module);
  add_predictor(module);
  add_results(module);
}

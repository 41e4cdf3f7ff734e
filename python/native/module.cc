#include "python/native/module.h"

#include <array>
#include <cstring>

#include "config/id_text.h"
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
    const nb::object type = nb::module_::import_("tbe_runtime.errors")
                                .attr(kNames.at(static_cast<size_t>(error.kind())));
    const auto length = static_cast<Py_ssize_t>(std::strlen(error.what()));
    const nb::object message = nb::steal(PyUnicode_DecodeUTF8(error.what(), length, "replace"));
    PyErr_SetObject(type.ptr(), type(message, error.on_every_rank()).ptr());
  }
}

// For arrays that NumPy cannot take: the shape, the dtype's DLPack code and bits, and whether it is
// dense.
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
  module.attr("version") = tbe::version();
  module.def("inspect", &inspect);
  module.def("hash_id", [](const std::string& text) { return tbe::hash_id(tbe::plain_id(text)); });
  add_communicators(module);
  add_embeddings(module);
  add_functional(module);
  add_results(module);
}

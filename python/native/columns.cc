#include "python/native/columns.h"

#include <fmt/format.h>

#include <cmath>

#include "base/text.h"

namespace tbe::python {
namespace {

nb::object column_helper(const char* name) {
  return nb::module_::import_("tbe_runtime._columns").attr(name);
}

// The items of a list or a tuple, or else none.
std::optional<std::span<PyObject*>> items_of(PyObject* object) {
  if (!PyList_CheckExact(object) && !PyTuple_CheckExact(object)) return std::nullopt;
  return std::span(PySequence_Fast_ITEMS(object), PySequence_Fast_GET_SIZE(object));
}

// The one type that holds all these values exactly. It is kUnusable if they need converting.
ValueType common_type(std::span<PyObject* const> values) {
  bool texts = false;
  bool booleans = false;
  bool integers = false;
  bool large = false;
  bool reals = false;
  for (PyObject* value : values) {
    if (PyUnicode_Check(value)) {
      texts = true;
    } else if (PyBool_Check(value)) {
      booleans = true;
    } else if (PyLong_Check(value)) {
      int overflow = 0;
      const int64_t number = PyLong_AsLongLongAndOverflow(value, &overflow);
      if (overflow != 0) return ValueType::kUnusable;
      integers = true;
      large = large || number > int64_t{1} << 53 || number < -(int64_t{1} << 53);
    } else if (PyFloat_Check(value)) {
      reals = reals || !std::isnan(PyFloat_AS_DOUBLE(value));
    } else if (value != Py_None) {
      return ValueType::kUnusable;
    }
  }
  const bool numbers = integers || reals;
  if ((texts && (booleans || numbers)) || (booleans && numbers) || (large && reals))
    return ValueType::kUnusable;
  return texts      ? ValueType::kText
         : booleans ? ValueType::kBoolean
         : reals    ? ValueType::kDouble
                    : ValueType::kInteger;
}

void add_value(PyObject* value, GivenColumn& column) {
  const bool is_null =
      value == Py_None || (PyFloat_Check(value) && std::isnan(PyFloat_AS_DOUBLE(value)));
  column.is_null.push_back(is_null ? 1 : 0);
  if (column.type == ValueType::kText) {
    Py_ssize_t size = 0;
    const char* text = is_null ? "" : PyUnicode_AsUTF8AndSize(value, &size);
    if (text == nullptr) throw nb::python_error();
    column.texts.emplace_back(text, size);
  } else if (column.type == ValueType::kDouble) {
    column.reals.push_back(is_null ? 0 : PyFloat_AsDouble(value));
  } else {
    column.integers.push_back(is_null ? 0 : PyLong_AsLongLong(value));
  }
}

bool take_cells(std::span<PyObject* const> cells, GivenColumn& column) {
  const bool is_list =
      std::ranges::any_of(cells, [](PyObject* cell) { return items_of(cell).has_value(); });
  std::vector<PyObject*> flat;
  std::vector<int64_t> offsets(is_list ? 1 : 0);
  for (size_t row = 0; is_list && row < cells.size(); ++row) {
    std::ranges::copy(
        items_of(cells[row]).value_or(std::span(const_cast<PyObject**>(&cells[row]), 1)),
        std::back_inserter(flat));
    offsets.push_back(std::ssize(flat));
  }
  const std::span<PyObject* const> values = is_list ? flat : cells;
  column.reset(common_type(values));
  if (column.type == ValueType::kUnusable) return false;
  for (PyObject* value : values) add_value(value, column);
  column.is_list = is_list;
  if (is_list) column.offsets = std::move(offsets);
  return true;
}

// The buffer protocol costs a tenth of DLPack, which counts in a request of one sample.
bool take_array(PyObject* object, GivenColumn& column) {
  Py_buffer view;
  if (PyBytes_Check(object) || PyObject_CheckBuffer(object) == 0 || nb::hasattr(object, "mask"))
    return false;
  if (PyObject_GetBuffer(object, &view, PyBUF_RECORDS_RO) != 0) {
    PyErr_Clear();
    return false;
  }
  const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> release(&view, PyBuffer_Release);
  const auto take = [&]<class T>(T value, ValueType type, auto& values) {
    if (view.itemsize != sizeof(T)) return false;
    column.reset(type);
    column.is_null.resize(view.shape[0]);
    for (Py_ssize_t i = 0; i < view.shape[0]; ++i) {
      std::memcpy(&value, static_cast<const char*>(view.buf) + i * view.strides[0], sizeof(T));
      values.push_back(value);
    }
    return true;
  };
  const std::string_view format = view.ndim == 1 ? view.format : "";
  if (format == "l" || format == "q") return take(int64_t{}, ValueType::kInteger, column.integers);
  if (format == "L" || format == "Q") return take(int64_t{}, ValueType::kUnsigned, column.integers);
  if (format == "i") return take(int32_t{}, ValueType::kInteger, column.integers);
  if (format == "f") return take(float{}, ValueType::kFloat, column.reals);
  return format == "d" && take(double{}, ValueType::kDouble, column.reals);
}

bool take_plain(nb::handle given, GivenColumn& column) {
  PyObject* const object = given.ptr();
  if (const std::optional cells = items_of(object)) return take_cells(*cells, column);
  if (object == Py_None || PyUnicode_Check(object) || PyLong_Check(object) ||
      PyFloat_Check(object)) {
    column.is_constant = take_cells({&object, 1}, column);
    return column.is_constant;
  }
  if (!nb::isinstance<Times>(given)) return take_array(object, column);
  const Times& times = nb::cast<const Times&>(given);
  column.reset(times.ticks_per_second == 0 ? ValueType::kDate : ValueType::kTime);
  column.integers = times.ticks;
  column.ticks_per_second = times.ticks_per_second;
  column.has_time_zone = times.has_time_zone;
  for (const int64_t ticks : times.ticks) column.is_null.push_back(ticks == INT64_MIN ? 1 : 0);
  return true;
}

}  // namespace

int64_t read_columns(nb::handle columns, Request& request) {
  // Python code may run, and other threads with it, until all columns are plain. From then on the
  // texts stay where they are.
  std::vector<nb::object> plain(request.columns().size());
  std::optional<nb::object> labels;
  std::vector<std::string> names;
  for (size_t i = 0; i < plain.size(); ++i) {
    GivenColumn& column = request.columns()[i];
    if (PyDict_CheckExact(columns.ptr()))
      plain[i] = nb::borrow(PyDict_GetItemString(columns.ptr(), column.name.c_str()));
    if (plain[i].is_valid()) continue;
    if (!labels) {
      for (const nb::handle label : labels.emplace(column_helper("labels_of")(columns)))
        names.emplace_back(nb::str(label).c_str());
    }
    plain[i] = columns[(*labels)[request.place_among(i, names)]];
  }
  std::vector<bool> is_constant(plain.size());
  for (bool has_converted = true, may_convert = true; std::exchange(has_converted, false);
       may_convert = false) {
    for (size_t i = 0; i < plain.size(); ++i) {
      GivenColumn& column = request.columns()[i];
      if (take_plain(plain[i], column)) {
        column.is_constant = column.is_constant || is_constant[i];
        continue;
      }
      if (!may_convert)
        throw InputError(
            fmt::format("column {} has changed while it was read", quote(column.name)));
      const nb::object converted = column_helper("plain")(column.name, plain[i]);
      plain[i] = converted[0];
      is_constant[i] = nb::cast<bool>(converted[1]);
      has_converted = true;
    }
  }
  return request.read();
}

}  // namespace tbe::python

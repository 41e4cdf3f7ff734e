// Arrays as the bytes that `Peers` exchanges.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace tbe {

template <class T>
void append(std::string& bytes, const T* values, size_t count) {
  if (count > 0) bytes.append(reinterpret_cast<const char*>(values), count * sizeof(T));
}

template <class T>
std::string pack(std::span<const T> values) {
  std::string bytes;
  append(bytes, values.data(), values.size());
  return bytes;
}

template <class T>
std::vector<T> unpack(std::string_view bytes) {
  std::vector<T> values(bytes.size() / sizeof(T));
  bytes.copy(reinterpret_cast<char*>(values.data()), bytes.size());
  return values;
}

}  // namespace tbe

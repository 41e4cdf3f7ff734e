#include "base/safetensors.h"

#include <bit>
#include <nlohmann/json.hpp>

namespace tbe {

static_assert(std::endian::native == std::endian::little);

std::string safetensors_header(const std::vector<TensorEntry>& tensors,
                               const std::map<std::string, std::string>& metadata) {
  nlohmann::json header = {{"__metadata__", metadata}};
  int64_t offset = 0;
  for (const TensorEntry& tensor : tensors) {
    int64_t bytes = size_of(tensor.type);
    for (const int64_t extent : tensor.shape) bytes *= extent;
    header[tensor.name] = {{"dtype", spellings(Dtype()).at(static_cast<size_t>(tensor.type))},
                           {"shape", tensor.shape},
                           {"data_offsets", {offset, offset + bytes}}};
    offset += bytes;
  }
  std::string text = header.dump();
  text.resize((text.size() + 8 + 63) / 64 * 64 - 8, ' ');
  const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{text.size()});
  return text.insert(0, length.data(), length.size());
}

}  // namespace tbe

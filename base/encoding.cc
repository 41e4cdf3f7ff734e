#include "base/encoding.h"

#include <utf8proc.h>

#include <array>
#include <cerrno>
#include <cstdlib>

#include "base/text.h"
#include "tbe/error.h"

namespace tbe {
namespace {

iconv_t open_decoder(const std::string& encoding) {
  // To iconv, an empty name is the locale's encoding, and a suffix such as //IGNORE drops bytes.
  if (encoding.empty() || encoding.find('/') != std::string::npos) return nullptr;
  iconv_t handle = iconv_open("UTF-8", encoding.c_str());
  return reinterpret_cast<intptr_t>(handle) == -1 ? nullptr : handle;
}

// Composing never changes Latin or Cyrillic letters, kana, CJK ideographs or Hangul syllables that
// stand among each other. The first byte of a character shows those, but for the combining marks
// among the kana.
bool is_plainly_composed(std::string_view text) {
  for (size_t at = 0; at < text.size(); ++at) {
    const auto byte = static_cast<unsigned char>(text[at]);
    if (byte < 0xcc || byte == 0xd0 || byte == 0xd1 || (byte >= 0xe4 && byte <= 0xe9) ||
        byte == 0xeb || byte == 0xec)
      continue;
    const std::string_view character = text.substr(at, 3);
    if (character < "\u3041" || character > "\u30ff" || character == "\u3099" ||
        character == "\u309a")
      return false;
  }
  return true;
}

}  // namespace

std::string marked_encoding(std::string_view start, const std::string& otherwise) {
  using namespace std::string_view_literals;
  constexpr auto kMarks = std::to_array<std::pair<std::string_view, const char*>>({
      {kByteOrderMark, "UTF-8"},
      {"\xff\xfe\0\0"sv, "UTF-32LE"},
      {"\0\0\xfe\xff"sv, "UTF-32BE"},
      {"\xff\xfe", "UTF-16LE"},
      {"\xfe\xff", "UTF-16BE"},
  });
  for (const auto& [mark, encoding] : kMarks) {
    if (start.starts_with(mark)) return encoding;
  }
  return otherwise;
}

bool is_known_encoding(const std::string& name) {
  iconv_t handle = open_decoder(name);
  return handle != nullptr && iconv_close(handle) == 0;
}

Decoder::Decoder(const std::string& encoding) : handle_(open_decoder(encoding)) {
  if (!handle_) throw ConfigError("this system's iconv does not know " + quote(encoding));
}

bool Decoder::decode(std::string_view bytes, std::string& text) {
  if (!handle_) return false;
  pending_ += bytes;
  char* in = pending_.data();
  size_t left = pending_.size();
  int error = E2BIG;
  while (error == E2BIG) {
    size_t room = 2 * left + 16;
    text.resize(text.size() + room);
    char* out = text.data() + text.size() - room;
    // Without input, iconv gives up any character that it has held back.
    const size_t result =
        iconv(handle_.get(), pending_.empty() ? nullptr : &in, &left, &out, &room);
    error = result == SIZE_MAX ? errno : 0;
    text.resize(text.size() - room);
  }
  pending_.erase(0, pending_.size() - left);
  const bool invalid = error == EILSEQ || (bytes.empty() && left > 0);
  if (invalid) text += '\xff';
  if (invalid || bytes.empty()) handle_.reset();
  return handle_ != nullptr;
}

std::string decoded(std::string_view bytes) {
  std::string text;
  Decoder decoder(marked_encoding(bytes));
  decoder.decode(bytes, text);
  decoder.decode({}, text);
  return text.starts_with(kByteOrderMark) ? text.substr(kByteOrderMark.size()) : text;
}

std::string_view composed(std::string_view text, std::string& scratch) {
  if (is_plainly_composed(text)) return text;
  utf8proc_uint8_t* result = nullptr;
  const utf8proc_ssize_t size = utf8proc_map(
      reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &result,
      static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));  // NOLINT
  if (size == UTF8PROC_ERROR_NOMEM) throw std::bad_alloc();
  if (size < 0) return text;
  scratch.assign(reinterpret_cast<const char*>(result), size);
  std::free(result);
  return scratch;
}

}  // namespace tbe

#include "runtime/comm/peer_link.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>

namespace tbe {
namespace {

// So short a note fits any socket's buffer.
constexpr size_t kLinkNoteBytes = 1024;

size_t send_some(const Descriptor& socket, std::span<const char> bytes, int flags) {
  return std::max<ssize_t>(
      0, ::send(socket.number(), bytes.data(), bytes.size(), flags | MSG_DONTWAIT | MSG_NOSIGNAL));
}

// Returns nothing if the other side has closed the connection, or it has broken.
std::optional<size_t> receive_some(const Descriptor& socket, std::span<char> bytes) {
  const ssize_t count = recv(socket.number(), bytes.data(), bytes.size(), MSG_DONTWAIT);
  if (count > 0) return count;
  return count < 0 && (errno == EAGAIN || errno == EINTR) ? std::optional<size_t>(0) : std::nullopt;
}

}  // namespace

size_t PeerLink::send(std::span<const char> bytes, bool more) {
  return out.ring ? out.ring->write(bytes) : send_some(out.socket, bytes, more ? MSG_MORE : 0);
}

size_t PeerLink::receive(std::span<char> bytes) {
  if (in.ring) return in.ring->read(bytes);
  const std::optional<size_t> count = receive_some(in.socket, bytes);
  in_has_ended_ = !count;
  return count.value_or(0);
}

void PeerLink::tell(const std::string& note) const {
  if (in.socket) send_some(in.socket, note.substr(0, kLinkNoteBytes - 1) + '\0', 0);
}

std::string PeerLink::listen() {
  std::array<char, kLinkNoteBytes> bytes{};
  const std::optional<size_t> count = receive_some(out.socket, bytes);
  heard_.append(bytes.data(), count.value_or(0));
  if (!count) has_ended_ = true;
  return heard_.ends_with('\0') ? heard_.substr(0, heard_.size() - 1) : "";
}

}  // namespace tbe

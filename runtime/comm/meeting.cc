// The ranks first tell each other their hosts, and then their *cards*, which say where they listen.
// A rank calls all addresses of a peer at once. The peer answers with the greeting of its card, and
// the first address that does so gets the card's secret. So no stranger is admitted or learns it.

#include "runtime/comm/meeting.h"

// With this, a call that fills in an error code does not also return it.
#define BOOST_ASIO_NO_DEPRECATED

// Boost 1.74 uses std::exchange without its header.
#include <utility>
// clang-format off
#include <boost/asio/basic_socket_acceptor.hpp>
#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/host_name.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <boost/asio/read.hpp>
#include <boost/asio/write.hpp>
// clang-format on

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/random.h>
#include <sys/resource.h>

#include <filesystem>
#include <fstream>
#include <list>
#include <nlohmann/json.hpp>

#include "base/network.h"
#include "base/poll.h"
#include "tbe/error.h"

namespace tbe {
namespace {

namespace asio = boost::asio;
using Protocol = asio::generic::stream_protocol;
using Code = boost::system::error_code;
using Token = std::array<uint64_t, 2>;

// A rank's rings take about this much together, and each lies between the two limits.
constexpr size_t kBytesOfRings = 8 << 20;
constexpr size_t kLeastRingBytes = 64 << 10;
constexpr size_t kMostRingBytes = 1 << 20;

constexpr const char* kRemedy =
    "let the hosts reach each other on any port, or name the interface that they share (under "
    "PyTorch, in GLOO_SOCKET_IFNAME)";

struct Card {
  Token greeting{};
  Token secret{};
  /// For the ranks of its host, a socket's name that is in no file system.
  std::string local;
  std::vector<std::pair<std::string, uint16_t>> addresses;
  /// Why the rank cannot listen.
  std::string problem;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Card, greeting, secret, local, addresses, problem)

struct Hello {
  Token secret{};
  int64_t rank = 0;
};

Token random_token() {
  Token token{};
  if (getentropy(token.data(), sizeof(token)) != 0)
    throw std::system_error(errno, std::generic_category(), "random bytes");
  return token;
}

// Containers of one machine reach each other's local sockets only if they share their network.
std::string name_of_host() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code ignored;
  return asio::ip::host_name() + boot +
         std::filesystem::read_symlink("/proc/self/ns/net", ignored).string();
}

Protocol::endpoint local_endpoint(const Card& card) {
  return asio::local::stream_protocol::endpoint('\0' + card.local);
}

// The usual limit of 1,024 open files is too low for hundreds of ranks.
void allow_more_files(rlim_t more) {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || more < limit.rlim_cur / 4) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// One byte, with a descriptor beside it.
class Parcel {
 public:
  static void send(const Descriptor& socket, const Descriptor& content) {
    Parcel parcel;
    cmsghdr* header = CMSG_FIRSTHDR(&parcel.message_);
    header->cmsg_len = CMSG_LEN(sizeof(int));
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    const int number = content.number();
    std::memcpy(CMSG_DATA(header), &number, sizeof(int));
    if (sendmsg(socket.number(), &parcel.message_, MSG_NOSIGNAL) != 1)
      throw std::system_error(errno, std::generic_category(), "sending shared memory");
  }

  static Descriptor receive(const Descriptor& socket) {
    Parcel parcel;
    if (recvmsg(socket.number(), &parcel.message_, MSG_CMSG_CLOEXEC) != 1 ||
        parcel.message_.msg_controllen == 0)
      throw std::runtime_error("a peer's shared memory did not arrive");
    int number = -1;
    std::memcpy(&number, CMSG_DATA(CMSG_FIRSTHDR(&parcel.message_)), sizeof(int));
    return Descriptor(number);
  }

 private:
  char byte_ = 0;
  iovec data_{&byte_, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control_{};
  msghdr message_{nullptr, 0, &data_, 1, control_.data(), control_.size(), 0};
};

class Meeting {
 public:
  explicit Meeting(const Rendezvous& rendezvous)
      : given_(rendezvous),
        hosts_(gather(given_.host.empty() ? name_of_host() : given_.host)),
        links_(given_.size),
        calls_(given_.size) {}

  std::vector<PeerLink> hold() && {
    for (const std::string& text : gather(nlohmann::json(listen()).dump())) {
      const Card& card = cards_.emplace_back(nlohmann::json::parse(text));
      if (!card.problem.empty()) {
        throw CommunicationError(
            fmt::format("rank {} cannot listen for its peers: {}", cards_.size() - 1, card.problem),
            true);
      }
    }
    try {
      connect_all();
    } catch (const std::exception& error) {
      throw CommunicationError(
          fmt::format("rank {} cannot connect to its peers: {}", given_.rank, error.what()));
    }
    return std::move(links_);
  }

 private:
  using Acceptor = asio::basic_socket_acceptor<Protocol>;
  struct Connection {
    Protocol::socket socket;
    Token greeting{};
    Hello hello{};
  };

  bool is_local(int64_t peer) const { return hosts_[peer] == hosts_[given_.rank]; }
  size_t local_ranks() const { return std::ranges::count(hosts_, hosts_[given_.rank]); }

  std::vector<std::string> gather(const std::string& own) const {
    std::vector<std::string> all = given_.all_gather(own);
    if (std::ssize(all) != given_.size || all[given_.rank] != own)
      throw ConfigError("all_gather must return each rank's text, in the order of the ranks");
    return all;
  }

  // A job on one host opens no port.
  Card listen() {
    Card card;
    try {
      card.greeting = random_token();
      card.secret = random_token();
      card.local = fmt::format("tbe-{:x}", random_token().front());
      if (local_ranks() > 1) acceptors_.emplace_back(io_, local_endpoint(card));
      if (local_ranks() == hosts_.size()) return card;
      for (const std::string& address : interface_addresses(given_.interfaces))
        listen_on(address, card);
      if (card.addresses.empty()) {
        card.problem = fmt::format("the job spans hosts, and it has no address on {}",
                                   given_.interfaces.empty()
                                       ? "any network interface"
                                       : fmt::to_string(fmt::join(given_.interfaces, ", ")));
      }
    } catch (const std::exception& error) {
      card.problem = error.what();
    }
    return card;
  }

  // An IPv6 address cannot be used until the network has confirmed it.
  void listen_on(const std::string& address, Card& card) {
    const asio::ip::tcp::endpoint endpoint(asio::ip::make_address(address), 0);
    asio::ip::tcp::acceptor acceptor(io_, endpoint.protocol());
    Code code;
    acceptor.bind(endpoint, code);
    if (code) return;
    acceptor.listen();
    card.addresses.emplace_back(address, acceptor.local_endpoint().port());
    acceptors_.emplace_back(io_, endpoint.protocol(), acceptor.release());
  }

  void connect_all() {
    allow_more_files(2 * hosts_.size() * acceptors_.size());
    for (Acceptor& acceptor : acceptors_) accept(acceptor);
    for (int peer = 0; peer < given_.size; ++peer) {
      if (peer != given_.rank && is_local(peer)) call(peer, local_endpoint(cards_[peer]));
      for (const auto& [address, port] : cards_[peer].addresses) {
        if (!is_local(peer))
          call(peer, asio::ip::tcp::endpoint(asio::ip::make_address(address), port));
      }
    }
    const bool in_time = block_until(given_.timeout_seconds, [&](auto time) {
      while (unconnected_ > 0 && io_.run_one_until(time) > 0) {
      }
      return unconnected_ == 0;
    });
    for (int peer = 0; !in_time && peer < given_.size; ++peer) {
      if (peer == given_.rank || (links_[peer].out.socket && links_[peer].in.socket)) continue;
      give_up(peer, fmt::format("it has not answered within {} s", given_.timeout_seconds));
    }
  }

  [[noreturn]] void give_up(int peer, const std::string& reason) const {
    if (is_local(peer)) throw std::runtime_error(fmt::format("rank {}: {}", peer, reason));
    std::vector<std::string> addresses;
    for (const auto& [address, port] : cards_[peer].addresses) addresses.push_back(address);
    throw std::runtime_error(
        fmt::format("rank {} at {}: {}; {}", peer, fmt::join(addresses, " or "), reason, kRemedy));
  }

  void call(int peer, const Protocol::endpoint& endpoint) {
    ++calls_[peer];
    const auto own = std::make_shared<Connection>(Connection{Protocol::socket(io_)});
    const auto fail = [this, peer](const std::string& reason) {
      if (--calls_[peer] == 0) give_up(peer, reason);
    };
    const auto greeted = [=, this](Code code, size_t) {
      if (code) return fail(code.message());
      if (own->greeting != cards_[peer].greeting) return fail("another program has answered");
      if (!links_[peer].out.socket) introduce(peer, own->socket);
    };
    own->socket.async_connect(endpoint, [=](Code code) {
      if (code) return fail(code.message());
      asio::async_read(own->socket, asio::buffer(own->greeting), greeted);
    });
  }

  void introduce(int peer, Protocol::socket& socket) {
    const Hello hello{cards_[peer].secret, given_.rank};
    asio::write(socket, asio::buffer(&hello, sizeof(hello)));
    Channel& out = links_[peer].out;
    out.socket = keep(socket, peer);
    if (!is_local(peer)) return;
    const Descriptor memory = Ring::make_memory(
        std::clamp(std::bit_floor(kBytesOfRings / local_ranks()), kLeastRingBytes, kMostRingBytes));
    out.ring.emplace(memory);
    Parcel::send(out.socket, memory);
  }

  void accept(Acceptor& acceptor) {
    acceptor.async_accept([this, &acceptor](Code code, Protocol::socket socket) {
      if (code) throw boost::system::system_error(code);
      accept(acceptor);
      const auto own = std::make_shared<Connection>(Connection{std::move(socket)});
      asio::write(own->socket, asio::buffer(cards_[given_.rank].greeting), code);
      asio::async_read(own->socket, asio::buffer(&own->hello, sizeof(Hello)),
                       [this, own](Code failure, size_t) {
                         if (!failure) admit(own);
                       });
    });
  }

  void admit(const std::shared_ptr<Connection>& own) {
    const int64_t peer = own->hello.rank;
    if (own->hello.secret != cards_[given_.rank].secret || peer < 0 || peer >= given_.size) return;
    Channel& in = links_[peer].in;
    if (!is_local(peer)) {
      in.socket = keep(own->socket, peer);
      return;
    }
    own->socket.async_wait(Protocol::socket::wait_read, [this, own, peer, &in](Code) {
      in.socket = keep(own->socket, peer);
      in.ring.emplace(Parcel::receive(in.socket));
    });
  }

  // A program that this process starts must not hold the connection open.
  Descriptor keep(Protocol::socket& socket, int64_t peer) {
    if (!is_local(peer)) socket.set_option(asio::ip::tcp::no_delay(true));
    Descriptor kept(socket.release());
    fcntl(kept.number(), F_SETFD, FD_CLOEXEC);
    --unconnected_;
    return kept;
  }

  const Rendezvous& given_;
  /// These four are by rank. The last counts the calls to its addresses that have not failed.
  std::vector<std::string> hosts_;
  std::vector<Card> cards_;
  std::vector<PeerLink> links_;
  std::vector<int> calls_;
  int unconnected_ = 2 * (given_.size - 1);
  asio::io_context io_;
  std::list<Acceptor> acceptors_;
};

}  // namespace

std::vector<PeerLink> meet(const Rendezvous& rendezvous) { return Meeting(rendezvous).hold(); }

}  // namespace tbe

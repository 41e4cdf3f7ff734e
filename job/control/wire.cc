#include "job/control/wire.h"

// With this, a call that fills in an error code does not also return it.
#define BOOST_ASIO_NO_DEPRECATED

// Boost 1.74 uses std::exchange without its header.
#include <utility>
// clang-format off
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/read_until.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
// clang-format on

#include <atomic>
#include <deque>
#include <map>
#include <thread>

#include "base/poll.h"
#include "base/text.h"
#include "tbe/error.h"

namespace tbe {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using Code = boost::system::error_code;
using Time = std::chrono::steady_clock::time_point;

constexpr size_t kTrustedBytes = 16 << 20;
constexpr size_t kMostUnsentLines = 4096;
constexpr double kConnectSeconds = 2;

struct WireLink {
  Wire::Peer peer;
  tcp::socket socket;
  bool trusted = false;
  bool open = false;
  bool closing = false;
  /// When an untrusted peer, an attempt to connect or a close times out.
  Time deadline = Time::max();
  std::deque<tcp::endpoint> untried{};
  std::string received{};
  std::deque<std::string> unsent{};
};

using LinkPtr = std::shared_ptr<WireLink>;

}  // namespace

class Wire::Impl {
 public:
  Impl(Handlers handlers, double tick_seconds)
      : handlers_(std::move(handlers)), tick_seconds_(tick_seconds) {}

  ~Impl() {
    if (!thread_.joinable()) return;
    asio::post(io_, [this] {
      stopping_ = true;
      timer_.expires_at(deadline_in(1));
      timer_.async_wait([this](Code) { io_.stop(); });
      std::erase_if(links_, [](const auto& each) { return !each.second->open; });
      for (const auto& [peer, link] : std::map(links_)) close(link);
      if (links_.empty()) io_.stop();
    });
    thread_.join();
  }

  int listen(const std::string& address) {
    try {
      const tcp::endpoint endpoint(asio::ip::make_address(address), 0);
      acceptor_.open(endpoint.protocol());
      acceptor_.bind(endpoint);
      acceptor_.listen();
      return acceptor_.local_endpoint().port();
    } catch (const boost::system::system_error& error) {
      throw ConfigError("cannot listen on the address " + quote(address) + ": " +
                        error.code().message());
    }
  }

  void start() {
    tick();
    thread_ = std::thread([this] { io_.run(); });
  }

  Peer connect(const std::vector<std::string>& addresses, int port) {
    const Peer peer = ++peers_;
    asio::post(io_, [=, this] {
      const LinkPtr link = links_[peer] =
          std::make_shared<WireLink>(WireLink{peer, tcp::socket(io_), true});
      for (const std::string& text : addresses) {
        Code code;
        const asio::ip::address address = asio::ip::make_address(text, code);
        if (!code) link->untried.emplace_back(address, port);
      }
      try_next(link);
    });
    return peer;
  }

  void send(Peer peer, const std::string& line) {
    with_link(peer, [this, line](const LinkPtr& link) {
      link->unsent.push_back(line + "\n");
      if (link->unsent.size() > kMostUnsentLines) {
        drop(link);
      } else if (link->open && link->unsent.size() == 1) {
        write(link);
      }
    });
  }

  void trust(Peer peer) {
    links_.at(peer)->trusted = true;
    links_.at(peer)->deadline = Time::max();
  }

  void close(Peer peer) {
    with_link(peer, [this](const LinkPtr& link) { close(link); });
  }

 private:
  template <class Action>
  void with_link(Peer peer, const Action& action) {
    asio::post(io_, [=, this] {
      if (const auto found = links_.find(peer); found != links_.end())
        action(LinkPtr(found->second));
    });
  }

  void tick() {
    const Time now = std::chrono::steady_clock::now();
    const double seconds =
        std::chrono::duration<double>(now - std::exchange(last_tick_, now)).count();
    for (const auto& [peer, link] : std::map(links_)) {
      Code ignored;
      // Closing the socket makes its pending operations fail.
      if (now > link->deadline) link->socket.close(ignored);
    }
    if (acceptor_.is_open() && !accepting_) accept();
    handlers_.on_tick(std::min(seconds, tick_seconds_ + 0.5));
    timer_.expires_at(deadline_in(tick_seconds_));
    timer_.async_wait([this](Code code) {
      if (!code && !stopping_) tick();
    });
  }

  // After a failure, such as for lack of descriptors, the next tick tries again.
  void accept() {
    accepting_ = true;
    acceptor_.async_accept([this](Code code, tcp::socket socket) {
      accepting_ = false;
      if (code || stopping_) return;
      const auto is_untrusted = [](const auto& each) { return !each.second->trusted; };
      if (std::cmp_greater_equal(std::ranges::count_if(links_, is_untrusted), kMostUntrusted))
        drop(LinkPtr(std::ranges::find_if(links_, is_untrusted)->second));
      const Peer peer = ++peers_;
      const LinkPtr link = links_[peer] =
          std::make_shared<WireLink>(WireLink{peer, std::move(socket)});
      begin(link);
      link->deadline = deadline_in(kUntrustedSeconds);
      accept();
    });
  }

  void try_next(const LinkPtr& link) {
    if (link->untried.empty() || !links_.contains(link->peer)) {
      drop(link);
      return;
    }
    Code ignored;
    link->socket.close(ignored);
    link->deadline = deadline_in(kConnectSeconds);
    link->socket.async_connect(link->untried.front(),
                               [this, link](Code code) { code ? try_next(link) : begin(link); });
    link->untried.pop_front();
  }

  void begin(const LinkPtr& link) {
    Code ignored;
    link->socket.set_option(tcp::no_delay(true), ignored);
    link->open = true;
    link->deadline = Time::max();
    read(link);
    if (!link->unsent.empty()) write(link);
  }

  void read(const LinkPtr& link) {
    const auto buffer =
        asio::dynamic_buffer(link->received, link->trusted ? kTrustedBytes : kUntrustedBytes);
    asio::async_read_until(link->socket, buffer, '\n', [this, link](Code code, size_t size) {
      code || !deliver(*link, size) ? drop(link) : read(link);
    });
  }

  bool deliver(WireLink& link, size_t size) {
    const std::string line = link.received.substr(0, size - 1);
    link.received.erase(0, size);
    try {
      if (!link.closing && !stopping_ && links_.contains(link.peer))
        handlers_.on_line(link.peer, line);
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }

  // A failure is left for `read` to find, after any last lines of the peer.
  void write(const LinkPtr& link) {
    asio::async_write(link->socket, asio::buffer(link->unsent.front()),
                      [this, link](Code code, size_t) {
                        if (code) return;
                        link->unsent.pop_front();
                        if (!link->unsent.empty()) {
                          write(link);
                        } else if (link->closing) {
                          close(link);
                        }
                      });
  }

  // Reading goes on until the peer closes too: closing with unread bytes would discard unsent ones.
  void close(const LinkPtr& link) {
    link->closing = true;
    link->deadline = std::min(link->deadline, deadline_in(1));
    Code ignored;
    if (link->unsent.empty()) link->socket.shutdown(tcp::socket::shutdown_send, ignored);
  }

  void drop(const LinkPtr& link) {
    Code ignored;
    link->socket.close(ignored);
    if (links_.erase(link->peer) > 0 && !link->closing && !stopping_) handlers_.on_loss(link->peer);
    if (stopping_ && links_.empty()) io_.stop();
  }

  Handlers handlers_;
  double tick_seconds_;
  asio::io_context io_;
  tcp::acceptor acceptor_{io_};
  asio::steady_timer timer_{io_};
  Time last_tick_ = std::chrono::steady_clock::now();
  std::atomic<Peer> peers_ = 0;
  std::map<Peer, LinkPtr> links_;
  bool accepting_ = false;
  bool stopping_ = false;
  std::thread thread_;
};

Wire::Wire(Handlers handlers, double tick_seconds)
    : impl_(std::make_unique<Impl>(std::move(handlers), tick_seconds)) {}
Wire::~Wire() = default;
int Wire::listen(const std::string& address) { return impl_->listen(address); }
void Wire::start() { impl_->start(); }
Wire::Peer Wire::connect(const std::vector<std::string>& addresses, int port) {
  return impl_->connect(addresses, port);
}
void Wire::send(Peer peer, const std::string& line) { impl_->send(peer, line); }
void Wire::trust(Peer peer) { impl_->trust(peer); }
void Wire::close(Peer peer) { impl_->close(peer); }

}  // namespace tbe

#include "monitoring/http_server.h"

// With this, a call that fills in an error code does not also return it.
#define BOOST_ASIO_NO_DEPRECATED

// Boost 1.74 uses std::exchange without its header.
#include <utility>
// clang-format off
#include <boost/asio/ip/host_name.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
// clang-format on

#include <fcntl.h>
#include <fmt/format.h>

#include <deque>
#include <thread>

#include "base/text.h"
#include "tbe/error.h"

namespace tbe {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using Response = http::response<http::string_body>;
using Code = boost::system::error_code;
using namespace std::chrono_literals;

struct Connection {
  explicit Connection(tcp::socket accepted)
      : socket(std::move(accepted)),
        deadline(socket.get_executor(), std::chrono::seconds(HttpServer::kConnectionSeconds)) {}

  void close() {
    Code ignored;
    socket.close(ignored);
    deadline.cancel();
  }

  tcp::socket socket;
  asio::steady_timer deadline;
  boost::beast::flat_buffer received;
  http::request_parser<http::empty_body> parser;
  Response answer;
};

Response response(http::status status, std::string body,
                  const char* content_type = "text/plain; charset=utf-8") {
  Response made(status, 11, std::move(body));
  made.set(http::field::content_type, content_type);
  made.set(http::field::allow, "GET, HEAD");
  made.set(http::field::cache_control, "no-store");
  made.set("X-Content-Type-Options", "nosniff");
  made.keep_alive(false);
  made.prepare_payload();
  return made;
}

// Any other host name may be that of a web site, which has pointed it at this machine. An empty
// name is safe, since browsers always send one.
bool names_loopback(std::string host) {
  host =
      host.starts_with('[') ? host.substr(1, host.find(']') - 1) : host.substr(0, host.find(':'));
  Code code;
  return host.empty() || same_but_case(host, "localhost") ||
         asio::ip::make_address(host, code).is_loopback();
}

std::string endpoint_text(const std::string& host, int port) {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

}  // namespace

class HttpServer::Impl {
 public:
  explicit Impl(Options options) : options_(std::move(options)) {
    Code code;
    local_ = {asio::ip::make_address(options_.address, code), static_cast<uint16_t>(options_.port)};
    if (code) throw ConfigError(quote(options_.address) + " is not an IP address");
    listen();
    accept();
    thread_ = std::thread([this] { io_.run(); });
  }

  ~Impl() {
    io_.stop();
    thread_.join();
  }

  const tcp::endpoint& local() const { return local_; }

  void add_path(const std::string& path, const std::string& route) {
    asio::post(io_, [=, this] { options_.routes[path] = options_.routes.at(route); });
  }

 private:
  void listen() {
    Code code;
    acceptor_.open(local_.protocol(), code);
    if (!code) acceptor_.set_option(tcp::acceptor::reuse_address(true), code);
    // A process that has just been killed may hold the port for a moment longer.
    for (int attempt = 0; attempt < 20 && acceptor_.is_open(); ++attempt) {
      acceptor_.bind(local_, code);
      if (code != asio::error::address_in_use) break;
      std::this_thread::sleep_for(50ms);
    }
    if (!code) acceptor_.listen(tcp::acceptor::max_listen_connections, code);
    if (code) {
      throw ConfigError(
          fmt::format("cannot listen on {}: {}", endpoint_text(options_.address, options_.port),
                      code == asio::error::address_in_use ? "the port is in use" : code.message()));
    }
    fcntl(acceptor_.native_handle(), F_SETFD, FD_CLOEXEC);
    local_ = acceptor_.local_endpoint();
  }

  void accept() {
    acceptor_.async_accept([this](Code code, tcp::socket socket) {
      if (code) {  // such as for lack of descriptors
        retry_.expires_after(100ms);
        retry_.async_wait([this](Code) { accept(); });
        return;
      }
      std::erase_if(connections_, [](const auto& each) { return !each->socket.is_open(); });
      if (connections_.size() >= kMostConnections) connections_.front()->close();
      serve(connections_.emplace_back(std::make_shared<Connection>(std::move(socket))));
      accept();
    });
  }

  void serve(const std::shared_ptr<Connection>& link) {
    link->deadline.async_wait([link](Code) { link->close(); });
    http::async_read(link->socket, link->received, link->parser, [this, link](Code code, size_t) {
      const http::request<http::empty_body>& request = link->parser.get();
      link->answer =
          code ? response(http::status::bad_request, "that was no GET\n") : reply(request);
      if (request.method() == http::verb::head) link->answer.body().clear();
      http::async_write(link->socket, link->answer, [link](Code, size_t) {
        link->close();
        std::string().swap(link->answer.body());
      });
    });
  }

  Response reply(const http::request<http::empty_body>& request) const {
    if (request.method() != http::verb::get && request.method() != http::verb::head)
      return response(http::status::method_not_allowed, "this server is read-only\n");
    if (local_.address().is_loopback() && !names_loopback(std::string(request[http::field::host])))
      return response(http::status::forbidden, "ask for localhost or 127.0.0.1\n");
    const std::string target(request.target());
    const auto route = options_.routes.find(target.substr(0, target.find('?')));
    if (route == options_.routes.end())
      return response(http::status::not_found,
                      fmt::format("try {}\n", options_.routes.begin()->first));
    try {
      return response(http::status::ok, route->second.body(), route->second.content_type);
    } catch (const std::exception& error) {
      return response(http::status::internal_server_error, error.what());
    }
  }

  Options options_;
  tcp::endpoint local_;
  asio::io_context io_;
  tcp::acceptor acceptor_{io_};
  asio::steady_timer retry_{io_};
  std::deque<std::shared_ptr<Connection>> connections_;
  std::thread thread_;
};

HttpServer::HttpServer(Options options) : impl_(std::make_unique<Impl>(std::move(options))) {}
HttpServer::~HttpServer() = default;

void HttpServer::add_path(const std::string& path, const std::string& route) {
  impl_->add_path(path, route);
}

int HttpServer::port() const { return impl_->local().port(); }
bool HttpServer::on_loopback() const { return impl_->local().address().is_loopback(); }

std::string HttpServer::endpoint() const {
  const asio::ip::address address = impl_->local().address();
  return endpoint_text(address.is_unspecified() ? asio::ip::host_name() : address.to_string(),
                       port());
}

}  // namespace tbe

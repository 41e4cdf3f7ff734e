// Answers GET requests on a thread of its own. prometheus-cpp has a server too, but that one prints
// its errors, changes the process's signal handlers, and adds metrics that break the conventions.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

namespace tbe {

class HttpServer {
 public:
  /// A connection carries one request, and is closed after kConnectionSeconds. When there are
  /// kMostConnections, a new one closes the oldest.
  static constexpr int kConnectionSeconds = 10;
  static constexpr size_t kMostConnections = 64;

  struct Route {
    const char* content_type = nullptr;
    /// Runs on the server's thread. If it throws, the answer has status 500.
    std::function<std::string()> body;
  };

  struct Options {
    std::string address;
    /// Port 0 takes a free port.
    int port = 0;
    /// The key is the URL's path.
    std::map<std::string, Route> routes;
  };

  /// On loopback the server refuses requests for other host names, so that no web site can read it
  /// by DNS rebinding. Throws ConfigError, which says where it could not listen and why.
  explicit HttpServer(Options options);
  ~HttpServer();

  /// Serves a route under one more path.
  void add_path(const std::string& path, const std::string& route);

  int port() const;
  bool on_loopback() const;
  /// The address for clients, such as "127.0.0.1:19400". A server that listens on all addresses
  /// gives the host's name.
  std::string endpoint() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

inline HttpServer::Route metrics_route(std::function<std::string()> text) {
  return {"text/plain; version=0.0.4; charset=utf-8", std::move(text)};
}

}  // namespace tbe

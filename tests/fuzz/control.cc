// Lines for a coordinator and for a rank, through a wire that is only calls. A line's first byte
// picks its sender, and TOKEN stands for the run's.

#include <sstream>

#include "job/control/coordinator.h"
#include "job/control/heartbeat.h"
#include "tests/fuzz/fuzz.h"

namespace tbe {
namespace {

std::vector<Wire::Handlers> wires;

}  // namespace

// NOLINTBEGIN(readability-convert-member-functions-to-static)
class Wire::Impl {};
Wire::Wire(Handlers handlers, double /*tick_seconds*/) { wires.push_back(std::move(handlers)); }
Wire::~Wire() = default;
int Wire::listen(const std::string& /*address*/) { return 1; }
void Wire::start() {}
Wire::Peer Wire::connect(const std::vector<std::string>& /*addresses*/, int /*port*/) { return 1; }
void Wire::send(Peer /*peer*/, const std::string& /*line*/) {}
void Wire::trust(Peer /*peer*/) {}
void Wire::close(Peer /*peer*/) {}
// NOLINTEND(readability-convert-member-functions-to-static)

void test::fuzz(const std::string& input, const Scratch& scratch) {
  wires.clear();
  const std::string run = scratch.path("run");
  Coordinator coordinator({run, "", false, 2});
  coordinator.begin("job", {"a", "b"});
  const std::string token = Contact::read(run).value_or(Contact()).token;
  Heartbeat rank({run, "job", 0, false, 2, [](const std::string&, bool) {}},
                 std::make_shared<Activity>());
  std::istringstream lines(input);
  for (std::string line; std::getline(lines, line) && !line.empty();) {
    const Wire::Handlers& wire = wires[line[0] == 'r' ? 1 : 0];
    const Wire::Peer peer = 1 + (line[0] & 3);
    if (const size_t at = line.find("TOKEN"); at != std::string::npos) line.replace(at, 5, token);
    try {
      wire.on_line(peer, line.substr(1));
    } catch (const std::exception&) {
      wire.on_loss(peer);
    }
    // Nothing catches what these throw.
    wire.on_tick(0.25);
    to_line(coordinator.status());
    coordinator.health();
    rank.take_orders();
  }
}

}  // namespace tbe

#include "job/control/client.h"

#include <fmt/format.h>

#include <future>

#include "base/poll.h"
#include "base/text.h"
#include "job/control/run_files.h"
#include "job/control/wire.h"
#include "tbe/error.h"

namespace tbe {

std::optional<Answer> ask_job(const std::filesystem::path& run, const Order& order,
                              double timeout_seconds) {
  // A job writes its contact just after it takes the lock.
  std::optional<Contact> contact;
  poll_until(2, [&] {
    contact = RunLock::is_held(run) ? Contact::read(run) : std::nullopt;
    return contact || !RunLock::is_held(run);
  });
  if (!contact && !RunLock::is_held(run)) return std::nullopt;
  if (!contact)
    throw CommunicationError("refused: the run's token is missing, with its control.json");

  const std::string request = to_line({{"token", contact->token}, {"order", order}});
  if (request.size() >= Wire::kUntrustedBytes)
    throw ConfigError("a command has at most " + format_bytes(Wire::kUntrustedBytes));
  std::promise<std::optional<Answer>> promise;
  std::future result = promise.get_future();
  bool resolved = false;
  const auto resolve = [&](const std::optional<Answer>& answer) {
    if (!std::exchange(resolved, true)) promise.set_value(answer);
  };
  Wire wire({[&](Wire::Peer, const std::string& line) {
               resolve(parse_line(line).at("answer").get<Answer>());
             },
             [&](Wire::Peer) { resolve(std::nullopt); }},
            0.25);
  wire.start();
  wire.send(wire.connect(contact->routes(), contact->port), request);
  if (result.wait_until(deadline_in(timeout_seconds)) != std::future_status::ready) {
    throw CommunicationError(
        fmt::format("the job gave no answer within {} s, and may still carry the command out",
                    timeout_seconds));
  }
  if (std::optional<Answer> answer = result.get()) return answer;
  if (poll_until(1, [&] { return !RunLock::is_held(run); })) return std::nullopt;
  throw CommunicationError(fmt::format("cannot reach the job, which listens on {} of host {}",
                                       printable(contact->listens_on), printable(contact->host)));
}

}  // namespace tbe

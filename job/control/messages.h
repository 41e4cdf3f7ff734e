// What ranks, their coordinator and `tbe` say to each other: a JSON object to a line. The first
// line to a coordinator has the run's `token`. Each kind of message has a key of its own:
//
//   from a rank         `beat`, alone or with `join` or `exit`, or from rank 0 with `targets`,
//                       `report` or `answer`
//   to a rank           `first_rank`, which answers a beat; `end`; `bye`; to rank 0 also `order`
//   from and to `tbe`   `order`, then `answer`
#pragma once

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "job/control/watchdog.h"

namespace tbe {

using Message = nlohmann::json;

inline std::string to_line(const Message& message) {
  return message.dump(-1, ' ', false, Message::error_handler_t::replace);
}

/// Throws on a line that is garbled, or nested deeper than any message is.
inline Message parse_line(const std::string& line) {
  // nlohmann::json would cast a float to these integers, which is undefined for a huge float.
  constexpr std::array kIntegers = {"checkpoint_step", "id",  "join", "meetings", "pid", "port",
                                    "status",          "step"};
  bool needs_integer = false;
  return Message::parse(line, [&](int depth, Message::parse_event_t event, const Message& part) {
    if (depth > 16) throw std::length_error("a message is nested too deep");
    if (needs_integer && part.is_number_float()) throw std::range_error("a count is no integer");
    needs_integer =
        event == Message::parse_event_t::key &&
        std::ranges::find(kIntegers, part.get_ref<const std::string&>()) != kIntegers.end();
    return true;
  });
}

struct Order {
  /// The id is 0 if no one waits for the answer.
  int64_t id = 0;
  /// One of status, checkpoint, pause, resume, stop and set.
  std::string command;
  /// The assignments of `set`. A `stop` with any argument ends the job even if it cannot save.
  std::vector<std::string> arguments{};
};

struct Answer {
  int64_t id = 0;
  /// The exit status for the program that asked.
  int status = 0;
  std::string text;
};

/// How a rank or a job ended.
struct Outcome {
  int status = 0;
  std::string error{};
  /// True if a restart would fail in the same way.
  bool lasting = false;
  /// True if the cause is likely to lie with another rank.
  bool secondhand = false;
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Order, id, command, arguments)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Answer, id, status, text)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Outcome, status, error, lasting, secondhand)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Beat, host, pid, step, phase, waiting, meetings, idle_seconds)

}  // namespace tbe

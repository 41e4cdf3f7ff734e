#include "base/signals.h"

#include <csignal>
#include <vector>

namespace tbe {

void catch_ending_signals(void (*handler)(int)) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  for (const int number : {SIGINT, SIGQUIT, SIGTERM, SIGUSR1}) sigaction(number, &action, nullptr);

  std::vector others = {SIGHUP,  SIGUSR2, SIGALRM, SIGVTALRM, SIGPROF,
                        SIGXCPU, SIGIO,   SIGPWR,  SIGSTKFLT};
  for (int number = SIGRTMIN; number <= SIGRTMAX; ++number) others.push_back(number);
  for (const int number : others) {
    struct sigaction before{};
    if (sigaction(number, nullptr, &before) == 0 && before.sa_handler == SIG_DFL)
      sigaction(number, &action, nullptr);
  }
}

}  // namespace tbe

// The signals that would end a program. The library leaves all signals to its user.
#pragma once

namespace tbe {

/// Installs `handler` for each signal that would end the process although nothing is wrong with it.
/// A signal that is ignored, as SIGHUP is under nohup, or that a profiler handles, is left alone.
/// SIGINT and SIGQUIT are always caught, although a shell has its background jobs ignore them, and
/// so are SIGTERM and SIGUSR1.
void catch_ending_signals(void (*handler)(int));

}  // namespace tbe

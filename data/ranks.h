// The ranks that share the work of reading. By default there is only this one.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace tbe {

/// It is called for each block that is read, to show progress. It may throw.
using OnRead = std::function<void()>;

/// The three functions are collective, and mean what those of Peers do.
struct Ranks {
  using Texts = std::vector<std::string>;
  using Work = std::function<void(const OnRead&)>;

  int rank = 0;
  int size = 1;
  std::function<Texts(Texts)> exchange = std::identity();
  std::function<void(const Work&)> work_at_length = [](const Work& work) { work([] {}); };
  std::function<void(const Texts&)> compare = [](const Texts&) {};
};

}  // namespace tbe

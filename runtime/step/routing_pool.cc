#include "runtime/step/routing_pool.h"

#include <algorithm>

namespace tbe {

Ticket RoutingPool::take(const Layout& layout) {
  const std::scoped_lock lock(mutex_);
  // On a GPU, the one that came back last may still be in use, and a new batch must not wait for
  // it.
  const size_t resting = device_->gpu() >= 0 ? 1 : 0;
  if (resting > 0 && spare_count_ > 1)
    std::rotate(spare_.data(), spare_.data() + 1, spare_.data() + spare_count_);
  std::unique_ptr<Routing> routing = spare_count_ > resting
                                         ? std::move(spare_[--spare_count_])
                                         : std::make_unique<Routing>(*device_, layout);
  fewest_spare_ = std::min(fewest_spare_, spare_count_);
  if (++taken_ >= kPatience * spare_.size()) {
    for (; fewest_spare_ > resting; --fewest_spare_) spare_[--spare_count_].reset();
    fewest_spare_ = spare_count_;
    taken_ = 0;
  }
  routing->home = shared_from_this();
  return share(*routing.release());
}

void RoutingPool::expect_waiting(size_t tickets) {
  const std::scoped_lock lock(mutex_);
  spare_.resize(std::max(spare_.size(), kKept + tickets));
}

Pins RoutingPool::pin(const Routing& routing) {
  const std::scoped_lock lock(mutex_);
  Pins pins{.batch = static_cast<uint32_t>(routing.serial)};
  for (int h = 0; h < Pins::kHolders; ++h) {
    if (holders_[h] == 0 && pins.own_bit == 0) {
      holders_[h] = routing.serial;
      pins.own_bit = 1U << h;
    }
    pins.taken |= holders_[h] != 0 ? 1U << h : 0;
    pins.ages[h] = static_cast<uint32_t>(routing.serial - holders_[h]);
  }
  return pins;
}

void RoutingPool::put_back(std::unique_ptr<Routing> routing) noexcept {
  const std::scoped_lock lock(mutex_);
  std::ranges::replace(holders_, routing->serial, 0);
  if (spare_count_ < spare_.size()) spare_[spare_count_++] = std::move(routing);
}

void Ticket::Recycle::operator()(Routing* routing) const noexcept {
  if (--routing->tickets > 0) return;
  const std::shared_ptr<RoutingPool> home = std::move(routing->home);
  home->put_back(std::unique_ptr<Routing>(routing));
}

}  // namespace tbe

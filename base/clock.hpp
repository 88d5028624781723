#pragma once

#include <chrono>

#include "base/simulation.hpp"

namespace unjam::core {

struct Clock : std::chrono::steady_clock {
  static time_point now() {
    return simulation != nullptr ? simulation->now() : steady_clock::now();
  }
};
using Nanoseconds = std::chrono::nanoseconds;

// The moment `limit` from now, also for limits that stand for "for ever".
inline Clock::time_point deadline_in(Nanoseconds limit, Clock::time_point now = Clock::now()) {
  constexpr std::chrono::hours kCentury{24 * 365 * 100};
  return now + (limit < kCentury ? limit : kCentury);
}

inline double to_seconds(Nanoseconds time) { return std::chrono::duration<double>(time).count(); }

}  // namespace unjam::core

#pragma once

// Proves deadlocks. Whatever is in doubt counts as able to go on, so there is no false alarm.

#include "host_api/monitor/scene.hpp"

namespace unjam::core {

// Jobs, and the calls of theirs, that wait for each other in a circle.
struct Deadlock {
  std::vector<JobAt> jobs;
  std::vector<CallAt> calls;
};

// All of `before` must be older than all of `now`. Only what is true in both counts, since that was
// true on all ranks at one moment. Ending the deadlocks that it returns frees all other jobs.
std::vector<Deadlock> find_deadlocks(const Scene& before, const Scene& now);

}  // namespace unjam::core

#pragma once

// Tells which of the process's threads could still start a call.

#include "host_api/monitor/snapshot.hpp"

namespace unjam::core {

// The same for all contexts of a process, and never 0.
u64 process_key();

// Fills in `awake` and `host.parked`, from /proc. Where that cannot be read, it leaves them empty.
void count_threads(Snapshot& snapshot);

}  // namespace unjam::core

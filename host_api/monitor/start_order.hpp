#pragma once

#include "host_api/monitor/scene.hpp"

namespace unjam::core {

// Whether ranks wait for each other in a circle that passes through `rank`, because each started a
// call that is under way before one that its peer is waiting for. That cannot happen while all
// start their calls in one order, and a snapshot's age does not matter: an order never changes.
bool is_in_crossed_wait(const Scene& scene, u32 rank);

}  // namespace unjam::core

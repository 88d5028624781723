#pragma once

// What ranks tell each other of the calls that they have started, and what follows from it.

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/portable.hpp"

namespace unjam::core {

// One rank's state at one moment. Reports of different moments can be compared, since each only
// states which calls its rank started before which.
struct OrderReport {
  struct LaneState {
    u64 key;
    u64 calls;
    u64 history;  // Where two ranks' differ, their calls on the lane cannot be told apart.
  };

  // How far the call's stream has come. The host cannot tell for a blocking call.
  enum class Reach : u32 { kNotYet, kUnknown, kReached };

  struct PendingCall {
    u64 group;
    u64 lane;
    u64 members;  // Ranks of the context.
    u64 number;   // The tag, or else the lane's calls before it.
    u64 job;      // Calls of one job start together.
    u32 tagged;
    Reach reach;
  };

  std::vector<u64> groups;
  std::vector<LaneState> lanes;    // Those that have had a call.
  std::vector<PendingCall> calls;  // In the order that they were started.

  std::string encode() const;
  static std::optional<OrderReport> decode(std::string_view bytes);
};

// Whether ranks wait for each other in a circle that passes through `rank`, because each started a
// call that is under way before one that its peer is waiting for. That cannot happen while all
// start their calls in one order. `reports` is by rank; an empty one hides that rank's part.
bool is_in_crossed_wait(std::span<const OrderReport> reports, int rank);

}  // namespace unjam::core

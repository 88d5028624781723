#pragma once

// The first step of every call: checks the user's arguments, picks the lane and chooses the plan.

#include <array>
#include <bit>
#include <optional>
#include <vector>

#include "runtime/base/comm_state.hpp"
#include "runtime/call_sites/site.hpp"
#include "runtime/groups/group_state.hpp"
#include "unjam/call.hpp"

namespace unjam::core {

// A call that has been checked and planned. Making one starts nothing, so it can be dropped.
struct Request {
  GroupState* group;
  HostLane* lane;
  Operation operation;
  Footprint footprint;
  std::vector<PeerSplit> splits;  // By member, for an uneven all-to-all or an all-gather's offsets.
  std::optional<u64> tag;
  int priority;
  Nanoseconds timeout;
  std::shared_ptr<const CachedPlan> plan = {};
  Site site = {};
  bool is_in_place = false;
  // Set as it is submitted, if it offers the direct protocol.
  mutable std::optional<FastPlan> direct_plan = {};

  // For a call that has one: its plan, with this process's addresses.
  void write_fast_plan(FastPlan& to) const {
    complete_fast_plan(to = plan->fast_plan, operation, lane->shape, lane->peers, splits);
    to.signature = std::bit_cast<std::array<u64, 2>>(signature_of(operation, 0));
  }
};

// Throws kInvalidArgument.
Request make_request(CommState& comm, GroupState& group, const Call& call, Site site = {});

}  // namespace unjam::core

#pragma once

// The host's record of a group and its lanes. Rank::mutex guards whatever changes, unless a comment
// says otherwise.

#include <atomic>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "base/rank_set.hpp"
#include "collectives/cost_model.hpp"
#include "daemon_kernel/device.hpp"
#include "host_api/hazards.hpp"
#include "transport/arena.hpp"
#include "transport/far_lane.hpp"
#include "unjam/status.hpp"

namespace unjam::core {

struct LastWithTag {
  u64 id;
  u64 job_id;
  u32 job_slot;
};

struct CachedPlan {
  PlanChoice choice;
  ExpressPlan express;
};

struct HostLane {
  LaneShape shape{};
  int peer = -1;  // The other end of a pair lane, as a rank of the group.
  u64 key = 0;    // The same at all its ends.
  Lane* device = nullptr;
  std::byte* inbox = nullptr;
  LaneBoard* board = nullptr;
  FarLane* proxied = nullptr;  // If it has members on other hosts.

  Place next{};
  Hazards hazards;
  u64 last_job_id = 0;
  u64 calls = 0;  // Outside graphs.
  u64 captured_calls = 0;
  // By bucket, a sum over the finished tags, in no order. A batch finishes only as a whole, so
  // members can differ in some buckets for as long as they are stuck.
  std::unordered_map<u64, u64> finished_tags;
  // Once a member has left the group, the calls that it made: no later one can find its match.
  u64 call_limit = ~u64{0};
  int limited_by = -1;
  std::unordered_map<u64, LastWithTag> pending_tags;
  std::atomic<bool> asked_for_staging = false;
  Arena::Block staging;
  // For untagged calls, and for each tag that has been captured. Used under Submitter::chaining_.
  std::unique_ptr<Chain> chain;
  std::unordered_map<u64, std::unique_ptr<Chain>> tag_chains;

  static u64 bucket_of(u64 tag) { return mix(0, tag) >> 56; }
  // Once it has been captured, the desk numbers its untagged calls.
  bool in_graphs() const { return captured_calls != 0; }
  bool takes_data() const { return peer < 0 || shape.self == 1; }
  bool sends_data() const { return peer < 0 || shape.self == 0; }
  u64 outbox_bytes() const { return sends_data() ? shape.inbox_bytes() : shape.control_bytes(); }
  u64 inbox_bytes() const { return takes_data() ? shape.inbox_bytes() : shape.control_bytes(); }
};

// Two lanes for collectives, then four for each member: sending and receiving, without and with
// tags.
constexpr u32 lane_count(u32 members) { return 2 + 4 * members; }
constexpr u32 collective_lane_index(bool tagged) { return tagged ? 1 : 0; }
constexpr u32 pair_lane_index(u32 peer, bool receives, bool tagged) {
  return 2 + 4 * peer + (receives ? 2 : 0) + (tagged ? 1 : 0);
}

struct GroupState {
  GroupState(u64 group_key, std::vector<int> members, int own_index)
      : key(group_key),
        ranks(std::move(members)),
        self(own_index),
        rank_set(ranks),
        contacts(rank_set),
        lanes(lane_count(static_cast<u32>(ranks.size()))) {}

  u32 size() const { return static_cast<u32>(ranks.size()); }
  // The context's rank of one of a lane's members.
  int rank_in(const HostLane& lane, u32 member) const {
    if (lane.peer < 0) return ranks[member];
    return ranks[member == lane.shape.self ? self : lane.peer];
  }

  // Fixed once it is built.
  const u64 key;  // The same on every member.
  const std::vector<int> ranks;
  const int self;
  const RankSet rank_set;
  RankSet contacts;  // The members that this rank deals with, and itself.
  bool internal = false;
  Where where = Where::kDevice;
  Rates rates{};
  std::vector<HostLane> lanes;
  Arena::Block shared_memory;
  Arena::Block private_memory;
  Arena::Block boards;
  Arena::Block outboxes;
  // After the memory that they use, so that they go first.
  std::vector<std::unique_ptr<FarLane>> proxied;

  std::string name;
  Status status;
  bool has_handle = true;
  u64 jobs = 0;
  u64 captured_jobs = 0;  // Of those.
  u64 splits_made = 0;
  RankSet left_with_graphs;  // Members that have left, and whose calls nobody could count.

  std::mutex plans_mutex;
  std::unordered_map<u64, std::shared_ptr<const CachedPlan>> plans;  // Under plans_mutex.
};

}  // namespace unjam::core

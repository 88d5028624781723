#pragma once

// The host's record of a group and its lanes. A *lane* is one matching order, with the slots that
// its calls use. CommState::mutex guards whatever changes, unless a comment says otherwise.
//
// A *rank* counts in the whole job, a *member* in the group, and an *index* in a lane.

#include <atomic>
#include <list>
#include <map>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "base/rank_set.hpp"
#include "collectives/hosts/rank_schedule.hpp"
#include "collectives/planner/cost_model.hpp"
#include "daemon_kernel/device.hpp"
#include "runtime/base/call_records.hpp"
#include "runtime/base/tag_hash.hpp"
#include "runtime/groups/failure_notice.hpp"
#include "runtime/groups/hazards.hpp"
#include "runtime/groups/plan_versions.hpp"
#include "transport/memory/arena.hpp"
#include "transport/wire/remote_lane.hpp"
#include "unjam/status.hpp"

namespace unjam::core {

struct CommState;

// The latest pending call with a given tag.
struct LastWithTag {
  u64 id;
  u64 submission_id;
  u32 submission_slot;
};

struct CachedPlan {
  PlanChoice choice;
  FastPlan fast_plan;
  bool is_adaptive = false;
  std::vector<u64> plan_table = {};  // See collectives/plan_table.hpp.
};

// A lane's Simple slots.
struct Staging {
  Arena::Allocation local;   // For members on this host to write.
  Arena::Allocation remote;  // See StagingAdvert::remote.

  explicit operator bool() const { return local || remote; }
};

// The lane's latest reservation, and the calls that may still be added to it.
struct OpenReservation {
  SeqReservation* entry = nullptr;
  u64 submission_id = 0;  // Those of this submission,
  u64 capture = 0;        // and, unless this is 0, its blocking calls on this stream.
  Stream stream = nullptr;
  HazardTracker hazards = {};
};

// A lane's calls outside graphs, and HostLane::tag_sum for them.
struct CallCount {
  u64 calls = ~u64{0};
  u64 tag_sum = 0;
};

struct HostLane {
  u32 first_remote_edge = 0;  // See LaneShape::remote_edges.
  LaneShape shape{};
  int peer = -1;  // The member at the other end, if it is a pair lane.
  // For other lanes, the member at each index. Any further indices are vacant.
  std::span<const u32> peer_map;
  std::optional<PeerMap> own_peer_map;
  u64 key = 0;  // The same at all its ends. An all-to-all lane has that of the lane that it serves.
  u64 wire_key = 0;  // The same at all its ends too, but unique.
  Lane* device = nullptr;
  std::byte* inbox = nullptr;
  LaneControl* control = nullptr;
  std::vector<Peer> peers;                // As on the device, if it has at most kMaxFastMembers.
  std::vector<HostLane*> alltoall_lanes;  // Of a sparse lane, from its first all-to-all on.

  OpenReservation reservation;
  u64 reservations_made = 0;  // Outside graphs.
  HazardTracker hazards;      // Of the calls that the host numbers.
  u64 last_submission_id = 0;
  u64 calls = 0;  // Outside graphs.
  u64 captured_calls = 0;
  // By bucket, a sum over the finished tags, in no order. A batch finishes only as a whole, so
  // members can differ in some buckets for as long as they are stuck.
  std::unordered_map<u64, u64> finished_tags;
  u64 tag_sum = 0;  // Over the tags of `calls`, in no order.
  // Once a member has left the group, the calls that it had made. No further call can be matched.
  CallCount limit;
  int limited_by = -1;
  std::unordered_map<u64, LastWithTag> pending_tags;
  std::atomic<bool> asked_for_staging = false;
  Staging staging;
  // If it has members on other hosts. Declared after the memory that it uses, so destroyed first.
  std::unique_ptr<RemoteLane> proxied;
  // For untagged calls, and for each tag that has been captured. StreamLauncher guards them.
  std::unique_ptr<Chain> chain;
  std::unordered_map<u64, std::unique_ptr<Chain>> tag_chains;
  u64 reservations_queued = 0;  // Of reservations_made. StreamLauncher guards it too.
  std::atomic<bool> has_chain = false;

  // Once a call has been captured, untagged ones may have to be numbered through reservations.
  bool in_graphs() const { return captured_calls != 0; }
  bool is_past_limit() const {
    return calls > limit.calls || (calls == limit.calls && tag_sum != limit.tag_sum);
  }
  // Visits the RemoteLanes that a call of this kind uses.
  void for_remote_lanes(Collective kind, void (RemoteLane::*visit)()) const {
    if (proxied) (*proxied.*visit)();
    if (!is_all_to_all(kind)) return;
    for (const HostLane* alltoall : alltoall_lanes) alltoall->for_remote_lanes(kind, visit);
  }
  // A lost member that the daemon has found a call waiting for. Written by report_missed.
  std::optional<u32> missed_member() const {
    const u64 missed = system_atomic(control->missed).load(kRelaxed);
    return missed != 0 ? std::optional(low_half(missed - 1)) : std::nullopt;
  }

  // An entry of a sparse lane that no member fills.
  bool is_vacant(u32 index) const {
    return index != shape.self && peer < 0 && index >= peer_map.size();
  }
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

// Makes a sparse group's lazy lanes. Any thread may call it, without CommState::mutex. Each
// function returns at once if the lanes exist.
class LazyLaneMaker {
 public:
  virtual ~LazyLaneMaker() = default;
  virtual HostLane& pair_lane(u32 peer, bool receives, bool tagged) = 0;
  virtual void add_alltoall_lanes(HostLane& lane) = 0;
};

// The calls that a member made before it left, on the lanes that it shares with this rank: the two
// for collectives, then its sends and its receives.
using CallCounts = std::array<CallCount, 6>;

// What becomes of a call that needs a member who has gone.
struct Loss {
  Status status;
  Clock::time_point fails_from;
};

// A *dense* group's lanes hold all members. A *sparse* one's hold this rank's neighbours, and
// its other lanes to remote members are *lazy*: they are made on first use.
struct GroupState {
  // Throws if the members are spread in a way that no lane can hold.
  GroupState(u64 group_key, std::vector<int> members, const CommState& comm);

  u32 size() const { return static_cast<u32>(ranks.size()); }
  // size() if the rank is no member.
  u32 member_of(int rank) const;
  // The member at that index of a lane. A vacant index counts as this rank.
  u32 member_in(const HostLane& lane, u32 index) const {
    if (lane.peer >= 0) return index == lane.shape.self ? self : lane.peer;
    return index < lane.peer_map.size() ? lane.peer_map[index] : self;
  }
  int rank_in(const HostLane& lane, u32 index) const { return ranks[member_in(lane, index)]; }

  // The first so many members of the peer map have their pair lanes from the start.
  u32 initial_peers() const {
    return is_sparse ? static_cast<u32>(layout.local_members(self).size()) : size();
  }
  // Null if the lane is lazy. This one needs no mutex.
  HostLane* initial_lane(u32 peer, bool receives, bool tagged) const;
  // Null if it has not been made.
  HostLane* find_lane(u32 peer, bool receives, bool tagged) const;

  u64 lane_key(bool tagged) const { return mix(key, tagged ? 1 : 0); }
  u64 pair_key(u32 peer, bool receives, bool tagged) const {
    return mix(mix(lane_key(tagged), ranks[receives ? peer : self]), ranks[receives ? self : peer]);
  }
  u64 alltoall_key(u32 number, bool tagged) const { return mix(~lane_key(tagged), number); }

  // Fixed once it is built.
  const u64 key;  // The same on every member.
  const std::vector<int> ranks;
  const int self;
  const RankSet rank_set;
  const Layout layout;
  const bool is_sparse;
  const PeerMap peer_map;
  const std::vector<Speed> set_speeds;  // By member, if UNJAM_RATES makes them unequal.
  const std::shared_ptr<FailureNotice> notice;
  bool internal = false;
  Where where;          // Of inboxes.
  Where staging_where;  // Of Simple slots between this host's members.
  Rates rates;
  std::vector<HostLane*> initial_lanes;  // By lane index, with peers counted as in the peer map.
  std::unique_ptr<LazyLaneMaker> lazy_maker;  // If it is sparse.

  std::vector<Arena::Allocation> memory;
  std::list<HostLane> lanes;                      // Destroyed before their memory.
  std::unordered_map<u32, HostLane*> lazy_lanes;  // Pair lanes only, by lane index.
  u64 lanes_counted = 0;                          // Toward kMaxLanes.
  // This rank, and those that it has a lane with. Control messages about the group go only to them.
  RankSet contacts;
  RankSet later_contacts;                // Those that are not in the peer map.
  std::map<int, CallCounts> last_calls;  // By rank.

  // From its first adaptive call on. Set under plans_mutex as well.
  std::unique_ptr<PlanVersions> plan_versions;

  std::string name;
  Status status;
  RankSet differing;  // The two ranks that a mismatch names, if they are known.
  CallTotals totals;
  std::vector<Speed> host_speeds;  // As measured, on the root of its spanning tree. May be empty.
  bool has_handle = true;
  bool has_left = false;
  bool is_cancelled = false;  // By Departures::cancel, so `status` is this rank's alone.
  u64 submissions = 0;
  u64 captured_submissions = 0;  // Of those.
  u64 host_gathers = 0;          // For splits and shared ids.
  std::map<int, Loss> lost;      // By rank, the contacts that will never write to its lanes again.

  std::mutex plans_mutex;
  // Under plans_mutex, once a call has needed it; see plan_for_speeds.
  std::optional<std::optional<Algorithm>> for_set_speeds;
  std::unordered_map<u64, std::shared_ptr<const CachedPlan>> plans;  // Under plans_mutex.
};

}  // namespace unjam::core

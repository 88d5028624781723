#include "runtime/group_builder.hpp"

#include <algorithm>

#include "collectives/hosts/alltoall_lanes.hpp"
#include "runtime/lane_builder.hpp"

namespace unjam::core {
namespace {

// Lazy lanes have only remote peers, whose data waits in the proxy until the lane exists. So making
// one needs nothing from a peer.
class LazyLanes final : public LazyLaneMaker {
 public:
  LazyLanes(Runtime& runtime, GroupState& group, GroupState* uploads)
      : runtime_(runtime), comm_(runtime.comm), group_(group), uploads_(uploads) {}

  HostLane& pair_lane(u32 peer, bool receives, bool tagged) override {
    HostLane* lane = nullptr;
    const BuildLock building(*this,
                             [&] { return lane = group_.find_lane(peer, receives, tagged); });
    if (lane != nullptr) return *lane;
    LaneBuilder builder(runtime_, group_, uploads_);
    lane = &builder.add_pair_lane(peer, receives, tagged);
    prepare(builder);
    const std::lock_guard lock(comm_.mutex);
    group_.lazy_lanes[pair_lane_index(peer, receives, tagged)] = lane;
    builder.commit();
    return *lane;
  }

  void add_alltoall_lanes(HostLane& lane) override {
    const BuildLock building(*this, [&] { return !lane.alltoall_lanes.empty(); });
    if (!building.is_taken) return;
    LaneBuilder builder(runtime_, group_, uploads_);
    std::vector<HostLane*> alltoall_lanes;
    for (u32 number = 0; number < alltoall_lane_count(group_.size(), lane.shape.channels);
         ++number) {
      alltoall_lanes.push_back(&builder.add_alltoall_lane(lane, number));
    }
    prepare(builder, alltoall_lanes);
    const std::lock_guard lock(comm_.mutex);
    lane.alltoall_lanes = std::move(alltoall_lanes);
    builder.commit();
  }

 private:
  // Lets one thread at a time make lanes, unless `is_done` says that they exist by then. Its owner
  // waits for the daemon, so it is a flag: a simulated thread must not sleep with a mutex.
  struct BuildLock {
    template <class IsDone>
    BuildLock(LazyLanes& lanes, IsDone is_done) : owner(lanes) {
      for (std::unique_lock lock(owner.comm_.mutex); !is_done(); lock.lock()) {
        owner.group_.status.check();
        is_taken = !std::exchange(owner.is_busy_, true);
        if (is_taken) return;
        lock.unlock();
        sleep_for(std::chrono::microseconds(100));
      }
    }
    BuildLock(const BuildLock&) = delete;
    BuildLock& operator=(const BuildLock&) = delete;
    ~BuildLock() {
      if (!is_taken) return;
      const std::lock_guard lock(owner.comm_.mutex);
      owner.is_busy_ = false;
    }

    LazyLanes& owner;
    bool is_taken = false;
  };

  void prepare(LaneBuilder& builder, std::span<HostLane* const> with_staging = {}) {
    {
      const std::lock_guard lock(comm_.mutex);
      runtime_.submissions.refusal().check();
      runtime_.groups.check_room_for(std::max<u64>(with_staging.size(), 1));
    }
    builder.allocate();
    builder.describe({});
    try {
      builder.open_remote(true);
      for (HostLane* lane : with_staging) builder.add_staging(*lane);
    } catch (const Error& error) {
      // What peers have sent so far is lost with the lanes.
      const std::lock_guard lock(comm_.mutex);
      runtime_.failures.fail(group_, error.status(), Tell::kPeers);
      throw;
    }
  }

  Runtime& runtime_;
  CommState& comm_;
  GroupState& group_;
  GroupState* uploads_;
  bool is_busy_ = false;  // Under CommState::mutex.
};

// What a member tells the others. All on one host lay their lanes out alike, so one offset will do.
struct HeapOffsets {
  u64 inboxes;
  u64 staging_end;
};

}  // namespace

void build_group(Runtime& runtime, GroupState& group, GroupState* uploads, Nanoseconds timeout) {
  CommState& comm = runtime.comm;
  LaneBuilder builder(runtime, group, uploads);
  std::vector<HostLane*> lanes{&builder.add_collective_lane(false),
                               &builder.add_collective_lane(true)};
  for (const u32 peer : group.peer_map.members().first(group.initial_peers())) {
    for (const bool receives : {false, true}) {
      for (const bool tagged : {false, true}) {
        lanes.push_back(&builder.add_pair_lane(peer, receives, tagged));
      }
    }
  }
  builder.allocate();
  builder.open_remote(false);
  HeapOffsets own{comm.heaps.offset_of(group.where, lanes.front()->inbox), 1};
  if (group.is_sparse) {
    group.lazy_maker = std::make_unique<LazyLanes>(runtime, group, uploads);
    builder.await_links();
    for (HostLane* lane : std::span(lanes).first(2)) {
      builder.add_staging(*lane);
      own.staging_end = std::max(own.staging_end, runtime.staging.end_of_local(group, *lane));
    }
  }
  {
    const std::lock_guard lock(comm.mutex);  // The service thread may be failing the group.
    group.initial_lanes = std::move(lanes);
    builder.commit();
  }

  // Peers may write to an inbox as soon as they know where it is.
  const std::vector<HeapOffsets> all =
      runtime.setups.gather({SetupKind::kMakeGroup, &group, group.key, timeout}, own);
  std::unordered_map<u32, Peer> local;
  for (const u32 member : group.layout.local_members(group.self)) {
    const auto [inboxes, staging_end] = all[member];
    const int peer = group.ranks[member];
    local[member].inbox =
        comm.heaps.base_of(peer, group.where, inboxes + builder.inbox_bytes()) + inboxes;
    local[member].heap = comm.heaps.base_of(peer, group.staging_where, staging_end);
  }
  builder.describe([&](const HostLane& lane, u32 member) {
    Peer peer = local.at(member);
    peer.inbox +=
        builder.inbox_at(lane.peer < 0 ? collective_lane_index(lane.shape.tagged)
                                       : pair_lane_index(group.peer_map.index_of(group.self),
                                                         !lane.takes_data(), lane.shape.tagged));
    return peer;
  });
  if (!group.is_sparse) builder.await_links();
}

}  // namespace unjam::core

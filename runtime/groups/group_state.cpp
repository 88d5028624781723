#include "runtime/groups/group_state.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "collectives/planner/plan_selector.hpp"
#include "runtime/base/comm_state.hpp"

namespace unjam::core {
namespace {

Layout layout_of(std::span<const int> ranks, const CommState& comm) {
  std::vector<Layout::Location> locations;
  locations.reserve(ranks.size());
  bool is_reordered = false;
  for (const int member : ranks) {
    const PeerInfo& peer_info = comm.peers[member];
    is_reordered |= peer_info.order != peer_info.local_rank;
    locations.push_back({peer_info.host, peer_info.order});
  }
  // If the hardware favours no ring order, the group's own order is kept.
  for (Layout::Location& location : locations) location.order *= is_reordered ? 1 : 0;
  return Layout(locations);
}

bool should_be_sparse(const Layout& layout, const Settings& settings) {
  if (goes_sparse(layout, settings.max_dense, settings.algorithm, settings.reproducible))
    return true;
  if (layout.members() <= kMaxRanks) return false;
  fail(Code::kInvalidArgument,
       "a group of more than {} ranks can have at most {} on one host, but this one has {}",
       kMaxRanks, kMaxRanks - kRemoteNeighbours, layout.fullest_host());
}

std::vector<Speed> speeds_set_for(std::span<const int> ranks, const Layout& layout,
                                  const Settings& settings) {
  if (settings.speeds.empty()) return {};
  std::vector<Speed> speeds;
  for (const int member : ranks) {
    const auto found = settings.speeds.find(member);
    speeds.push_back(found != settings.speeds.end() ? found->second : kFullSpeed);
  }
  speeds = normalize_speeds(layout, std::move(speeds));
  return std::ranges::min(speeds) < kFullSpeed ? speeds : std::vector<Speed>{};
}

// Whether these members of one host can all write to each other's device memory.
bool all_reach(std::span<const u32> members, std::span<const int> ranks, const CommState& comm) {
  u64 local_ranks = 0;
  for (const u32 member : members) local_ranks |= bit(comm.peers[ranks[member]].local_rank);
  return std::ranges::all_of(members, [&](u32 member) {
    return (comm.peers[ranks[member]].reach & local_ranks) == local_ranks;
  });
}

// Every member gets the same, since it reads only what the ranks told each other as they joined.
Rates rates_of(const Layout& layout, std::span<const int> ranks, const CommState& comm) {
  PathKind slowest = PathKind::kSameGpu;
  for (u32 host = 0; host < layout.hosts(); ++host) {
    const std::span<const u32> members = layout.on_host(host);
    if (members.size() == 1) continue;
    slowest = std::max(slowest, all_reach(members, ranks, comm)
                                    ? comm.peers[ranks[members[0]]].slowest_peer_path
                                    : PathKind::kSharedMemory);
  }
  const Rates& inside = comm.device->traits().ordinal < 0    ? kCpuRates
                        : slowest == PathKind::kSharedMemory ? kGpuHostRates
                        : slowest == PathKind::kPcie         ? kPcieRates
                                                             : kGpuPeerRates;
  if (layout.hosts() == 1) {
    Rates rates = inside;
    if (rates.direct != DirectUse::kPreferred) return rates;
    rates.workers = comm.peers[ranks.front()].max_blocks;
    for (const int rank : ranks)
      rates.workers = std::min<u32>(rates.workers, comm.peers[rank].max_blocks);
    return rates;
  }
  std::vector<NicInfo> nics(ranks.size());
  std::ranges::transform(ranks, nics.begin(), [&](int rank) { return comm.peers[rank].nics; });
  return rates_between_hosts(layout, nics, inside);
}

}  // namespace

GroupState::GroupState(u64 group_key, std::vector<int> members, const CommState& comm)
    : key(group_key),
      ranks(std::move(members)),
      self(static_cast<int>(member_of(comm.rank))),
      rank_set(ranks),
      layout(layout_of(ranks, comm)),
      is_sparse(should_be_sparse(layout, comm.settings)),
      peer_map(is_sparse ? PeerMap::sparse(layout, self) : PeerMap::dense(size())),
      set_speeds(speeds_set_for(ranks, layout, comm.settings)),
      notice(std::make_shared<FailureNotice>(comm.settings.on_failure >= OnFailure::kLog)) {
  for (const u32 member : peer_map.members()) contacts.insert(ranks[member]);

  staging_where =
      all_reach(layout.local_members(self), ranks, comm) ? Where::kDevice : Where::kHost;
  where = layout.hosts() > 1 ? Where::kHost : staging_where;  // The proxy writes to inboxes.
  rates = rates_of(layout, ranks, comm);
}

u32 GroupState::member_of(int rank) const {
  return static_cast<u32>(std::ranges::find(ranks, rank) - ranks.begin());
}

HostLane* GroupState::initial_lane(u32 peer, bool receives, bool tagged) const {
  if (!is_sparse) return initial_lanes[pair_lane_index(peer, receives, tagged)];
  if (layout.host_of(peer) != layout.host_of(self)) return nullptr;
  return initial_lanes[pair_lane_index(peer_map.index_of(peer), receives, tagged)];
}

HostLane* GroupState::find_lane(u32 peer, bool receives, bool tagged) const {
  if (HostLane* const lane = initial_lane(peer, receives, tagged)) return lane;
  const auto found = lazy_lanes.find(pair_lane_index(peer, receives, tagged));
  return found != lazy_lanes.end() ? found->second : nullptr;
}

}  // namespace unjam::core

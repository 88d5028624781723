#include "host_api/groups.hpp"

#include <algorithm>
#include <cstring>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "host_api/monitor/story.hpp"
#include "host_api/wording.hpp"

namespace unjam::core {
namespace {

using SharedLanes = std::array<u32, 6>;
using CallCounts = std::array<u64, 6>;

// The lanes that a rank shares with a member. With `mirrored` they line up with that member's list.
SharedLanes lanes_shared_with(u32 member, bool mirrored) {
  return {collective_lane_index(false),
          collective_lane_index(true),
          pair_lane_index(member, mirrored, false),
          pair_lane_index(member, mirrored, true),
          pair_lane_index(member, !mirrored, false),
          pair_lane_index(member, !mirrored, true)};
}

}  // namespace

GroupState& Groups::add(u64 key, std::vector<int> members) {
  const auto self = std::find(members.begin(), members.end(), rank_.rank) - members.begin();
  auto group = std::make_unique<GroupState>(key, std::move(members), static_cast<int>(self));
  if (!has_room_for(group->size())) {
    core::fail(Code::kOutOfMemory, "rank {}'s groups would have more than {} lanes", rank_.rank,
               kMaxLanes);
  }
  lanes_ += group->lanes.size();
  return *(groups_[key] = std::move(group));
}

void Groups::leave(GroupState& group) {
  // A member that has not yet heard of the failure would blame this rank for leaving.
  if (!group.status.ok()) return tell_of_failure(group);
  for (u32 member = 0; member < group.size(); ++member) {
    const SharedLanes lanes = lanes_shared_with(member, false);
    CallCounts counts{};
    for (u32 i = 0; i < lanes.size(); ++i) {
      const HostLane& lane = group.lanes[lanes[i]];
      counts[i] = lane.in_graphs() ? ~u64{0} : lane.calls;  // A graph may be replayed yet.
    }
    const std::string bytes(reinterpret_cast<const char*>(&counts), sizeof counts);
    rank_.mesh.send(group.ranks[member], {Topic::kLastCalls, Code::kOk, group.key, 0, 0, bytes});
  }
}

RankSet Groups::contacts() const {
  RankSet all;
  for (const auto& [key, group] : groups_) all |= group->contacts;
  for (const Released& released : released_) all |= released.group->contacts;
  return all;
}

void Groups::leave_all() {
  for (const auto& [key, group] : groups_) {
    if (group->has_handle) leave(*group);
  }
}

void Groups::note_leaving(GroupState& group, int peer, const std::string& counts) {
  const auto member = std::find(group.ranks.begin(), group.ranks.end(), peer);
  if (member == group.ranks.end() || counts.size() != sizeof(CallCounts)) return;
  CallCounts made{};
  std::memcpy(&made, counts.data(), sizeof made);
  const SharedLanes lanes = lanes_shared_with(static_cast<u32>(member - group.ranks.begin()), true);
  for (u32 i = 0; i < lanes.size(); ++i) {
    HostLane& lane = group.lanes[lanes[i]];
    if (made[i] == ~u64{0}) group.left_with_graphs.insert(peer);
    if (made[i] < lane.call_limit) lane.call_limit = made[i], lane.limited_by = peer;
    check_call_limit(group, lane);
  }
}

void Groups::check_call_limit(GroupState& group, const HostLane& lane) {
  if (lane.calls <= lane.call_limit) return;
  fail(group,
       {Code::kPeerLost,
        fmt::format("rank {} left {} without making a call that rank {} makes", lane.limited_by,
                    describe_group(group.ranks, group.name), rank_.rank)},
       Tell::kPeers);
}

void Groups::release_if_unused(GroupState& group) {
  if (group.has_handle || group.jobs != 0) return;
  release_peer_memory();
  for (const int rank : group.ranks) rank_.mesh.send(rank, {Topic::kLetGo, Code::kOk, group.key});
  released_by_[group.key].insert(rank_.rank);
  std::erase_if(unoffered_, [&](const auto& entry) { return entry.first == &group; });
  for (const HostLane& lane : group.lanes) wide_lanes_ -= lane.staging ? 1 : 0;
  released_.push_back(
      {std::move(groups_.extract(group.key).mapped()), rank_.daemon.announce_release()});
}

void Groups::free_released() {
  std::erase_if(released_, [&](const Released& released) {
    const GroupState& group = *released.group;
    // A peer may write a last credit after this rank's calls have finished.
    const RankSet holders = group.rank_set - released_by_[group.key] - stopped_;
    if (!holders.empty() || !rank_.daemon.is_quiet(released.epoch)) return false;
    released_by_.erase(group.key);
    rank_.exchange.forget(group.key);
    lanes_ -= group.lanes.size();
    return true;
  });
}

void Groups::fail(GroupState& group, const Status& status, Tell tell) {
  if (!group.status.ok()) return;
  group.status = status;
  for (HostLane& lane : group.lanes) {
    // Published by announce_failure. Pairs with Desk::check_board.
    if (lane.board != nullptr) system_atomic(lane.board->failed).store(1, kRelaxed);
  }
  rank_.daemon.announce_failure();
  rank_.exchange.cancel(group.key, status, tell == Tell::kNobody);
  if (tell == Tell::kPeers) tell_of_failure(group);
  if (status.code() == Code::kMismatch && group.self == 0) report_mismatch(group);
}

// Several members may find it, but all hear of it, so the first speaks for them.
void Groups::report_mismatch(const GroupState& group) const {
  log("in job {}, {}", rank_.job, group.status.message());
  log_raw(mismatch_as_json(group.status.message(), group.ranks, group.name, rank_.job, rank_.rank));
}

void Groups::tell_of_failure(const GroupState& group) {
  const Status& status = group.status;
  for (const int rank : group.ranks) {
    rank_.mesh.send(rank, {Topic::kFailure, status.code(), group.key, 0, 0, status.message()});
  }
}

void Groups::fail_where(const std::function<bool(const GroupState&)>& which, const Status& status,
                        Tell tell) {
  for (const auto& [key, group] : groups_) {
    if (!group->internal && which(*group)) fail(*group, status, tell);
  }
}

void Groups::check_for_mismatches() {
  if (!alarm_.consume()) return;
  for (const auto& [key, group] : groups_) find_mismatch(*group);
}

void Groups::find_mismatch(GroupState& group) {
  for (const HostLane& lane : group.lanes) {
    if (!group.status.ok() || lane.board == nullptr) return;
    // Pairs with the release in Runner::report_mismatch.
    if (system_atomic(lane.board->mismatched).load(kAcquire) == 0) continue;
    const Mismatch& mismatch = lane.board->mismatch;
    const int peer = group.rank_in(lane, mismatch.peer);
    std::string text =
        describe_mismatch(mismatch, rank_.rank, peer, describe_group(group.ranks, group.name));
    if (!mismatch.known) return fail(group, {Code::kMismatch, text}, Tell::kPeers);
    const u32 ordinal = mismatch.mine.ordinal;
    const bool is_uneven = mismatch.mine.collective == Collective::kAllToAllUneven;
    text += describe_call_({lane.key, ordinal, is_uneven, &mismatch.mine});
    fail(group, {Code::kMismatch, text}, Tell::kNobody);
    for (const int rank : group.ranks) {
      rank_.mesh.send(rank, {Topic::kMismatch, Code::kMismatch, group.key, lane.key,
                             pack(is_uneven ? 1 : 0, ordinal), text});
    }
  }
}

void Groups::widen(GroupState& group, HostLane& lane) {
  // Only elects the thread that does it; the mutex below orders the rest.
  if (lane.asked_for_staging.exchange(true, std::memory_order_relaxed)) return;
  Arena::Block staging;
  if ((lane.takes_data() && lane.shape.members > 1) || lane.proxied != nullptr) {
    try {
      staging = rank_.heaps.allocate(
          group.where, lane.shape.staging_bytes() * (lane.proxied != nullptr ? 2 : 1));
      if (lane.proxied != nullptr) lane.proxied->set_staging(staging.get(), group.where);
    } catch (const Error&) {
      return;
    }
  }
  const std::lock_guard lock(rank_.mutex);
  wide_lanes_ += staging ? 1 : 0;
  lane.staging = std::move(staging);
  unoffered_.emplace_back(&group, &lane);
  offer_staging();
}

void Groups::offer_staging() {
  std::erase_if(unoffered_, [&](const auto& entry) {
    const GroupState& group = *entry.first;
    const HostLane& lane = *entry.second;
    u64 offset = 0;  // A member that takes no data only has to agree.
    if (lane.staging) {
      offset = rank_.heaps.offset_of(group.where, lane.staging.get());
      const RankSet writers = lane.peer < 0 ? group.rank_set : RankSet{group.ranks[lane.peer]};
      if (!rank_.heaps.is_mapped_by(group.where, writers - rank_.mesh.far_ranks(),
                                    offset + lane.shape.staging_bytes())) {
        return false;
      }
    }
    // Pairs with the acquire in Interpreter::greet.
    system_atomic(lane.board->offer).store(1 + offset / kHeapGrain, kRelease);
    return true;
  });
}

void Groups::deliver(int peer, const Message& message) {
  if (message.topic == Topic::kLetGo) {
    released_by_[message.key].insert(peer);
    return;
  }
  const auto found = groups_.find(message.key);
  if (found == groups_.end()) return;
  if (message.topic == Topic::kLastCalls) return note_leaving(*found->second, peer, message.text);
  std::string text = message.text;
  if (message.topic == Topic::kMismatch && found->second->status.ok()) {
    text += describe_call_(
        {message.offset, low_half(message.bytes), high_half(message.bytes) != 0, nullptr});
  }
  fail(*found->second, {message.code, text}, Tell::kNobody);
}

}  // namespace unjam::core

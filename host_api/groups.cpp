#include "host_api/groups.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "host_api/wording.hpp"

namespace unjam::core {

GroupState& Groups::add(u64 key, std::vector<int> members) {
  const auto self = std::find(members.begin(), members.end(), rank_.rank) - members.begin();
  auto group = std::make_unique<GroupState>(key, std::move(members), static_cast<int>(self));
  if (lanes_ + group->lanes.size() > kMaxLanes) {
    core::fail(Code::kOutOfMemory, "rank {}'s groups would have more than {} lanes", rank_.rank,
               kMaxLanes);
  }
  lanes_ += group->lanes.size();
  return *(groups_[key] = std::move(group));
}

void Groups::release_if_unused(GroupState& group) {
  if (group.has_handle || group.jobs != 0) return;
  for (const int rank : group.ranks) rank_.mesh.send(rank, {Topic::kLetGo, Code::kOk, group.key});
  released_by_[group.key] |= only(rank_.rank);
  std::erase_if(unoffered_, [&](const auto& entry) { return entry.first == &group; });
  for (const HostLane& lane : group.lanes) wide_lanes_ -= lane.staging ? 1 : 0;
  released_.push_back(
      {std::move(groups_.extract(group.key).mapped()), rank_.daemon.announce_release()});
}

void Groups::free_released() {
  std::erase_if(released_, [&](const Released& released) {
    const GroupState& group = *released.group;
    // A peer may write a last credit after this rank's calls have finished.
    const u64 holders = group.rank_set() & ~(released_by_[group.key] | stopped_);
    if (holders != 0 || !rank_.daemon.is_quiet(released.epoch)) return false;
    released_by_.erase(group.key);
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
  if (tell == Tell::kNobody) return;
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
    fail(group, {Code::kMismatch, describe_mismatch(mismatch, rank_.rank, peer, group.ranks)},
         Tell::kPeers);
  }
}

void Groups::widen(GroupState& group, HostLane& lane) {
  // Only elects the thread that does it; the mutex below orders the rest.
  if (lane.asked_for_staging.exchange(true, std::memory_order_relaxed)) return;
  Arena::Block staging;
  if (lane.takes_data() && lane.shape.members > 1) {
    try {
      staging = rank_.heaps.allocate(group.where, lane.shape.staging_bytes());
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
      const u64 writers = lane.peer < 0 ? group.rank_set() : only(group.ranks[lane.peer]);
      if (!rank_.heaps.is_mapped_by(group.where, writers, offset + lane.shape.staging_bytes())) {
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
    released_by_[message.key] |= only(peer);
  } else if (const auto found = groups_.find(message.key); found != groups_.end()) {
    fail(*found->second, {message.code, message.text}, Tell::kNobody);
  }
}

}  // namespace unjam::core

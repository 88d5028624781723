#include "runtime/lane_builder.hpp"

#include <algorithm>
#include <cstring>

#include "collectives/hosts/alltoall_lanes.hpp"
#include "collectives/planner/group_lane.hpp"

namespace unjam::core {

HostLane& LaneBuilder::add(const LaneShape& shape, u64 key) {
  HostLane& lane = *lanes_.emplace_back(&owned_.emplace_back());
  lane.shape = shape;
  lane.key = lane.wire_key = key;
  return lane;
}

HostLane& LaneBuilder::add_collective_lane(bool tagged) {
  const u32 self = group_.peer_map.index_of(group_.self);
  HostLane& lane = add(group_lane(group_.layout, group_.is_sparse, group_.rates, self, tagged),
                       group_.lane_key(tagged));
  lane.peer_map = group_.peer_map.members();
  return lane;
}

HostLane& LaneBuilder::add_pair_lane(u32 peer, bool receives, bool tagged) {
  HostLane& lane = add(pair_lane(receives, tagged), group_.pair_key(peer, receives, tagged));
  lane.peer = static_cast<int>(peer);
  return lane;
}

HostLane& LaneBuilder::add_alltoall_lane(const HostLane& lane, u32 number) {
  const PeerMap peer_map = alltoall_peer_map(
      group_.layout, group_.self, number, alltoall_lane_count(group_.size(), lane.shape.channels));
  HostLane& alltoall =
      add(alltoall_lane(static_cast<u32>(peer_map.members().size()), group_.size()), lane.key);
  alltoall.wire_key = group_.alltoall_key(number, lane.shape.tagged);
  alltoall.peer_map = alltoall.own_peer_map.emplace(peer_map).members();
  return alltoall;
}

std::vector<std::pair<u32, int>> LaneBuilder::remote_members_of(const HostLane& lane) const {
  std::vector<std::pair<u32, int>> remote;
  for (u32 index = 0; index < lane.shape.members; ++index) {
    const int rank = group_.rank_in(lane, index);
    if (comm_.oob.is_remote(rank)) remote.emplace_back(index, rank);
  }
  return remote;
}

void LaneBuilder::allocate() {
  for (HostLane* lane : lanes_) {
    if (const auto remote = remote_members_of(*lane); !remote.empty()) {
      const u32 self = lane->shape.self;
      lane->first_remote_edge = LaneShape::edge_of(remote.front().first, self);
      lane->shape.remote_edges =
          LaneShape::edge_of(remote.back().first, self) + 1 - lane->first_remote_edge;
    }
    const u64 outbox_bytes = lane->shape.has_remote_members() ? lane->outbox_bytes() : 0;
    inbox_at_.push_back(inbox_at_.back() + round_up(lane->inbox_bytes(), kHeapGrain));
    lane_at_.push_back(lane_at_.back() + round_up(Lane::bytes_for(lane->shape), kHeapGrain));
    outbox_at_.push_back(outbox_at_.back() + round_up(outbox_bytes, kHeapGrain));
  }
  const auto keep = [&](Arena::Allocation block) {
    return memory_.emplace_back(std::move(block)).get();
  };
  std::byte* const inboxes = keep(comm_.heaps.allocate(group_.where, inbox_at_.back()));
  std::byte* const states = keep(comm_.heaps.allocate(Where::kDevice, lane_at_.back()));
  std::byte* const controls = keep(comm_.pinned.allocate(lanes_.size() * sizeof(LaneControl)));
  clear(memory_.front(), inbox_at_.back());
  if (outbox_at_.back() != 0) {
    outboxes_ = keep(comm_.heaps.allocate(Where::kHost, outbox_at_.back()));
    clear(memory_.back(), outbox_at_.back());
  }
  for (u32 i = 0; i < lanes_.size(); ++i) {
    lanes_[i]->device = reinterpret_cast<Lane*>(states + lane_at_[i]);
    lanes_[i]->inbox = inboxes + inbox_at_[i];
    lanes_[i]->control = new (controls + i * sizeof(LaneControl)) LaneControl{};
  }
}

void LaneBuilder::open_remote(bool is_lazy) {
  for (u32 i = 0; i < lanes_.size(); ++i) {
    HostLane& lane = *lanes_[i];
    if (outbox_at_[i + 1] == outbox_at_[i]) continue;
    lane.proxied = comm_.remote_lanes->open({lane.wire_key, lane.shape, lane.inbox,
                                             outboxes_ + outbox_at_[i], lane.takes_data(),
                                             lane.sends_data(), remote_members_of(lane), is_lazy});
  }
}

void LaneBuilder::await_links() const {
  const auto deadline = Clock::now() + std::chrono::seconds(2);
  for (const HostLane* lane : lanes_) {
    if (lane->proxied) lane->proxied->await_links(deadline);
  }
}

void LaneBuilder::add_staging(HostLane& lane) { runtime_.staging.add_at_creation(group_, lane); }

void LaneBuilder::commit() {
  std::ranges::move(memory_, std::back_inserter(group_.memory));
  runtime_.staging.note_new_lanes(owned_);
  for (const int peer : runtime_.groups.add_lanes(group_, owned_)) {
    runtime_.departures.note_new_lanes(group_, peer);
  }
}

void LaneBuilder::describe(const FindPeer& find_local) {
  const Arena::Allocation image = comm_.pinned.allocate(lane_at_.back());
  std::memset(image.get(), 0, lane_at_.back());
  for (u32 i = 0; i < lanes_.size(); ++i) describe_lane(i, image.get() + lane_at_[i], find_local);
  write({{reinterpret_cast<std::byte*>(lanes_.front()->device), image.get(), lane_at_.back()}});
}

void LaneBuilder::describe_lane(u32 index, std::byte* image, const FindPeer& find_local) const {
  HostLane& host = *lanes_[index];
  Lane& lane = *new (image) Lane{};
  lane.shape = host.shape;
  lane.control = host.control;
  lane.key = high_half(host.key);
  describe_tag_tree(host, lane);
  for (u32 i = 0; i < host.shape.members; ++i) {
    const u32 member = group_.member_in(host, i);
    const bool is_vacant = host.is_vacant(i);
    if (is_vacant || comm_.oob.is_remote(group_.ranks[member])) {
      lane.peers()[i] = {is_vacant ? host.inbox : outboxes_ + outbox_at_[index], nullptr, 0, 0,
                         true};
      continue;
    }
    if (find_local) lane.peers()[i] = find_local(host, member);
    if (i == host.shape.self) lane.peers()[i].inbox = host.inbox;
  }
  if (host.shape.members <= kMaxFastMembers)
    host.peers.assign(lane.peers(), lane.peers() + host.shape.members);
}

void LaneBuilder::describe_tag_tree(const HostLane& host, Lane& lane) const {
  if (!host.shape.tagged) return;
  if (group_.is_sparse && host.peer < 0) {
    lane.tag_parent = group_.peer_map.index_of(group_.layout.parent_of(group_.self));
    lane.tag_children = group_.peer_map.mask_of(group_.layout.children_of(group_.self));
  } else if (host.shape.self == 0) {
    lane.tag_children = clear_lowest_bit(low_bits(host.shape.members));
  }
}

// Memory that is still zero is left alone: most lanes are never used, and then take no pages.
void LaneBuilder::clear(const Arena::Allocation& block, u64 bytes) {
  if (comm_.device->memory().segments_start_zeroed()) bytes = Arena::reused_bytes(block);
  if (bytes == 0) return;
  constexpr u64 kPiece = 256 * kKiB;
  const Arena::Allocation zeros = comm_.pinned.allocate(kPiece);
  std::memset(zeros.get(), 0, kPiece);
  std::vector<Copy> copies;
  for (u64 at = 0; at < bytes; at += kPiece) {
    copies.push_back({block.get() + at, zeros.get(), std::min(kPiece, bytes - at)});
  }
  write(copies);
}

void LaneBuilder::write(const std::vector<Copy>& copies) {
  std::vector<Request> requests;
  for (const Copy& copy : copies) {
    if (uploads_ == nullptr) {
      comm_.device->initialize(copy.to, copy.from, copy.bytes);
      continue;
    }
    const Call call = broadcast(copy.from, copy.to, copy.bytes, DataType::kUint8, 0);
    requests.push_back(make_request(comm_, *uploads_, call.with_priority(100)));
    requests.back().timeout = Nanoseconds::max();  // It depends on no peer.
  }
  if (requests.empty()) return;
  runtime_.waiter.wait(*runtime_.submitter.start(requests, std::nullopt)).check();
}

}  // namespace unjam::core

#include "host_api/group_builder.hpp"

#include <algorithm>
#include <cstring>

#include "host_api/wording.hpp"

namespace unjam::core {
namespace {

class GroupBuilder {
 public:
  GroupBuilder(Runtime& runtime, GroupState& group, GroupState* uploads)
      : runtime_(runtime), rank_(runtime.rank), group_(group), uploads_(uploads) {}

  void build() {
    choose_links();
    shape_lanes();
    group_.shared_memory = rank_.heaps.allocate(group_.where, inbox_at_.back());
    group_.private_memory = rank_.heaps.allocate(Where::kDevice, lane_at_.back());
    attach_lanes();
    // Peers may write to an inbox as soon as they know where it is.
    clear(group_.shared_memory, inbox_at_.back());
    attach_outboxes();
    find_members();

    const Arena::Block image = rank_.pinned.allocate(lane_at_.back());
    std::memset(image.get(), 0, lane_at_.back());
    for (u32 i = 0; i < group_.lanes.size(); ++i) describe_lane(i, image.get() + lane_at_[i]);
    write({{group_.private_memory.get(), image.get(), lane_at_.back()}});
  }

 private:
  struct Copy {
    std::byte* to;
    const std::byte* from;
    u64 bytes;
  };

  void choose_links() {
    const bool spans_hosts = !(group_.rank_set & rank_.mesh.far_ranks()).empty();
    u64 places = 0;
    for (const int rank : group_.ranks) places |= only(rank_.seats[rank].place);
    const bool all_reach = !spans_hosts && std::ranges::all_of(group_.ranks, [&](int rank) {
      return (rank_.seats[rank].reach & places) == places;
    });
    group_.where = all_reach ? Where::kDevice : Where::kHost;
    const bool on_cpu = rank_.device->traits().ordinal < 0;
    group_.rates = spans_hosts ? kNetworkRates
                   : on_cpu    ? kCpuRates
                   : all_reach ? kGpuPeerRates
                               : kGpuHostRates;
  }

  // Every member lays its lanes out alike, so one offset tells where all of them are.
  void shape_lanes() {
    for (const bool tagged : {false, true}) {
      group_.lanes[collective_lane_index(tagged)].shape =
          collective_lane(group_.size(), group_.self, tagged);
      for (u32 peer = 0; peer < group_.size(); ++peer) {
        for (const bool receives : {false, true}) {
          HostLane& lane = group_.lanes[pair_lane_index(peer, receives, tagged)];
          lane.shape = pair_lane(receives, tagged);
          lane.peer = static_cast<int>(peer);
        }
      }
    }
    for (const HostLane& lane : group_.lanes) {
      inbox_at_.push_back(inbox_at_.back() + round_up(lane.inbox_bytes(), kHeapGrain));
      lane_at_.push_back(lane_at_.back() + round_up(Lane::bytes_for(lane.shape), kHeapGrain));
    }
  }

  void attach_lanes() {
    Arena::Block boards = rank_.pinned.allocate(group_.lanes.size() * sizeof(LaneBoard));
    const std::lock_guard lock(rank_.mutex);  // The monitor may be failing the group.
    group_.boards = std::move(boards);
    for (u32 i = 0; i < group_.lanes.size(); ++i) {
      HostLane& lane = group_.lanes[i];
      lane.device = reinterpret_cast<Lane*>(group_.private_memory.get() + lane_at_[i]);
      lane.key = key_of(lane);
      lane.inbox = group_.shared_memory.get() + inbox_at_[i];
      lane.board = new (group_.boards.get() + i * sizeof(LaneBoard)) LaneBoard{};
    }
  }

  bool is_far(u32 member) const { return rank_.mesh.is_far(group_.ranks[member]); }

  std::vector<std::pair<u32, int>> far_members_of(const HostLane& lane) const {
    std::vector<std::pair<u32, int>> far;
    for (u32 member = 0; member < lane.shape.members; ++member) {
      const int rank = group_.rank_in(lane, member);
      if (rank_.mesh.is_far(rank)) far.emplace_back(member, rank);
    }
    return far;
  }

  void attach_outboxes() {
    for (const HostLane& lane : group_.lanes) {
      const u64 bytes =
          far_members_of(lane).empty() ? 0 : round_up(lane.outbox_bytes(), kHeapGrain);
      outbox_at_.push_back(outbox_at_.back() + bytes);
    }
    if (outbox_at_.back() == 0) return;
    group_.outboxes = rank_.heaps.allocate(Where::kHost, outbox_at_.back());
    clear(group_.outboxes, outbox_at_.back());
    for (u32 i = 0; i < group_.lanes.size(); ++i) {
      HostLane& lane = group_.lanes[i];
      if (outbox_at_[i + 1] == outbox_at_[i]) continue;
      group_.proxied.push_back(
          rank_.mesh.carry({lane.key, lane.shape, lane.inbox, group_.outboxes.get() + outbox_at_[i],
                            lane.takes_data(), lane.sends_data(), far_members_of(lane)}));
      lane.proxied = group_.proxied.back().get();
    }
  }

  u64 key_of(const HostLane& lane) const {
    const u64 key = mix(group_.key, lane.shape.tagged ? 1 : 0);
    return lane.peer < 0 ? key : mix(mix(key, group_.rank_in(lane, 0)), group_.rank_in(lane, 1));
  }

  void find_members() {
    const u64 own = rank_.heaps.offset_of(group_.where, group_.shared_memory.get());
    const std::vector<u64> offsets = rank_.exchange.gather(
        group_.key, group_.ranks, own, "make " + describe_group(group_.ranks), group_.key);
    for (u32 i = 0; i < group_.size(); ++i) {
      Peer& member = members_.emplace_back();
      if (is_far(i)) continue;
      member.heap =
          rank_.heaps.base_of(group_.ranks[i], group_.where, offsets[i] + inbox_at_.back());
      member.inbox = member.heap + offsets[i];
    }
  }

  // Lane `index` of a member's memory, as this rank's lane `own` writes to it.
  Peer end_of(u32 member, u32 index, u32 own) const {
    if (is_far(member)) {
      return {group_.outboxes.get() + outbox_at_[own],
              members_[group_.self].heap + group_.lanes[own].shape.staging_bytes(), 0, 0, true};
    }
    Peer peer = members_[member];
    peer.inbox += inbox_at_[index];
    return peer;
  }

  void describe_lane(u32 index, std::byte* image) const {
    const HostLane& host = group_.lanes[index];
    Lane& lane = *new (image) Lane{};
    lane.shape = host.shape;
    lane.board = host.board;
    lane.key = high_half(host.key);
    if (host.peer < 0) {
      for (u32 member = 0; member < group_.size(); ++member)
        lane.peers()[member] = end_of(member, index, index);
    } else {
      const bool receives = host.takes_data();
      lane.peers()[host.shape.self] = end_of(group_.self, index, index);
      lane.peers()[1 - host.shape.self] =
          end_of(host.peer, pair_lane_index(group_.self, !receives, host.shape.tagged), index);
    }
  }

  // Memory that is still zero is left alone: most lanes are never used, and then take no pages.
  void clear(const Arena::Block& block, u64 bytes) {
    if (rank_.device->memory().segments_start_zeroed()) bytes = Arena::reused_bytes(block);
    if (bytes == 0) return;
    constexpr u64 kPiece = 256 * kKiB;
    const Arena::Block zeros = rank_.pinned.allocate(kPiece);
    std::memset(zeros.get(), 0, kPiece);
    std::vector<Copy> copies;
    for (u64 at = 0; at < bytes; at += kPiece) {
      copies.push_back({block.get() + at, zeros.get(), least(kPiece, bytes - at)});
    }
    write(copies);
  }

  void write(const std::vector<Copy>& copies) {
    std::vector<Request> requests;
    for (const Copy& copy : copies) {
      if (uploads_ == nullptr) {
        rank_.device->initialize(copy.to, copy.from, copy.bytes);
        continue;
      }
      const Call call = broadcast(copy.from, copy.to, copy.bytes, DataType::kUint8, 0);
      requests.push_back(make_request(rank_, *uploads_, call.with_priority(100)));
      requests.back().timeout = Nanoseconds::max();  // It depends on no peer.
    }
    if (requests.empty()) return;
    runtime_.submitter.wait(*runtime_.submitter.start(requests, std::nullopt)).check();
  }

  Runtime& runtime_;
  Rank& rank_;
  GroupState& group_;
  GroupState* uploads_;
  std::vector<u64> inbox_at_{0};  // By lane, and the total last.
  std::vector<u64> lane_at_{0};
  std::vector<u64> outbox_at_{0};
  std::vector<Peer> members_;  // Their memory for the whole group.
};

}  // namespace

void build_group(Runtime& runtime, GroupState& group, GroupState* uploads) {
  GroupBuilder(runtime, group, uploads).build();
}

}  // namespace unjam::core

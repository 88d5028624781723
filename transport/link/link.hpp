#pragma once

// Moves one channel's messages between the members of a lane. It never blocks.
//
// In one step, a member sends at most one message to each peer and takes at most one from each. The
// link checks that all of them can go ahead, hands out plain pointers, and publishes the result.
//
// LL messages travel as flagged words and pass through scratch memory. Simple messages are read and
// written in their slots, ordered by a release and an acquire.

#include <array>
#include <utility>

#include "base/atomics.hpp"
#include "transport/link/ll_slot.hpp"

namespace unjam::core {

// A peer advertises staging only after this process has mapped it and has finished with that
// memory's previous contents. That ordering passes through another process, where the C++ memory
// model and ThreadSanitizer cannot see it, so these two functions also state it within this
// process. On a GPU, the driver orders mappings.
inline u64 peer_memory_changes = 0;
inline void release_peer_memory() { system_atomic(peer_memory_changes).fetch_add(1, kRelease); }
UNJAM_PORTABLE void acquire_peer_memory() {
#ifndef __CUDA_ARCH__
  static_cast<void>(system_atomic(peer_memory_changes).load(kAcquire));
#endif
}

using HeaderWords = std::array<u32, kHeaderWords>;

// The part of a saved context that belongs to one peer. The counts wrap.
struct EdgeCounts {
  u32 ll_sent;
  u32 ll_taken;
  u32 simple_sent;
  u32 simple_taken;
  std::byte* staging;  // That peer's Simple staging, once all have agreed to use it.
};

// This member's end of one channel of a lane.
struct Endpoint {
  LaneShape shape;
  u32 channel;
  std::byte* inbox;
  Peer* peers;
  EdgeCounts* saved;
};

// What one step exchanges with one peer.
struct Traffic {
  u32 send_bytes;
  u32 take_bytes;
  u64 progress;  // The value of EdgeControl::simple_progress after this step.
};

// A link's state in the block's shared memory. Within a warp role, thread p handles peer p.
struct LinkSpace {
  alignas(16) std::array<u64, kLlScratchBytes / 8> received;
  alignas(16) std::array<u64, kLlScratchBytes / 8> outgoing;
  std::array<EdgeControl*, kMaxRanks> control_out;
  std::array<u8, kMaxRanks> sender;  // See Peer::from.
  std::array<EdgeCounts, kMaxRanks> counts;
  std::array<u64, kMaxRanks> ll_progress;  // As last read; a stale value only hides room.
  // Double-buffered by *side*, because the next step is prepared while the current one runs.
  std::array<std::array<Traffic, kMaxRanks>, 2> traffic;
  std::array<const std::byte*, kMaxRanks> source;  // Valid once poll() has passed.
  std::array<std::byte*, kMaxRanks> target;
  std::array<u64*, kMaxRanks> slots_in;  // The first LL slot of each edge.
  std::array<u64*, kMaxRanks> slots_out;
};

// These take a peer's EdgeControl::ll_progress.
UNJAM_PORTABLE bool has_header_room(u64 progress, u32 channel_seq) {
  // Signed, because a peer that only sends can be several work items ahead.
  return static_cast<std::int32_t>(channel_seq - high_half(progress)) < std::int32_t{kSlots};
}
UNJAM_PORTABLE bool has_ll_room(u64 progress, u32 message) {
  return message - low_half(progress) < kSlots;
}

// Reads the header that a member wrote for `channel_seq`. Returns the word to wait for if the
// header has not arrived.
UNJAM_PORTABLE Watch read_header(EdgeControl& control, u32 channel_seq, HeaderWords& header) {
  auto& words = control.header[channel_seq % kSlots];
  std::array<u64, kHeaderWords> seen{};
  // Pair with the stores in Link::write_header. A staging advert hands over memory that its owner
  // has used before. On a GPU those uses ended with system fences, so no fence is needed here.
  UNJAM_UNROLL
  for (u32 i = 0; i < kHeaderWords; i += 2) {
    const WordPair pair = load_pair(&words[i], kFencedAcquire);
    seen[i] = pair[0], seen[i + 1] = pair[1];
  }
  Watch watch;
  UNJAM_UNROLL
  for (u32 i = 0; i < kHeaderWords; ++i) {
    header[i] = low_half(seen[i]);
    if (!belongs_to(seen[i], channel_seq)) watch = {&words[i], seen[i]};
  }
  return watch;
}

// A block's view of one channel's edges. For each step, the caller fills in traffic_with(), calls
// poll() until it passes, moves the data between the sources and targets, and commits the step.
template <class Block>
class Link {
 public:
  UNJAM_PORTABLE Link(Block& block, LinkSpace& space, const Endpoint& end)
      : block_(block), space_(space), end_(end), shape_(end.shape) {}

  // Loads the channel's saved counts. The caller syncs the block before the first step.
  UNJAM_PORTABLE void open() {
    for (u32 p = block_.thread_index(); p < shape_.members; p = next_index<Block>(p)) {
      // Pairs with the store in publish_ll_progress.
      const u64 progress = system_atomic(control_from(p).ll_progress).load(kRelaxed);
      std::byte* const inbox = end_.peers[p].inbox;
      const u32 from = end_.peers[p].from(shape_.self, p);
      space_.control_out[p] = &shape_.control(inbox, end_.channel, from);
      space_.sender[p] = static_cast<u8>(from);
      space_.counts[p] = end_.saved[p];
      space_.ll_progress[p] = progress;
      if (p == shape_.self) continue;
      space_.slots_in[p] = shape_.ll_slots(end_.inbox, end_.channel, p, shape_.self);
      space_.slots_out[p] = shape_.ll_slots(inbox, end_.channel, from, other_end(p, from));
    }
  }

  // Forgets the steps that have been set up. The caller syncs the block before it sets up another.
  UNJAM_PORTABLE void clear() {
    side_ = 0;
    for (u32 p = block_.thread_index(); p < shape_.members; p = next_index<Block>(p)) {
      for (auto& traffic : space_.traffic) traffic[p] = {};
    }
  }

  UNJAM_PORTABLE void save() const {
    for (u32 p = block_.thread_index(); p < shape_.members; p = next_index<Block>(p))
      end_.saved[p] = space_.counts[p];
  }

  // The side of the step that is polled for and committed next.
  UNJAM_PORTABLE u32 side() const { return side_; }
  UNJAM_PORTABLE void skip_sides(u32 steps) { side_ ^= steps & 1; }
  UNJAM_PORTABLE Traffic& traffic_with(u32 peer, u32 side) const {
    return space_.traffic[side][peer];
  }

  UNJAM_PORTABLE bool is_local(u32 peer) const { return space_.sender[peer] == shape_.self; }

  UNJAM_PORTABLE EdgeControl& control_from(u32 peer) const {
    return shape_.control(end_.inbox, end_.channel, peer);
  }

  UNJAM_PORTABLE EdgeControl& control_to(u32 peer) const { return *space_.control_out[peer]; }

  // Waits until `peer` has finished with the header that the one for `channel_seq` will overwrite.
  UNJAM_PORTABLE Watch poll_header_room(u32 peer, u32 channel_seq) {
    if (peer == shape_.self) return {};
    return poll_ll_progress(peer, [&](u64 seen) { return has_header_room(seen, channel_seq); });
  }

  UNJAM_PORTABLE void write_header(u32 peer, u32 channel_seq, const HeaderWords& header) {
    auto& words = control_to(peer).header[channel_seq % kSlots];
    // Pair with the loads in read_header.
    UNJAM_UNROLL
    for (u32 i = 0; i < kHeaderWords; i += 2) {
      store_pair(&words[i], {flagged(channel_seq, header[i]), flagged(channel_seq, header[i + 1])},
                 kFencedRelease);
    }
  }

  // Returns what this thread still waits for. The step can go ahead if no thread waits. Polling
  // changes nothing that a saved context or a peer could see. A GPU block polls a Simple edge up to
  // `tries` times, because returning to the caller's loop between polls is slow.
  UNJAM_PORTABLE Watch poll(bool simple, u32 tries = 4) {
    Watch watch;
    for (u32 p = block_.thread_index(); p < shape_.members && !watch; p = next_index<Block>(p)) {
      watch = simple ? poll_simple(p, Block::kSize == 1 ? 1 : tries) : poll_ll(p);
    }
    if (!simple && !watch) watch = receive_ll();
    return watch;
  }

  // These two publish the step. The block has synced since it last touched a source or a target.
  UNJAM_PORTABLE void commit_ll(u32 channel_seq) {
    send_ll();
    block_.sync();
    for (u32 p = block_.thread_index(); p < shape_.members; p = next_index<Block>(p)) {
      const Traffic done = std::exchange(traffic_with(p), {});
      count_ll(p, done.send_bytes != 0 ? 1 : 0, done.take_bytes != 0 ? 1 : 0);
      if (done.take_bytes != 0) publish_ll_progress(p, channel_seq);
    }
    side_ ^= 1;
    block_.sync();
  }

  // The post warps may still be in their fence when the other warps start the next step.
  UNJAM_PORTABLE void commit_simple() {
    for (u32 p = index_in_role(block_, WarpRole::kPost); p < shape_.members;
         p = next_index<Block>(p)) {
      publish_simple_progress(p);
    }
    for (u32 p = block_.thread_index(); p < shape_.members; p = next_index<Block>(p)) {
      space_.counts[p].simple_sent = high_half(traffic_with(p).progress);
      space_.counts[p].simple_taken = low_half(traffic_with(p).progress);
    }
    side_ ^= 1;
  }

  // Asks the proxy to confirm delivery. Call it once the work item has written all its data and the
  // block has synced.
  UNJAM_PORTABLE void request_delivery(u32 channel_seq) const {
    for (u32 p = block_.thread_index(); p < shape_.members; p = next_index<Block>(p)) {
      if (!has_proxy(p)) continue;
      u64& word = shape_.control(end_.peers[p].inbox, end_.channel, shape_.self).delivery();
      // Publishes the work item's words in the outbox. Pairs with ProxyLaneState::collect.
      system_atomic(word).store(delivery_of(channel_seq), kRelease);
    }
  }

  // After request_delivery(), waits until all remote peers have acknowledged the work item's data.
  UNJAM_PORTABLE Watch poll_delivery(u32 channel_seq) const {
    for (u32 p = block_.thread_index(); p < shape_.members; p = next_index<Block>(p)) {
      if (!has_proxy(p)) continue;
      u64& word = control_from(p).delivery();
      // Relaxed, because it guards no data. Pairs with ProxyLaneState::confirm_delivery and
      // ProxyLaneState::note_ended.
      const u64 seen = system_atomic(word).load(kRelaxed);
      if (seen != delivery_of(channel_seq) && seen != kNothingOwed) return {&word, seen};
    }
    return {};
  }

  // Tells every peer how many work items this member has finished, and how many LL messages it has
  // taken.
  UNJAM_PORTABLE void report_progress(u32 finished_work_items) {
    for (u32 p = block_.thread_index(); p < shape_.members; p = next_index<Block>(p)) {
      if (p != shape_.self) publish_ll_progress(p, finished_work_items);
    }
  }

 private:
  UNJAM_PORTABLE void count_ll(u32 peer, u32 sent, u32 taken) {
    space_.counts[peer].ll_sent += sent;
    space_.counts[peer].ll_taken += taken;
  }

  UNJAM_PORTABLE Watch poll_ll_room(u32 peer) {
    const u32 message = space_.counts[peer].ll_sent;
    return poll_ll_progress(peer, [&](u64 seen) { return has_ll_room(seen, message); });
  }

  // The slots of the next messages.
  UNJAM_PORTABLE LlSlot slot_from(u32 peer) const {
    return LlSlot::of(space_.slots_in[peer], shape_.ll_slot_bytes, space_.counts[peer].ll_taken);
  }
  UNJAM_PORTABLE LlSlot slot_to(u32 peer) const {
    return LlSlot::of(space_.slots_out[peer], shape_.ll_slot_bytes, space_.counts[peer].ll_sent);
  }

  UNJAM_PORTABLE Traffic& traffic_with(u32 peer) const { return traffic_with(peer, side_); }
  // Whether the peer is a remote member, and not an unused entry of the lane.
  UNJAM_PORTABLE bool has_proxy(u32 peer) const {
    return !is_local(peer) && &control_to(peer) != &control_from(peer);
  }
  UNJAM_PORTABLE u32 other_end(u32 peer, u32 end) const { return peer + shape_.self - end; }

  UNJAM_PORTABLE void publish_ll_progress(u32 peer, u32 finished_work_items) {
    // Pairs with poll_ll_progress. It needs no release: it frees only flagged words, and the
    // block's last vote already depended on their values.
    system_atomic(control_to(peer).ll_progress)
        .store(pack(finished_work_items, space_.counts[peer].ll_taken), kRelaxed);
  }

  UNJAM_PORTABLE void publish_simple_progress(u32 peer) {
    Traffic& done = traffic_with(peer);
    const u32 send_bytes = std::exchange(done.send_bytes, 0);
    const u32 take_bytes = std::exchange(done.take_bytes, 0);
    EdgeControl& control = control_to(peer);
    // Both stores pair with poll_simple. Freeing a slot needs no fence on the GPU, where the
    // barrier has already waited for the reads.
    auto progress = system_atomic(control.simple_progress);
    if (send_bytes == 0) {
      if (take_bytes != 0) progress.store(done.progress, kFencedRelease);
      return;
    }
    if (!is_local(peer)) {
      // Published by the release below. Read by ProxyLaneState::collect_simple.
      system_atomic(control.slot_bytes[(high_half(done.progress) - 1) % kSlots])
          .store(send_bytes, kRelaxed);
    }
    progress.store(done.progress, kRelease);
  }

  template <class Enough>
  UNJAM_PORTABLE Watch poll_ll_progress(u32 peer, Enough enough) {
    u64& seen = space_.ll_progress[peer];
    if (enough(seen)) return {};
    u64& word = control_from(peer).ll_progress;
    seen = system_atomic(word).load(kRelaxed);  // Pairs with publish_ll_progress.
    return enough(seen) ? Watch{} : Watch{&word, seen};
  }

  UNJAM_PORTABLE Watch poll_ll(u32 peer) {
    space_.source[peer] = reinterpret_cast<std::byte*>(&space_.received[scratch_at(peer, 0)]);
    space_.target[peer] = reinterpret_cast<std::byte*>(&space_.outgoing[scratch_at(peer, 0)]);
    return traffic_with(peer).send_bytes != 0 ? poll_ll_room(peer) : Watch{};
  }

  UNJAM_PORTABLE Watch poll_simple(u32 peer, u32 tries) {
    Traffic& next = traffic_with(peer);
    const bool sends = next.send_bytes != 0;
    const bool takes = next.take_bytes != 0;
    const EdgeCounts counts = space_.counts[peer];
    next.progress =
        pack(counts.simple_sent + (sends ? 1 : 0), counts.simple_taken + (takes ? 1 : 0));
    if (!sends && !takes) return {};
    // Compute the addresses first, to overlap that work with the peer's fence.
    const u32 self = shape_.self;
    const u32 from = space_.sender[peer];
    std::byte* const incoming =
        from == self ? space_.counts[self].staging : counts.staging - shape_.remote_staging_bytes();
    space_.source[peer] =
        shape_.simple_slot(incoming, end_.channel, peer, self, counts.simple_taken);
    space_.target[peer] = shape_.simple_slot(counts.staging, end_.channel, from,
                                             other_end(peer, from), counts.simple_sent);
    u64& word = control_from(peer).simple_progress;
    UNJAM_NO_UNROLL
    for (u32 polls = 1;; ++polls) {
      const u64 seen = system_atomic(word).load(kAcquire);  // Pairs with publish_simple_progress.
      const bool is_full = sends && counts.simple_sent - low_half(seen) >= kSlots;
      if (!is_full && !(takes && counts.simple_taken == high_half(seen))) break;
      if (polls == tries) return {&word, seen};
    }
    return {};
  }

  // Spreads the LL slots of all peers over the block's threads, eight bytes of payload at a time.
  // `visit` returns false once it is past the end of that peer's message.
  template <class Visit>
  UNJAM_PORTABLE void for_ll_payload(Visit visit) const {
    const u32 shift = ctz(shape_.ll_slot_bytes);
    const u32 mask = shape_.ll_slot_bytes - 1;
    const u32 end = u32{shape_.members} << shift;
    UNJAM_NO_UNROLL
    for (u32 at = 8 * block_.thread_index(); at < end; at += 8 * Block::kSize) {
      if (!visit(at >> shift, at & mask) && Block::kSize == 1) at |= mask & ~7U;
    }
  }

  UNJAM_PORTABLE u32 scratch_at(u32 peer, u32 offset) const {
    return (peer * shape_.ll_slot_bytes + offset) / 8;
  }

  UNJAM_PORTABLE Watch receive_ll() {
    Watch watch;
    for_ll_payload([&](u32 peer, u32 offset) {
      if (watch || offset >= traffic_with(peer).take_bytes) return false;
      const LlSlot slot = slot_from(peer);
      const WordPair pair = slot.load(offset);
      space_.received[scratch_at(peer, offset)] = LlSlot::payload_of(pair);
      watch = slot.watch_for(pair, offset);
      return true;
    });
    return watch;
  }

  UNJAM_PORTABLE void send_ll() {
    for_ll_payload([&](u32 peer, u32 offset) {
      const u32 bytes = traffic_with(peer).send_bytes;
      const u64 word = offset < bytes ? space_.outgoing[scratch_at(peer, offset)] : 0;
      if (bytes == 0) return false;
      const LlSlot slot = slot_to(peer);
      if (offset >= bytes && !fills_whole_slot(slot.message)) return false;
      slot.store(offset, word);
      return true;
    });
  }

  Block& block_;
  LinkSpace& space_;
  const Endpoint& end_;
  const LaneShape& shape_;
  u8 side_ = 0;
};

}  // namespace unjam::core

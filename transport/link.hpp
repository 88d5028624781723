#pragma once

// Moves one strand's messages between members, or says "not now".
//
// In a step a member sends at most one message to each peer and takes at most one from each. The
// link checks that all of them can go ahead, hands out plain pointers, and publishes the result.
// Narrow messages travel as flagged words and pass through scratch memory; wide ones are read and
// written in place, behind a release and an acquire.

#include <array>

#include "base/atomics.hpp"
#include "transport/lane_layout.hpp"

namespace unjam::core {

using HeaderWords = std::array<u32, kHeaderWords>;

// The part of a saved context that belongs to one peer. The counts wrap.
struct EdgeCounts {
  u32 narrow_sent;
  u32 narrow_taken;
  u32 wide_sent;
  u32 wide_taken;
  std::byte* staging;  // That peer's wide staging, once all have agreed to use it.
};

// The strand that a link serves, and where its lane keeps things.
struct Endpoint {
  LaneShape shape;
  u32 strand;
  std::byte* inbox;
  const Peer* peers;
  EdgeCounts* saved;
};

// The team's working copy. Thread p looks after peer p.
struct LinkSpace {
  alignas(16) std::array<std::byte, kNarrowScratchBytes> landed;
  alignas(16) std::array<std::byte, kNarrowScratchBytes> outgoing;
  std::array<std::byte*, kMaxRanks> inbox;
  std::array<EdgeCounts, kMaxRanks> counts;
  std::array<u64, kMaxRanks> narrow_progress;  // As last read; a stale value only hides room.
  std::array<u32, kMaxRanks> send_bytes;       // Of this step.
  std::array<u32, kMaxRanks> take_bytes;
  std::array<const std::byte*, kMaxRanks> source;  // Valid once poll() has passed.
  std::array<std::byte*, kMaxRanks> target;
};

// Reads the header that a member wrote for `turn`, if it is there.
UNJAM_PORTABLE Watch read_header(EdgeControl& control, u32 turn, HeaderWords& header) {
  auto& words = control.header[turn % kSlots];
  std::array<u64, kHeaderWords> seen{};
  // Pair with the stores in Link::write_header.
  UNJAM_UNROLL
  for (u32 i = 0; i < kHeaderWords; ++i) seen[i] = system_atomic(words[i]).load(kRelaxed);
  Watch watch;
  UNJAM_UNROLL
  for (u32 i = 0; i < kHeaderWords; ++i) {
    header[i] = low_half(seen[i]);
    if (!belongs_to(seen[i], turn)) watch = {&words[i], seen[i]};
  }
  return watch;
}

template <class Team>
class Link {
 public:
  UNJAM_PORTABLE Link(Team& team, LinkSpace& space, const Endpoint& end)
      : team_(team), space_(space), end_(end), shape_(end.shape) {}

  // Loads the strand's saved counts. The caller syncs the team before the first step.
  UNJAM_PORTABLE void open() {
    for (u32 p = team_.rank(); p < shape_.members; p += Team::kSize) {
      // Pairs with the store in publish_narrow_progress.
      const u64 progress = system_atomic(control_from(p).narrow_progress).load(kRelaxed);
      space_.inbox[p] = end_.peers[p].inbox;
      space_.counts[p] = end_.saved[p];
      space_.narrow_progress[p] = progress;
      space_.send_bytes[p] = space_.take_bytes[p] = 0;
    }
  }

  UNJAM_PORTABLE void save() const {
    for (u32 p = team_.rank(); p < shape_.members; p += Team::kSize)
      end_.saved[p] = space_.counts[p];
  }

  UNJAM_PORTABLE EdgeControl& control_from(u32 peer) const {
    return shape_.control(end_.inbox, end_.strand, peer);
  }

  // Whether `peer` is done with the header that the one for `turn` replaces.
  UNJAM_PORTABLE Watch poll_header_room(u32 peer, u32 turn) {
    if (peer == shape_.self) return {};
    // Signed, since a peer that only sends can be turns ahead.
    return poll_narrow_progress(peer, [&](u64 seen) {
      return static_cast<std::int32_t>(turn - high_half(seen)) < std::int32_t{kSlots};
    });
  }

  UNJAM_PORTABLE void write_header(u32 peer, u32 turn, const HeaderWords& header) {
    auto& words = control_to(peer).header[turn % kSlots];
    // Pair with the loads in read_header.
    UNJAM_UNROLL
    for (u32 i = 0; i < kHeaderWords; ++i) {
      system_atomic(words[i]).store(flagged(turn, header[i]), kRelaxed);
    }
  }

  // Returns what this thread still waits for; the step can go ahead if no thread waits. It changes
  // nothing that a saved context or a peer could see.
  UNJAM_PORTABLE Watch poll(bool wide) {
    Watch watch;
    for (u32 p = team_.rank(); p < shape_.members && !watch; p += Team::kSize) {
      watch = wide ? poll_wide(p) : poll_narrow_room(p);
    }
    if (!wide && !watch) watch = land_narrow();
    return watch;
  }

  // Publishes the step. The team has synced since it last touched a source or a target.
  UNJAM_PORTABLE void commit(bool wide, u32 turn) {
    if (!wide) {
      send_narrow();
      team_.sync();
    }
    for (u32 p = team_.rank(); p < shape_.members; p += Team::kSize) {
      EdgeCounts& counts = space_.counts[p];
      const u32 sent = space_.send_bytes[p] != 0 ? 1 : 0;
      const u32 taken = space_.take_bytes[p] != 0 ? 1 : 0;
      space_.send_bytes[p] = space_.take_bytes[p] = 0;
      if (!wide) {
        counts.narrow_sent += sent, counts.narrow_taken += taken;
        if (taken != 0) publish_narrow_progress(p, turn);
      } else if (sent + taken != 0) {
        counts.wide_sent += sent, counts.wide_taken += taken;
        // Publishes the slot just written and frees the one just read. Pairs with poll_wide.
        system_atomic(control_to(p).wide_progress)
            .store(pack(counts.wide_sent, counts.wide_taken), kRelease);
      }
    }
    team_.sync();
  }

  // Tells every peer that this member is done with `turn`.
  UNJAM_PORTABLE void end_turn(u32 turn) {
    for (u32 p = team_.rank(); p < shape_.members; p += Team::kSize) {
      if (p != shape_.self) publish_narrow_progress(p, turn + 1);
    }
  }

 private:
  // A flag in a rarely used word must not come round again, so messages whose number is under
  // kSlots modulo this fill their whole slot.
  static constexpr u32 kRefreshPeriod = 1U << 30;

  UNJAM_PORTABLE EdgeControl& control_to(u32 peer) const {
    return shape_.control(space_.inbox[peer], end_.strand, shape_.self);
  }

  UNJAM_PORTABLE void publish_narrow_progress(u32 peer, u32 finished_turns) {
    // Pairs with poll_narrow_progress. It needs no release: it frees only flagged words, and the
    // team has already voted on their values.
    system_atomic(control_to(peer).narrow_progress)
        .store(pack(finished_turns, space_.counts[peer].narrow_taken), kRelaxed);
  }

  template <class Enough>
  UNJAM_PORTABLE Watch poll_narrow_progress(u32 peer, Enough enough) {
    u64& seen = space_.narrow_progress[peer];
    if (enough(seen)) return {};
    u64& word = control_from(peer).narrow_progress;
    seen = system_atomic(word).load(kRelaxed);  // Pairs with publish_narrow_progress.
    return enough(seen) ? Watch{} : Watch{&word, seen};
  }

  UNJAM_PORTABLE Watch poll_narrow_room(u32 peer) {
    const u64 at = u64{peer} * shape_.narrow_bytes;
    space_.source[peer] = &space_.landed[at];
    space_.target[peer] = &space_.outgoing[at];
    if (space_.send_bytes[peer] == 0) return {};
    const u32 sent = space_.counts[peer].narrow_sent;
    return poll_narrow_progress(peer, [&](u64 seen) { return sent - low_half(seen) < kSlots; });
  }

  UNJAM_PORTABLE Watch poll_wide(u32 peer) {
    const bool sends = space_.send_bytes[peer] != 0;
    const bool takes = space_.take_bytes[peer] != 0;
    if (!sends && !takes) return {};
    const EdgeCounts& counts = space_.counts[peer];
    const u32 self = shape_.self;
    u64& word = control_from(peer).wide_progress;
    const u64 seen = system_atomic(word).load(kAcquire);  // Pairs with the release in commit.
    if (sends && counts.wide_sent - low_half(seen) >= kSlots) return {&word, seen};
    if (takes && counts.wide_taken == high_half(seen)) return {&word, seen};
    space_.source[peer] =
        shape_.wide_slot(space_.counts[self].staging, end_.strand, peer, self, counts.wide_taken);
    space_.target[peer] =
        shape_.wide_slot(counts.staging, end_.strand, self, peer, counts.wide_sent);
    return {};
  }

  // Spreads the narrow slots of all peers over the team, eight bytes of payload at a time. A visit
  // returns false once it is past the end of that peer's message.
  template <class Visit>
  UNJAM_PORTABLE void for_narrow_payload(Visit visit) const {
    const u32 shift = first_of(shape_.narrow_bytes);
    const u32 mask = shape_.narrow_bytes - 1;
    const u32 end = u32{shape_.members} << shift;
    for (u32 at = 8 * team_.rank(); at < end; at += 8 * Team::kSize) {
      if (!visit(at >> shift, at & mask, at) && Team::kSize == 1) at |= mask & ~7U;
    }
  }

  UNJAM_PORTABLE Watch land_narrow() {
    Watch watch;
    for_narrow_payload([&](u32 peer, u32 offset, u32 scratch_at) {
      if (watch || offset >= space_.take_bytes[peer]) return false;
      const u32 message = space_.counts[peer].narrow_taken;
      u64* words =
          shape_.narrow_slot(end_.inbox, end_.strand, peer, shape_.self, message) + offset / 4;
      // Pair with the stores in send_narrow.
      const u64 low = system_atomic(words[0]).load(kRelaxed);
      const u64 high = system_atomic(words[1]).load(kRelaxed);
      if (!belongs_to(low, message)) watch = {&words[0], low};
      if (!belongs_to(high, message)) watch = {&words[1], high};
      const u64 payload = pack(low_half(high), low_half(low));
      memcpy(__builtin_assume_aligned(&space_.landed[scratch_at], 8), &payload, sizeof payload);
      return true;
    });
    return watch;
  }

  UNJAM_PORTABLE void send_narrow() {
    for_narrow_payload([&](u32 peer, u32 offset, u32 scratch_at) {
      const u32 bytes = space_.send_bytes[peer];
      const u32 message = space_.counts[peer].narrow_sent;
      u64 payload = 0;
      if (offset < bytes) {
        memcpy(&payload, __builtin_assume_aligned(&space_.outgoing[scratch_at], 8), sizeof payload);
      } else if (bytes == 0 || message % kRefreshPeriod >= kSlots) {
        return false;
      }
      u64* words = shape_.narrow_slot(space_.inbox[peer], end_.strand, shape_.self, peer, message) +
                   offset / 4;
      // Pair with the loads in land_narrow.
      system_atomic(words[0]).store(flagged(message, low_half(payload)), kRelaxed);
      system_atomic(words[1]).store(flagged(message, high_half(payload)), kRelaxed);
      return true;
    });
  }

  Team& team_;
  LinkSpace& space_;
  const Endpoint& end_;
  const LaneShape& shape_;
};

}  // namespace unjam::core

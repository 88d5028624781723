#pragma once

// Sends and checks a work item's headers for the LL and direct protocols, with a thread for each
// word. They are the headers that the Interpreter sends, so members need not use the same code.

#include "collectives/executor/interpreter.hpp"
#include "collectives/planner/fast_plan.hpp"

namespace unjam::core {

// One thread's bounded waits, which together last for at most a budget.
template <class Block>
class Spin {
 public:
  UNJAM_PORTABLE Spin(Block& block, u64 budget_ns) : block_(block), budget_ns_(budget_ns) {}

  // Repeats `poll` until it returns no Watch, and returns its last result.
  template <class Poll>
  UNJAM_PORTABLE Watch until(Poll poll) {
    UNJAM_NO_UNROLL
    for (;;) {
      const Watch watch = poll();
      if (!watch) return watch;
      const u64 now_ns = block_.now_ns();
      if (since_ns_ == 0) since_ns_ = now_ns;
      if (now_ns - since_ns_ >= budget_ns_) return watch;
      block_.pause(now_ns - since_ns_);
    }
  }

 private:
  Block& block_;
  u64 budget_ns_;
  u64 since_ns_ = 0;
};

// The state of the LL and direct protocols in the block's shared memory, beyond the Interpreter's.
struct FastSpace {
  alignas(8) HeaderWords header;  // Without what depends on the peer.
  Step step;
  std::array<Transfer, kMaxFastMembers> transfers;
};

// What the headers of a work item's peers say, as bits of a vote.
constexpr u32 kHeaderIsLate = 1U << 0;
constexpr u32 kHeaderDiffers = 1U << 1;
constexpr u32 kHeaderDeclines = 1U << 2;   // It does not offer the direct protocol.
constexpr u32 kHeaderLacksRoom = 1U << 3;  // Its uneven all-to-all expects another size.

template <class Block>
class Handshake {
 public:
  UNJAM_PORTABLE Handshake(Block& block, InterpreterSpace& shared, FastSpace& space,
                           const FastPlan& plan, Link<Block>& link)
      : block_(block), shared_(shared), space_(space), plan_(plan), link_(link) {}

  // For one thread, before the block syncs and uses a Handshake.
  UNJAM_PORTABLE static void prepare(FastSpace& space, const Operation& operation, SeqNum seq,
                                     Protocol protocol) {
    space.header = cuda::std::bit_cast<HeaderWords>(Header{signature_of(operation, seq.ordinal),
                                                           operation.scale, seq.history, 0,
                                                           protocol == Protocol::kDirect, 0, 0});
  }

  // The input must be ready, and the caller has fenced whatever else the peers are to see.
  template <bool kIsDirect>
  UNJAM_PORTABLE void send() const {
    for_words([&](u32 peer, u32 index) {
      u32 word = space_.header[index];
      if constexpr (kIsDirect) word |= own_part(peer, index);
      // Pairs with the loads in receive and read_header.
      system_atomic(link_.control_to(peer).header[channel_seq() % kSlots][index])
          .store(flagged(channel_seq(), word), kFencedRelease);
    });
  }

  // Waits for the headers of the members in `needed`, and checks all that have come. It stores
  // their scales, and for the direct protocol their addresses. Returns this thread's bits of the
  // vote.
  template <bool kIsDirect>
  UNJAM_PORTABLE u32 receive(u32 needed, Spin<Block>& spin, Watch& watch) const {
    u32 vote_bits = 0;
    for_words([&](u32 peer, u32 index) {
      u32 expected = space_.header[index];
      u32 word = expected;
      if (peer != shape().self) {
        const auto poll = [&] { return read<kIsDirect>(peer, index, word); };
        if (!contains(needed, peer) ? poll() : Watch{}) return;
        if (const Watch late = contains(needed, peer) ? spin.until(poll) : Watch{}) {
          watch = late, vote_bits |= kHeaderIsLate;
          return;
        }
        if constexpr (kIsDirect) {
          if (index < kKindsWord) expected |= half_of(plan_.peers[peer].output_bytes, index);
          if (index == kOfferWord && (word & expected) == 0) vote_bits |= kHeaderDeclines;
          if (index / 2 == kInputWord / 2 && plan_.scatters &&
              word != half_of(plan_.peers[peer].input_bytes, index)) {
            vote_bits |= kHeaderLacksRoom;
          }
        }
        if (((word ^ expected) & compared_bits(index)) != 0) vote_bits |= kHeaderDiffers;
      }
      if (index / 2 == kScaleWord / 2) set_half(shared_.scale[peer], index, word);
      if (kIsDirect && index / 2 == kInputWord / 2)
        set_half(shared_.link.source[peer], index, word);
      if (kIsDirect && index / 2 == kOutputWord / 2)
        set_half(shared_.link.target[peer], index, word);
    });
    return vote_bits;
  }

  // Waits until the members in `peers` have begun the work item.
  UNJAM_PORTABLE Watch await_arrival(u32 peers, Spin<Block>& spin) const {
    Watch watch;
    for_words([&](u32 peer, u32 index) {
      u32 word = 0;
      if (index == 0 && contains(peers, peer) && !watch)
        watch = spin.until([&] { return read<false>(peer, 0, word); });
    });
    return watch;
  }

 private:
  static constexpr u32 kKindsWord = 2;
  static constexpr u32 kScaleWord = offsetof(Header, scale) / 4;
  static constexpr u32 kHistoryWord = offsetof(Header, history) / 4;
  static constexpr u32 kOfferWord = kHistoryWord + 1;
  static constexpr u32 kInputWord = offsetof(Header, input) / 4;
  static constexpr u32 kOutputWord = offsetof(Header, output) / 4;
  static constexpr u32 kThreadsForAPeer = 16;
  static_assert(kHeaderWords <= kThreadsForAPeer && kThreadsForAPeer * kMaxFastMembers <= 128);

  UNJAM_PORTABLE const LaneShape& shape() const { return link_.shape(); }
  UNJAM_PORTABLE u32 channel_seq() const { return low_half(shared_.work.channel_seq); }

  // The signature, but for its plan version, and the history.
  UNJAM_PORTABLE static u32 compared_bits(u32 index) {
    return index == kKindsWord ? 0xff'ffff : index < kScaleWord || index == kHistoryWord ? ~0U : 0;
  }

  UNJAM_PORTABLE static u32 half_of(u64 value, u32 index) {
    return index % 2 == 0 ? low_half(value) : high_half(value);
  }
  template <class Value>
  UNJAM_PORTABLE static void set_half(Value& value, u32 index, u32 half) {
    auto* const halves = reinterpret_cast<std::byte*>(&value);
    memcpy(__builtin_assume_aligned(halves + index % 2 * sizeof half, sizeof half), &half,
           sizeof half);
  }

  // The bits of a header's word that depend on its reader.
  UNJAM_PORTABLE u32 own_part(u32 peer, u32 index) const {
    const PeerBuffers& buffers = plan_.peers[peer];
    const u64* const value = index < kKindsWord     ? &buffers.input_bytes
                             : index >= kOutputWord ? &buffers.output
                             : plan_.scatters       ? &buffers.output_bytes
                                                    : &buffers.input;
    return index < kKindsWord || index >= kInputWord ? half_of(*value, index) : 0;
  }

  template <class Visit>
  UNJAM_PORTABLE void for_words(Visit visit) const {
    for (u32 i = index_in_role(block_, WarpRole::kHeaders); i < shape().members * kThreadsForAPeer;
         i = next_index<Block>(i)) {
      if (i % kThreadsForAPeer < kHeaderWords) visit(i / kThreadsForAPeer, i % kThreadsForAPeer);
    }
  }

  // With kAcquires, the peer's buffers may be used afterwards. Pairs with send and
  // Link::write_header.
  template <bool kAcquires>
  UNJAM_PORTABLE Watch read(u32 peer, u32 index, u32& payload) const {
    u64& word = link_.control_from(peer).header[channel_seq() % kSlots][index];
    const u64 seen = system_atomic(word).load(kAcquires ? kAcquire : kFencedAcquire);
    payload = low_half(seen);
    return belongs_to(seen, channel_seq()) ? Watch{} : Watch{&word, seen};
  }

  Block& block_;
  InterpreterSpace& shared_;
  FastSpace& space_;
  const FastPlan& plan_;
  Link<Block>& link_;
};

}  // namespace unjam::core

#pragma once

// The direct protocol: members announce where their buffers lie, move the data in one pass, and say
// that they are done. It runs only if all members' headers offer it. A member that moves waits for
// nobody, so members need not run at the same time, and a saved context is just an offset.
//
// A member that fails must not get its buffers back while a peer still uses them. So a peer is
// *active* whenever it may use them, and checks for a withdrawal after it has said so. The failing
// member withdraws, and then waits for its active peers. Each side stores, fences and then loads,
// so at least one sees the other.

#include "collectives/executor/fast_work.hpp"

namespace unjam::core {

// Where urgent calls are expected, chunks are halved so many times.
constexpr u8 kUrgentChunkHalvings = 3;

// How long one run of the protocol may take.
struct alignas(8) DirectLimits {
  u32 spin_budget_ns;
  u8 chunks;          // With 0, it stops after its offer.
  u8 chunk_halvings;  // Shortens the chunks, so that the caller can preempt sooner.
  // After its own share, it also waits as long as the peers' shares should take.
  bool awaits_shares;
  bool polls_signal;  // It stops after a chunk if InterpreterSpace::preempt_signal says so.
};

// The protocol's state in the block's shared memory, beyond the Interpreter's.
struct DirectSpace {
  Step step;
  std::array<Transfer, kMaxFastMembers> transfers;
};

struct DirectResult {
  Watch watch;
  Progress progress;  // kMoved if it has reached its limit of chunks.
  bool has_moved;
};

template <class Block>
class DirectProtocol {
 public:
  UNJAM_PORTABLE DirectProtocol(Block& block, InterpreterSpace& shared, DirectSpace& space,
                                const FastWork& work, DirectLimits limits)
      : block_(block),
        shared_(shared),
        space_(space),
        work_(work),
        plan_(work.plan),
        limits_(limits) {}

  // Continues from `saved`, and updates that. A new work item makes no offer if `may_offer` is
  // false in any thread, and nothing happens if `cannot_start` is true in any. The caller syncs the
  // block before it releases the channel.
  UNJAM_PORTABLE DirectResult run(Cursor& saved, bool may_offer, bool cannot_start) {
    const Cursor start = saved;
    step_ = start.step, phase_ = start.direct;
    // The Interpreter agrees on a channel's staging, which this protocol may have to fall back on.
    const Progress progress =
        advance(may_offer && (start.simple || !work_.operation.large), cannot_start);
    if (block_.is_leader()) {
      saved.step = step_;
      saved.direct = progress == Progress::kDeclined ? DirectPhase::kDeclined : phase_;
    }
    return {watch_, progress, has_moved_};
  }

  // For a work item that has offered its buffers, and has failed. Returns once no peer uses them,
  // or at `deadline_ns`: a peer that is still active by then has died.
  UNJAM_PORTABLE void withdraw(u64 deadline_ns) {
    // Pairs with meet.
    for_peers(plan_.awaited, [&](u32 p) { store_before_loads(work_.control_to(p).withdrawn, 1); });
    Spin<Block> spin(block_, deadline_ns - min(deadline_ns, block_.now_ns()));
    for_peers(plan_.awaited, [&](u32 p) {
      spin.until([&] {
        // Pairs with meet and advance.
        return system_atomic(work_.control_from(p).direct_state).load(kAcquireAfterStore) !=
               state(kActive);
      });
    });
    block_.sync();
  }

 private:
  // What a member tells its peers in EdgeControl::direct_state, below its channel_seq.
  enum State : u64 { kActive = 1, kPaused, kFinished };

  // The bits of a vote.
  static constexpr u32 kWaits = 1U << 0;
  static constexpr u32 kDeclines = 1U << 1;
  static constexpr u32 kDiffers = 1U << 2;
  static constexpr u32 kIsSignalled = 1U << 3;

  static constexpr u32 kThreadsForAHeader = 8;
  // A block moves at least this many bytes in a nanosecond.
  static constexpr u64 kSlowestRate = 8;

  UNJAM_PORTABLE u32 members() const { return work_.shape.members; }
  UNJAM_PORTABLE u32 self() const { return work_.shape.self; }
  UNJAM_PORTABLE u32 others() const { return (1U << members()) - 1 - (1U << self()); }
  // The peers whose buffers this member uses.
  UNJAM_PORTABLE u32 used() const { return (plan_.sources | plan_.targets) & ~(1U << self()); }
  UNJAM_PORTABLE u64 state(State of_work_item) const {
    return 4 * work_.channel_seq + of_work_item;
  }
  UNJAM_PORTABLE u64 chunk_bytes() const { return 1U << (plan_.bits - limits_.chunk_halvings); }

  template <class Visit>
  UNJAM_PORTABLE void for_peers(u32 peers, Visit visit, WarpRole role = WarpRole::kPost) const {
    for (u32 p = index_in_role(block_, role); p < kMaxFastMembers; p = next_index<Block>(p)) {
      if ((peers >> p & 1) != 0) visit(p);
    }
  }

  // Visits each value of each member's header.
  template <class Visit>
  UNJAM_PORTABLE void for_values(Visit visit) const {
    for (u32 i = index_in_role(block_, WarpRole::kHeaders); i < members() * kThreadsForAHeader;
         i = next_index<Block>(i)) {
      if (i % kThreadsForAHeader < kHeaderValues)
        visit(i / kThreadsForAHeader, i % kThreadsForAHeader);
    }
  }

  // Gathers the threads' bits, quickly if none has any.
  UNJAM_PORTABLE u32 vote(u32 bits) const {
    return block_.any(bits != 0) ? block_.reduce_or(bits) : 0;
  }

  UNJAM_PORTABLE Progress advance(bool may_offer, bool cannot_start) {
    const bool is_new = phase_ == DirectPhase::kNone;
    if (phase_ == DirectPhase::kDeclined || (is_new && step_ != 0))
      return block_.sync(), Progress::kDeclined;
    if (phase_ != DirectPhase::kFinished) {
      const u32 vote_bits =
          prepare(is_new, (is_new && !may_offer ? kDeclines : 0) | (cannot_start ? kWaits : 0));
      if (vote_bits != 0)
        return (vote_bits & kDeclines) != 0 ? Progress::kDeclined : Progress::kBlocked;
      block_.await_stream();
      if (is_new) offer();
      if (limits_.chunks == 0) return Progress::kBlocked;
      Progress progress = meet();
      if (progress == Progress::kMoved) progress = move();
      // Pairs with await_peers and withdraw. The block has synced since it last used a peer's
      // buffer.
      for_peers(used(), [&](u32 p) {
        system_atomic(work_.control_to(p).direct_state)
            .store(state(progress == Progress::kDone ? kFinished : kPaused), kRelease);
      });
      if (progress != Progress::kDone) return progress;
      phase_ = DirectPhase::kFinished;
    }
    if (limits_.chunks == 0) return block_.sync(), Progress::kBlocked;
    u32 ll_taken = 0;
    for_peers(
        others(),
        [&](u32 p) {
          if (Block::kSize > 1) ll_taken = work_.counts[p].ll_taken;  // While it waits.
          if (contains(plan_.awaited, p) && !watch_) await_peer(p);
        },
        WarpRole::kHeaders);
    if (block_.any(static_cast<bool>(watch_))) return Progress::kBlocked;
    for_peers(
        others(),
        [&](u32 p) { work_.report_end(p, Block::kSize > 1 ? ll_taken : work_.counts[p].ll_taken); },
        WarpRole::kHeaders);
    step_ = 0, phase_ = DirectPhase::kNone;
    return Progress::kDone;
  }

  // Sets up the first chunk. A new work item also waits for room for its headers, and for the peers
  // that it could do without. Returns the vote.
  UNJAM_PORTABLE u32 prepare(bool is_new, u32 vote_bits) {
    Spin<Block> spin(block_, limits_.spin_budget_ns);
    for_peers(is_new && vote_bits == 0 ? others() : 0, [&](u32 p) {
      u64 progress = 0;
      if (!spin.until([&] {
            return has_header_room(progress = work_.progress_of(p), low_half(work_.channel_seq));
          })) {
        watch_ = {&work_.control_from(p).ll_progress, progress}, vote_bits |= kWaits;
      } else if (contains(plan_.optional, p) && !comes_soon(p, spin)) {
        vote_bits |= kDeclines;
      }
    });
    has_more_ = prepare_chunk(is_new ? 0 : step_ - 1);
    return vote(vote_bits);
  }

  // Two senders each wait for the other before they offer, so they show that they have come as a
  // Gate does.
  UNJAM_PORTABLE bool comes_soon(u32 peer, Spin<Block>& spin) const {
    block_.await_stream();  // The peer is not late before that.
    const u64 arrival = work_.channel_seq + 1;
    EdgeControl& control = work_.control_from(peer);
    const LlSlot header = work_.header_in(control);
    // These are only hints. They pair with each other, and with whatever writes a header.
    system_atomic(work_.control_to(peer).arrival).store(arrival, kRelaxed);
    return spin.until([&] {
      return header.is_complete(header.load(0)) ||
             system_atomic(control.arrival).load(kRelaxed) == arrival;
    });
  }

  UNJAM_PORTABLE void offer() {
    for_values([&](u32 member, u32 value) {
      const FastPeer& peer = plan_.peers[member];
      const u64 own_part = value == kSizesValue     ? peer.bytes.input
                           : value == kHistoryValue ? kOffersDirect
                           : value == kInputValue
                               ? (plan_.scatters ? peer.bytes.output | kOffersDirect : peer.input)
                           : value == kOutputValue ? peer.output
                                                   : 0;
      // Pairs with check and read_header. The stream, or a channel's claim, has ordered the input.
      work_.header_in(work_.control_to(member))
          .store(8 * value, work_.header_value(value) | own_part, kFencedRelease);
    });
    step_ = 1, phase_ = DirectPhase::kOffered;
    has_moved_ = true;
  }

  // Becomes active, and takes the headers. Returns kMoved if all members have offered.
  UNJAM_PORTABLE Progress meet() {
    Spin<Block> spin(block_, limits_.spin_budget_ns);
    // Pairs with withdraw.
    for_peers(used(),
              [&](u32 p) { store_before_loads(work_.control_to(p).direct_state, state(kActive)); });
    u32 vote_bits = is_withdrawn() ? kWaits : 0;
    for_values([&](u32 member, u32 value) { vote_bits |= check(member, value, spin); });
    vote_bits = vote(vote_bits);
    if (vote_bits == 0) return acquire_peer_memory(), block_.all_peers_arrived(), Progress::kMoved;
    if ((vote_bits & kDiffers) != 0) return Progress::kMismatch;
    return (vote_bits & kDeclines) != 0 ? Progress::kDeclined : Progress::kBlocked;
  }

  // Waits for one value of a header, and keeps it if the moves need it. Returns bits of the vote.
  UNJAM_PORTABLE u32 check(u32 member, u32 value, Spin<Block>& spin) {
    const FastPeer& peer = plan_.peers[member];
    const u64 expected = work_.header_value(value) | (value == kSizesValue ? peer.bytes.output : 0);
    u64 got = expected;
    if (member != self()) {
      const LlSlot header = work_.header_in(work_.control_from(member));
      WordPair pair{};
      // Pairs with offer and Link::write_header.
      if (!spin.until([&] { return header.is_complete(pair = header.load(8 * value, kAcquire)); }))
        return wait_for_header(header.watch_for(pair, 8 * value));
      got = LlSlot::payload_of(pair);
      if (((got ^ expected) & FastWork::compared_bits(value)) != 0) return kDiffers;
      const bool has_bytes = value == kInputValue && plan_.scatters;
      if ((value == kHistoryValue || has_bytes) && got < kOffersDirect) return kDeclines;
      // The peer expects another size. It will find the mismatch in this member's header.
      if (has_bytes && got != (peer.bytes.input | kOffersDirect))
        return watch_ = {&work_.control_from(self()).withdrawn, 0}, kWaits;
    }
    if (value == kScaleValue) shared_.scale[member] = got;
    if (value == kInputValue) shared_.link.source[member] = cuda::std::bit_cast<std::byte*>(got);
    if (value == kOutputValue) shared_.link.target[member] = cuda::std::bit_cast<std::byte*>(got);
    return 0;
  }

  // Sets watch_, and returns bits of the vote. If a root declines, its receivers need no other
  // header, so the root's comes first.
  UNJAM_PORTABLE u32 wait_for_header(Watch missing) {
    const Operation& operation = work_.operation;
    watch_ = missing;
    if (!is_rooted(operation.collective) || operation.root == self()) return kWaits;
    const LlSlot header = work_.header_in(work_.control_from(operation.root));
    const WordPair pair = header.load(8 * kHistoryValue);  // A hint, as in comes_soon.
    if (header.is_complete(pair))
      return LlSlot::payload_of(pair) < kOffersDirect ? kDeclines : kWaits;
    return watch_ = header.watch_for(pair, 8 * kHistoryValue), kWaits;
  }

  // Whether this thread's peer has withdrawn. Only the group's failure ends that wait.
  UNJAM_PORTABLE bool is_withdrawn() {
    bool is_found = false;
    for_peers(used(), [&](u32 p) {
      u64& word = work_.control_from(p).withdrawn;
      if (system_atomic(word).load(kAcquireAfterStore) == 0) return;  // Pairs with withdraw.
      watch_ = {&word, 1}, is_found = true;
    });
    return is_found;
  }

  // Sets up the step for the chunk at `offset` of the work item. Returns whether this thread's
  // transfer has a further chunk.
  UNJAM_PORTABLE bool prepare_chunk(u64 offset) const {
    const Operation& operation = work_.operation;
    const u32 transfers = plan_.scatters ? members() : 1;
    if (index_in_role(block_, WarpRole::kChannels) == 0) {
      space_.step = {space_.transfers.data(),
                     shared_.link.source.data(),
                     shared_.link.target.data(),
                     transfers,
                     self(),
                     {operation.type, operation.op, work_.shape.members, shared_.scale.data()},
                     false,
                     nullptr};
    }
    bool has_more = false;
    for (u32 i = index_in_role(block_, WarpRole::kMoves); i < transfers; i = next_index<Block>(i)) {
      // Members start with different targets, so that they do not all write to one.
      const u32 member = self() + i - (self() + i < members() ? 0 : members());
      const FastPeer& peer = plan_.peers[member];
      const Region slice = operation.collective == Collective::kAllToAllUneven
                               ? part_of(peer.bytes.input, operation.work_items, work_.index)
                               : plan_.slicing.of(work_.index);
      const u64 left = slice.bytes - min(slice.bytes, offset);
      const u64 at = slice.at + offset;
      const u32 own = 1U << self();
      const u32 targets = plan_.targets & (plan_.scatters ? 1U << member : ~0U);
      space_.transfers[i] = {
          (plan_.sources & own) != 0 ? cuda::std::bit_cast<std::byte*>(peer.input + at) : nullptr,
          (targets & own) != 0 ? cuda::std::bit_cast<std::byte*>(peer.output + at) : nullptr,
          plan_.sources & ~own,
          {},
          targets & ~own,
          at,
          low_half(min(left, chunk_bytes())),
          plan_.reduces ? Action::kFinish : Action::kCopy};
      has_more |= left > chunk_bytes();
    }
    return has_more;
  }

  // Returns kDone once this member's share has been moved.
  UNJAM_PORTABLE Progress move() {
    UNJAM_NO_UNROLL
    for (u32 chunks = 1;; ++chunks) {
      const bool has_more = block_.move(space_.step, has_more_);
      // Set here, so that they need no registers during the move.
      has_moved_ = true, watch_ = {}, phase_ = DirectPhase::kOffered;
      if (!has_more) return Progress::kDone;
      step_ += chunk_bytes();
      if (chunks == limits_.chunks) return Progress::kMoved;
      has_more_ = prepare_chunk(step_ - 1);
      const bool is_signalled =
          limits_.polls_signal && block_.is_leader() && shared_.preempt_signal.poll();
      const u32 vote_bits = vote((is_withdrawn() ? kWaits : 0) | (is_signalled ? kIsSignalled : 0));
      if (vote_bits != 0)
        return (vote_bits & kWaits) != 0 ? Progress::kBlocked : Progress::kSignalled;
    }
  }

  // Waits until the peer has finished with this member's buffers, or sets watch_.
  UNJAM_PORTABLE void await_peer(u32 peer) {
    u64& word = work_.control_from(peer).direct_state;
    u64 seen = 0;
    UNJAM_NO_UNROLL
    for (u64 waited_ns = 0; !Spin<Block>(block_, limits_.spin_budget_ns).until([&] {
           return (seen = system_atomic(word).load(kAcquire)) >=
                  state(kFinished);  // Pairs with advance.
         });) {
      // An active peer needs nothing from anyone, so it is worth waiting for.
      const Operation& operation = work_.operation;
      const u64 bytes = operation.count * size_of(operation.type) + plan_.peers[peer].bytes.output;
      waited_ns += limits_.spin_budget_ns + u64{1};
      if (seen == state(kActive) && limits_.awaits_shares &&
          waited_ns * kSlowestRate * operation.work_items < bytes * members())
        continue;
      watch_ = {&word, seen};
      return;
    }
  }

  Block& block_;
  InterpreterSpace& shared_;
  DirectSpace& space_;
  const FastWork& work_;
  const FastPlan& plan_;
  const DirectLimits limits_;
  u64 step_ = 0;  // These two are the Cursor's.
  DirectPhase phase_ = DirectPhase::kNone;
  Watch watch_;
  bool has_more_ = false;
  bool has_moved_ = false;
};

}  // namespace unjam::core

#pragma once

// The direct protocol: members announce where their buffers lie, move the data in one pass, and say
// that they are done. It runs only if all members' headers offer it. A member that moves waits for
// nobody, so members need not run at the same time, and a saved context is just an offset.
//
// A member that fails must not get its buffers back while a peer still uses them. So a peer is
// *active* whenever it may use them, and checks for a withdrawal after it has said so. The failing
// member withdraws, and then waits for its active peers. Each side stores, fences and then loads,
// so at least one sees the other.

#include "collectives/executor/handshake.hpp"

namespace unjam::core {

// Where urgent calls are expected, chunks are halved so many times.
constexpr u8 kUrgentChunkHalvings = 3;

// How long one run of the protocol may take.
struct DirectLimits {
  u64 spin_budget_ns;
  u32 chunks;         // With 0, it stops after its offer.
  u8 chunk_halvings;  // Shortens the chunks, so that the caller can preempt sooner.
  bool may_offer;
  // After its own share, it also waits as long as the peers' shares should take.
  bool awaits_shares;
};

struct DirectResult {
  Watch watch;
  Progress progress;  // kMoved if it has reached its limit of chunks.
  bool has_moved;
};

template <class Block>
class DirectProtocol {
 public:
  // Runs shared.work, whose link has been located, from `saved`, and updates that. The block has
  // synced before it, and has again by its end.
  static UNJAM_OUT_OF_LINE DirectResult run(Block block, InterpreterSpace& shared, FastSpace& space,
                                            const FastPlan& plan, Cursor& saved,
                                            DirectLimits limits) {
    block.assume_shared(&shared), block.assume_shared(&space), block.assume_shared(&plan);
    DirectProtocol own(block, shared, space, plan, limits, saved);
    const Progress progress = own.advance();
    if (progress == Progress::kDeclined) own.cursor_.direct = DirectPhase::kDeclined;
    if (block.is_leader()) saved.step = own.cursor_.step, saved.direct = own.cursor_.direct;
    block.sync();
    return {own.watch_, progress, own.has_moved_};
  }

  // For a work item that has offered its buffers, and has failed. Returns once no peer uses them,
  // or at `deadline_ns`: a peer that is still active by then has died.
  static UNJAM_OUT_OF_LINE void withdraw(Block block, InterpreterSpace& shared,
                                         const FastPlan& plan, u64 deadline_ns) {
    Link<Block> link(block, shared.link, shared.work.end);
    const u32 channel_seq = low_half(shared.work.channel_seq);
    const auto for_users = [&](auto visit) {
      for (u32 p = block.thread_index(); p < link.shape().members; p = next_index<Block>(p)) {
        if (contains(plan.awaited, p)) visit(p);
      }
    };
    // Pairs with enter and poll_withdrawals.
    for_users([&](u32 p) { store_before_loads(link.control_to(p).withdrawn, 1); });
    const u64 now_ns = block.now_ns();
    Spin<Block> spin(block, deadline_ns - min(deadline_ns, now_ns));
    for_users([&](u32 p) {
      spin.until([&] {
        u64& word = link.control_from(p).direct_state;
        const u64 seen = system_atomic(word).load(kAcquireAfterStore);  // Pairs with publish.
        return seen == flagged(channel_seq, kActive) ? Watch{&word, seen} : Watch{};
      });
    });
    block.sync();
  }

 private:
  // The payloads of EdgeControl::direct_state.
  static constexpr u32 kActive = 1;
  static constexpr u32 kPaused = 2;
  static constexpr u32 kFinished = 3;

  // Further bits of the handshake's vote.
  static constexpr u32 kHasNoRoom = 1U << 4;
  static constexpr u32 kIsWithdrawn = 1U << 5;

  // A block moves at least this many bytes in a nanosecond.
  static constexpr u64 kSlowestRate = 8;

  UNJAM_PORTABLE DirectProtocol(Block& block, InterpreterSpace& shared, FastSpace& space,
                                const FastPlan& plan, const DirectLimits& limits, Cursor cursor)
      : block_(block),
        shared_(shared),
        space_(space),
        work_(shared.work),
        plan_(plan),
        limits_(limits),
        link_(block, shared.link, shared.work.end),
        handshake_(block, shared, space, plan, link_),
        cursor_(cursor),
        self_(shared.work.end.shape.self),
        used_((plan.sources | plan.targets) & ~(1U << self_)) {}

  UNJAM_PORTABLE u32 members() const { return link_.shape().members; }
  UNJAM_PORTABLE u32 channel_seq() const { return low_half(work_.channel_seq); }

  // Gathers the threads' bits, quickly if none has any.
  UNJAM_PORTABLE u32 vote(u32 bits) const {
    return block_.any(bits != 0) ? block_.reduce_or(bits) : 0;
  }

  UNJAM_PORTABLE Progress advance() {
    link_.load_counts();
    const bool is_new = cursor_.direct == DirectPhase::kNone;
    // The Interpreter agrees on a channel's staging, which this protocol may have to fall back on.
    if (cursor_.direct == DirectPhase::kDeclined ||
        (is_new &&
         (!limits_.may_offer || cursor_.step != 0 || (work_.operation.large && !cursor_.simple)))) {
      block_.sync();
      return Progress::kDeclined;
    }
    if (!is_new && limits_.chunks == 0) return block_.sync(), Progress::kBlocked;
    if (cursor_.direct != DirectPhase::kFinished) {
      Progress progress = meet(is_new);
      if (progress == Progress::kMoved) progress = move();
      publish(progress == Progress::kDone ? kFinished : kPaused);
      if (progress != Progress::kDone) return progress;
      cursor_.direct = DirectPhase::kFinished;
    }
    if (block_.any(static_cast<bool>(watch_ = await_peers()))) return Progress::kBlocked;
    link_.report_progress(channel_seq() + 1);
    cursor_.step = 0, cursor_.direct = DirectPhase::kNone;
    return Progress::kDone;
  }

  // Becomes active, and exchanges headers. Returns kMoved if all members have offered.
  UNJAM_PORTABLE Progress meet(bool is_new) {
    Spin<Block> spin(block_, limits_.spin_budget_ns);
    enter();
    u32 vote_bits = 0;
    if (is_new) {
      for (u32 p = block_.thread_index(); p < members() && !watch_; p = next_index<Block>(p))
        watch_ = spin.until([&] { return link_.poll_header_room(p, channel_seq()); });
      if (watch_) vote_bits |= kHasNoRoom;
      if (plan_.optional != 0) {
        block_.await_stream();  // The peers are not late before that.
        if (handshake_.await_arrival(plan_.optional, spin)) vote_bits |= kHeaderIsLate;
      }
    }
    has_more_ = prepare_chunk(is_new ? 0 : cursor_.step - 1);
    if (vote_bits = vote(vote_bits); vote_bits != 0)
      return (vote_bits & kHeaderIsLate) != 0 ? Progress::kDeclined : Progress::kBlocked;

    block_.await_stream();
    if (is_new) {
      handshake_.template send<true>();
      cursor_.step = 1, cursor_.direct = DirectPhase::kOffered;
      has_moved_ = true;
    }
    if (limits_.chunks == 0) return block_.sync(), Progress::kBlocked;
    vote_bits = handshake_.template receive<true>(~0U, spin, watch_);
    vote_bits = vote(vote_bits | poll_withdrawals());
    if (vote_bits == 0) return acquire_peer_memory(), block_.all_peers_arrived(), Progress::kMoved;
    if ((vote_bits & kHeaderDiffers) != 0) return Progress::kMismatch;
    if ((vote_bits & kHeaderDeclines) != 0) return Progress::kDeclined;
    // The peer that lacks room finds the mismatch in this member's header, and withdraws.
    if ((vote_bits & kHeaderIsLate) == 0 && !watch_) watch_ = watch_for_withdrawal();
    return Progress::kBlocked;
  }

  // The fence also orders the earlier calls' results before the headers.
  UNJAM_PORTABLE void enter() const {
    for (u32 p = index_in_role(block_, WarpRole::kPost); p < members(); p = next_index<Block>(p)) {
      // Pairs with withdraw.
      store_before_loads(link_.control_to(p).direct_state, flagged(channel_seq(), kActive));
    }
  }

  // The block has synced since it last used a peer's buffer.
  UNJAM_PORTABLE void publish(u32 state) const {
    for (u32 p = index_in_role(block_, WarpRole::kPost); p < members(); p = next_index<Block>(p)) {
      // Pairs with await_peers and withdraw.
      if (contains(used_, p))
        system_atomic(link_.control_to(p).direct_state)
            .store(flagged(channel_seq(), state), kRelease);
    }
  }

  // Returns this thread's bits of the vote.
  UNJAM_PORTABLE u32 poll_withdrawals() {
    for (u32 p = index_in_role(block_, WarpRole::kPost); p < members(); p = next_index<Block>(p)) {
      u64& word = link_.control_from(p).withdrawn;
      // Pairs with withdraw. The word never changes again, so only the group's failure ends the
      // wait.
      if (contains(used_, p) && system_atomic(word).load(kAcquireAfterStore) != 0)
        return watch_ = {&word, 1}, kIsWithdrawn;
    }
    return 0;
  }

  UNJAM_PORTABLE Watch watch_for_withdrawal() const {
    return block_.is_leader() ? Watch{&link_.control_from(self_).withdrawn, 0} : Watch{};
  }

  UNJAM_PORTABLE u64 chunk_bytes() const { return bit(plan_.bits - limits_.chunk_halvings); }

  // Sets up the step for the chunk at `offset` of the work item. Returns whether this thread's
  // transfer has a further chunk.
  UNJAM_PORTABLE bool prepare_chunk(u64 offset) const {
    const Operation& operation = work_.operation;
    const u32 transfers = plan_.scatters ? members() : 1;
    if (index_in_role(block_, WarpRole::kControl) == 0) {
      space_.step = {space_.transfers.data(),
                     shared_.link.source.data(),
                     shared_.link.target.data(),
                     transfers,
                     self_,
                     {operation.type, operation.op, link_.shape().members, shared_.scale.data()},
                     false,
                     nullptr};
    }
    bool has_more = false;
    for (u32 i = index_in_role(block_, WarpRole::kMoves); i < transfers; i = next_index<Block>(i)) {
      // Members start with different targets, so that they do not all write to one.
      const u32 member = self_ + i - (self_ + i < members() ? 0 : members());
      const PeerBuffers& buffers = plan_.peers[member];
      const Region slice = operation.collective == Collective::kAllToAllUneven
                               ? part_of(buffers.input_bytes, operation.work_items, work_.index)
                               : plan_.slicing.of(work_.index);
      const u64 left = slice.bytes - min(slice.bytes, offset);
      const u64 at = slice.at + offset;
      const u64 own = bit(self_);
      const u64 targets = plan_.targets & (plan_.scatters ? bit(member) : ~u64{0});
      space_.transfers[i] = {
          (plan_.sources & own) != 0 ? cuda::std::bit_cast<std::byte*>(buffers.input + at)
                                     : nullptr,
          (targets & own) != 0 ? cuda::std::bit_cast<std::byte*>(buffers.output + at) : nullptr,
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
      has_moved_ = true;
      if (!block_.move(space_.step, has_more_)) return Progress::kDone;
      cursor_.step += chunk_bytes();
      if (chunks == limits_.chunks) return Progress::kMoved;
      has_more_ = prepare_chunk(cursor_.step - 1);
      if (block_.any(poll_withdrawals() != 0)) return Progress::kBlocked;
    }
  }

  // Waits until the peers have finished with this member's buffers.
  UNJAM_PORTABLE Watch await_peers() const {
    Watch watch;
    for (u32 p = block_.thread_index(); p < members() && !watch; p = next_index<Block>(p)) {
      if (!contains(plan_.awaited, p)) continue;
      u64& word = link_.control_from(p).direct_state;
      UNJAM_NO_UNROLL
      for (u64 waited_ns = 0; waited_ns == 0 || should_stay(p, watch, waited_ns);
           waited_ns += limits_.spin_budget_ns + 1) {
        watch = Spin<Block>(block_, limits_.spin_budget_ns).until([&] {
          // Pairs with publish. The peer stored this work item's number before its header, so
          // another number is a later one.
          const u64 seen = system_atomic(word).load(kAcquire);
          const bool is_busy = belongs_to(seen, channel_seq()) && low_half(seen) != kFinished;
          return is_busy ? Watch{&word, seen} : Watch{};
        });
      }
    }
    return watch;
  }

  // An active peer needs nothing from anyone, so it is worth waiting for.
  UNJAM_PORTABLE bool should_stay(u32 peer, Watch watch, u64 waited_ns) const {
    if (!watch || low_half(watch.seen) != kActive || !limits_.awaits_shares) return false;
    const Operation& operation = work_.operation;
    const u64 bytes = operation.count * size_of(operation.type) + plan_.peers[peer].output_bytes;
    return waited_ns * kSlowestRate * operation.work_items < bytes * members();
  }

  Block& block_;
  InterpreterSpace& shared_;
  FastSpace& space_;
  const WorkItem& work_;
  const FastPlan& plan_;
  const DirectLimits limits_;
  Link<Block> link_;
  Handshake<Block> handshake_;
  Cursor cursor_;
  u32 self_;
  u32 used_;  // The peers whose buffers this member uses.
  Watch watch_;
  bool has_more_ = false;
  bool has_moved_ = false;
};

}  // namespace unjam::core

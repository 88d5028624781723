#pragma once

// The staged protocol, which runs any plan through the link's slots.

#include <array>

#include "collectives/executor/plan_version.hpp"
#include "collectives/executor/scale.hpp"
#include "collectives/executor/signature.hpp"
#include "collectives/executor/step.hpp"
#include "collectives/plans/plan.hpp"
#include "transport/link/link.hpp"

namespace unjam::core {

// How far a work item has come in the direct protocol.
enum class DirectPhase : u8 {
  kNone,
  kDeclined,  // It is staged instead.
  kOffered,   // Peers may be using its buffers, from here until its end.
  kFinished,  // It has moved its own share.
};

// A work item's position in its plan. This and the channel's EdgeCounts are the whole saved
// context.
struct Cursor {
  // 0 before the headers have gone out. Then 1 + the steps done, or the bytes moved directly.
  u64 step;
  // The channel has switched to Simple staging. Stays set for its later work items.
  bool simple;
  // The version of the channel's latest adaptive work item. The next one is loaded for this
  // version, and reloaded if it turns out to need another.
  u8 plan_version;
  DirectPhase direct;
};

// One call's share of one channel.
struct WorkItem {
  Operation operation;
  SeqNum seq;
  Endpoint end;
  u64 channel_seq;
  u32 index;  // Among the call's work items.
  StagingAdvert* advert;
};

// The result of advancing a work item.
enum class Progress : u8 {
  kMoved,
  kBlocked,
  kDone,
  kMismatch,
  // It made progress, and then stopped because of a PreemptSignal.
  kSignalled,
  // The work item has not started, and must be reloaded for PlanVersionState::plan_version.
  kPlanSwitched,
  // Some member cannot use the direct protocol, so the Interpreter must run the work item.
  kDeclined,
};

// What an adaptive work item needs to find its plan version.
struct PlanVersionState {
  PlanVersionLatch* version_latch;
  PlanVersionTable* version_table;
  u8 leader;
  u8 plan_version;  // The version whose moves are loaded.
  bool is_first;
};

// Watches a word that changes when a long work item should stop for a more urgent call. It is only
// a hint.
struct PreemptSignal {
  u64* word;  // Or null.
  u64 stale;  // Values up to this do not count.
  u64 last_seen;
  bool is_pending;

  UNJAM_PORTABLE bool poll() {
    if (word == nullptr) return false;
    // Pairs with SubmissionOps::signal_preemption.
    const u64 latest = system_atomic(*word).load(kRelaxed);
    is_pending |= latest != std::exchange(last_seen, latest) && latest > stale;
    return is_pending;
  }
};

// The interpreter's state in the block's shared memory. The other protocols use it too.
struct InterpreterSpace {
  LinkSpace link;
  WorkItem work;
  PlanTableEntry table_entry;  // This and the next are for Algorithm::kFromTable.
  Move* table_moves;
  PlanVersionState version_state;
  PreemptSignal preempt_signal;
  std::array<Step, 2> steps;  // Indexed by Link::side(), like `transfers`.
  u32 move_count;
  u32 stride;
  u32 own_advert;
  std::array<Move, kMaxMoves> moves;
  std::array<std::array<Transfer, kMaxMoves>, 2> transfers;
  std::array<PeerSplit, kMaxRanks> splits;
  std::array<u64, kMaxRanks> scale;
  std::array<u32, kMaxRanks> advert;
  HostSizes host_sizes;
};

// Runs one work item of any plan on one channel. It never blocks: advance() does some steps or says
// what it is waiting for. Between any two calls, the work item can be saved and then resumed by
// another block.
template <class Block>
class Interpreter {
 public:
  UNJAM_PORTABLE Interpreter(Block& block, InterpreterSpace& space)
      : block_(block), space_(space), link_(block, space.link, space.work.end) {}

  // Computes or fetches the moves of space.work. The block must have synced since that was written.
  // It need not have claimed the channel yet.
  UNJAM_PORTABLE void plan() {
    const WorkItem& work = space_.work;
    step_prepared_ = false;
    link_.clear();
    if (work.operation.splits != nullptr) {
      UNJAM_NO_UNROLL
      for (u32 p = 0; p < members(); ++p) {
        fetch_from_host(block_, space_.splits[p], work.operation.splits[p], p);
      }
      block_.sync();
    }
    const Plan plan = plan_of(work);
    const PlanTableEntry& table_entry = space_.table_entry;
    const u32 moves = is_from_table() ? table_entry.move_count : move_count(plan);
    if (needs_host_sizes()) {
      fetch_from_host(block_, space_.host_sizes, host_sizes_after(space_.table_moves, moves));
    }
    if (index_in_role(block_, WarpRole::kControl) == 0) {
      space_.stride = is_from_table() ? table_entry.stride : stride_of(plan);
      space_.move_count = moves;
      for (u32 side = 0; side < 2; ++side) space_.steps[side] = step_of(moves, side);
    }
    for (u32 i = index_in_role(block_, WarpRole::kMoves); i < moves; i = next_index<Block>(i)) {
      space_.moves[i] = is_from_table()
                            ? cut_to_size(fetch_by_one_thread(space_.table_moves[i]), table_entry,
                                          plan.bytes, plan.work_items, plan.work_item)
                            : move_of(plan, i);
    }
  }

  // For a block with time to spare after plan(): prepares the step that most likely comes first.
  UNJAM_PORTABLE void guess_first_step() {
    cursor_.simple = true;
    block_.sync();
    prepare_step(1, link_.side());
    step_prepared_ = true;
  }

  // Resumes the planned work item from `saved`. The caller syncs the block before the first step.
  UNJAM_PORTABLE void open(const Cursor& saved) {
    cursor_.step = saved.step, cursor_.simple = saved.simple;
    headers_checked_ = has_sent_headers_ = awaits_delivery_ = false;
    link_.open();
    if (step_prepared_ && (cursor_.step != 0 || uses_simple() != space_.work.operation.large)) {
      step_prepared_ = false;
      link_.clear();
    }
  }

  // The caller syncs the block before it releases the channel.
  UNJAM_PORTABLE void save(Cursor& saved) const {
    link_.save();
    if (block_.is_leader()) saved.step = cursor_.step, saved.simple = cursor_.simple;
  }

  UNJAM_PORTABLE bool has_started() const { return cursor_.step != 0; }

  // Whether the work item should yield instead of waiting for its acknowledgement, so that the
  // call's later work items overlap with that round trip. GPU blocks run those in parallel anyway.
  UNJAM_PORTABLE bool should_yield() const {
    const WorkItem& work = space_.work;
    return Block::kSize == 1 && awaits_delivery_ && work.index + 1 != work.operation.work_items;
  }

  // Runs as many steps as it can, and adds them to `steps_done`, which stays within `limit`. After
  // kBlocked, at least one thread's `watch` is set.
  UNJAM_PORTABLE Progress advance(Watch& watch, u32& steps_done, u32 limit) {
    watch = {};
    if (!has_started()) {
      const Progress progress = send_headers(watch);
      steps_done += progress == Progress::kMoved ? 1 : 0;
      return progress;
    }
    // If the slots depend on the peers, all headers must be read first. Otherwise sending
    // starts at once.
    const Operation& operation = space_.work.operation;
    if (!headers_checked_ && operation.large && !cursor_.simple) {
      if (const Progress progress = negotiate(watch); progress != Progress::kMoved) return progress;
    }
    const bool simple = uses_simple();
    if (!step_prepared_) prepare_step(cursor_.step, link_.side());
    Watch header;
    u32 vote_bits = step_flags_ | (headers_checked_ ? 0 : read_headers(header, false));
    if (!step_prepared_ || !headers_checked_)
      simple ? block_.sync_without_post_warps() : block_.sync();
    step_prepared_ = true;
    watch = link_.poll(simple);
    vote_bits = block_.reduce_or(vote_bits | (watch ? kLinkNotReady : 0));

    if (!headers_checked_) {
      if ((vote_bits & kDiffers) != 0) return Progress::kMismatch;
      const bool is_due = (vote_bits & (kTakes | kHasMore)) != kHasMore;
      if (is_due && (vote_bits & kNeededHeaderMissing) != 0) {
        if (header) watch = header;
        return Progress::kBlocked;
      }
      if (is_due || (vote_bits & kHeaderMissing) == 0) note_headers_checked(vote_bits);
    }
    if ((vote_bits & kLinkNotReady) != 0) return Progress::kBlocked;
    if ((vote_bits & kUnfinished) != 0) {
      block_.await_stream();
      const StepsResult result =
          run_steps(block_, space_, cursor_.step, link_.side(), simple, (vote_bits & kHasMore) != 0,
                    headers_checked_ && simple ? limit - steps_done : 1);
      cursor_.step += result.steps, steps_done += result.steps;
      link_.skip_sides(result.steps);
      step_flags_ = result.step_flags;
      step_prepared_ = result.end == Progress::kMoved || result.end == Progress::kSignalled;
      watch = {};
      if (result.end != Progress::kDone) return result.end;
      if (shape().has_remote_members()) return Progress::kMoved;
    } else if (shape().has_remote_members()) {
      await_delivery(watch);
      if (block_.any(static_cast<bool>(watch))) return Progress::kBlocked;
    }
    link_.report_progress(channel_seq() + 1);
    cursor_.step = 0;
    return Progress::kDone;
  }

  // Whether any header that has arrived differs from ours. Members with different plans may each be
  // waiting for a third member, so this is checked before a stalled work item is suspended.
  UNJAM_PORTABLE bool finds_mismatch() {
    bool differs = false;
    for (u32 p = block_.thread_index(); p < members(); p = next_index<Block>(p)) {
      Header header{};
      differs |= !read(p, header) && !agrees(p, header);
    }
    return block_.any(differs);
  }

  // For one thread, after a mismatch was found.
  UNJAM_PORTABLE Mismatch explain_mismatch() const {
    const WorkItem& work = space_.work;
    for (u32 p = 0; p < members(); ++p) {
      Header header{};
      if (read(p, header) || agrees(p, header)) continue;
      if (header.history == work.seq.history) return {expected(p), header.signature, p, true};
      return find_earlier_mismatch(work.end.shape, work.end.inbox, p);
    }
    return {};
  }

 private:
  // The bits of the block-wide vote. These describe the cursor's step:
  static constexpr u32 kUnfinished = 1U << 0;  // This step or a later one has a chunk.
  static constexpr u32 kHasMore = 1U << 1;     // A later step has a chunk.
  static constexpr u32 kTakes = 1U << 2;       // It needs its sources' headers.
  static constexpr u32 kLinkNotReady = 1U << 3;
  static constexpr u32 kIsSignalled = 1U << 4;
  // These are set if they hold for any member's header:
  static constexpr u32 kHeaderMissing = 1U << 5;
  static constexpr u32 kNeededHeaderMissing = 1U << 6;  // The step cannot start without it.
  static constexpr u32 kDiffers = 1U << 7;
  static constexpr u32 kHasNoAdvert = 1U << 8;

  UNJAM_PORTABLE const LaneShape& shape() const { return space_.work.end.shape; }
  UNJAM_PORTABLE u32 members() const { return shape().members; }
  UNJAM_PORTABLE u32 channel_seq() const { return low_half(space_.work.channel_seq); }

  UNJAM_PORTABLE bool is_from_table() const {
    return space_.work.operation.algorithm == Algorithm::kFromTable;
  }

  UNJAM_PORTABLE bool needs_host_sizes() const {
    return is_from_table() && space_.table_entry.has_host_sizes &&
           uses_weights(space_.work.operation.op);
  }

  UNJAM_PORTABLE Plan plan_of(const WorkItem& work) const {
    const Operation& operation = work.operation;
    return {operation.collective,
            operation.algorithm,
            work.end.shape.members,
            work.end.shape.self,
            operation.root,
            work.index,
            operation.work_items,
            operation.count * size_of(operation.type),
            operation.splits != nullptr ? space_.splits.data() : nullptr};
  }

  UNJAM_PORTABLE Step step_of(u32 moves, u32 side) const {
    const Operation& operation = space_.work.operation;
    const u16 group_size = is_from_table() ? space_.table_entry.members : shape().members;
    return {space_.transfers[side].data(),
            space_.link.source.data(),
            space_.link.target.data(),
            moves,
            shape().self,
            {operation.type, operation.op, group_size, space_.scale.data()},
            true,
            needs_host_sizes() ? &space_.host_sizes : nullptr};
  }

  UNJAM_PORTABLE bool uses_simple() const { return cursor_.simple && space_.work.operation.large; }

  // The signature that this member's header to `peer` carries, or that it expects from `peer`.
  UNJAM_PORTABLE Signature signature(u64 PeerSplit::*bytes, u32 peer) const {
    const WorkItem& work = space_.work;
    Signature result = signature_of(work.operation, work.seq.ordinal);
    if (work.operation.splits != nullptr && is_all_to_all(work.operation.collective)) {
      result.count = space_.splits[peer].*bytes;
    }
    return result;
  }
  UNJAM_PORTABLE Signature expected(u32 peer) const {
    return signature(&PeerSplit::output_bytes, peer);
  }
  UNJAM_PORTABLE bool agrees(u32 peer, const Header& header) const {
    return header.signature == expected(peer) && header.history == space_.work.seq.history;
  }

  UNJAM_PORTABLE Watch read(u32 peer, Header& header) const {
    HeaderWords words{};
    const Watch watch = read_header(link_.control_from(peer), channel_seq(), words);
    header = cuda::std::bit_cast<Header>(words);
    return watch;
  }

  // For one thread. The root latches the call's plan version, and the other members read it from
  // their leader's header.
  UNJAM_PORTABLE Progress find_plan_version(Watch& watch) {
    PlanVersionState& version_state = space_.version_state;
    u32 plan_version = 0;
    if (version_state.leader == shape().self) {
      watch = latch_plan_version(*version_state.version_latch, *version_state.version_table,
                                 space_.work.seq.ordinal, version_state.is_first, plan_version);
    } else {
      Header header{};
      watch = read(version_state.leader, header);
      plan_version = header.signature.plan_version;
    }
    if (watch) return Progress::kBlocked;
    if (plan_version == version_state.plan_version) return Progress::kMoved;
    if (plan_version != 0 && plan_table_in(*version_state.version_table, plan_version) == nullptr)
      return Progress::kMismatch;
    version_state.plan_version = static_cast<u8>(plan_version);
    return Progress::kPlanSwitched;
  }

  UNJAM_PORTABLE Progress send_headers(Watch& watch) {
    const WorkItem& work = space_.work;
    if (work.operation.adaptive) {
      const auto found = static_cast<Progress>(
          block_.reduce_max(block_.is_leader() ? static_cast<u64>(find_plan_version(watch)) : 0));
      if (found != Progress::kMoved) return found;
    }
    for (u32 p = block_.thread_index(); p < members() && !watch; p = next_index<Block>(p)) {
      watch = link_.poll_header_room(p, channel_seq());
    }
    if (block_.any(static_cast<bool>(watch))) return Progress::kBlocked;
    const bool adverts = work.operation.large && !cursor_.simple;
    if (adverts) {
      // Only one thread reads the advert, because it may change and all members must get the same
      // value. Pairs with StagingManager::advertise.
      if (block_.is_leader())
        space_.own_advert = low_half(system_atomic(work.advert->local).load(kAcquire));
      block_.sync();
    }
    // The post warps write the headers while the other warps prepare the first step.
    for (u32 p = index_in_role(block_, WarpRole::kPost); p < members(); p = next_index<Block>(p)) {
      block_.await_stream();
      Header header{signature(&PeerSplit::input_bytes, p),
                    scale_of(work.operation),
                    work.seq.history,
                    adverts ? space_.own_advert : 0,
                    0,
                    0,
                    0};
      if (work.operation.adaptive)
        header.signature.plan_version = space_.version_state.plan_version;
      link_.write_header(p, channel_seq(), cuda::std::bit_cast<HeaderWords>(header));
      if (p == shape().self) space_.scale[p] = header.scale;
    }
    cursor_.step = 1;
    has_sent_headers_ = true;
    return Progress::kMoved;
  }

  // Data still queued in this process would be lost if the process ended, so a work item lasts
  // until its remote members have acknowledged the data. They can finish the call without its last
  // credits.
  UNJAM_PORTABLE void await_delivery(Watch& watch) {
    if (!std::exchange(awaits_delivery_, true)) link_.request_delivery(channel_seq());
    if (!watch) watch = link_.poll_delivery(channel_seq());
  }

  // A tagged call starts only once all members have it, so waiting for every member's header costs
  // a sender little.
  UNJAM_PORTABLE bool needs_header_of(u32 peer) const {
    u64 sources = shape().tagged ? bit(peer) : bit(shape().self);
    UNJAM_NO_UNROLL
    for (u32 i = 0; i < space_.move_count; ++i) sources |= space_.moves[i].from;
    return contains(sources, peer);
  }

  // Checks every header that has arrived, and returns this thread's vote bits. A work item needs
  // the headers of the members that it takes data from. A negotiation needs all of them.
  UNJAM_PORTABLE u32 read_headers(Watch& watch, bool negotiates) {
    u32 vote_bits = 0;
    for (u32 p = index_in_role(block_, WarpRole::kHeaders); p < members();
         p = next_index<Block>(p)) {
      const bool is_self = p == shape().self;
      if (is_self && has_sent_headers_ && !negotiates)
        continue;  // A post warp may still be writing it.
      Header header{};
      if (const Watch missing = read(p, header)) {
        vote_bits |= kHeaderMissing;
        if (negotiates || needs_header_of(p)) watch = missing, vote_bits |= kNeededHeaderMissing;
        continue;
      }
      space_.scale[p] = header.scale;
      space_.advert[p] = header.advert;
      vote_bits |= (agrees(p, header) ? 0 : kDiffers) | (header.advert == 0 ? kHasNoAdvert : 0);
    }
    return vote_bits;
  }

  // Chooses the slots from all members' headers. A channel switches to Simple
  // only if every header has a staging advert, so all members decide alike. A lane that holds only
  // part of its group has its adverts from the start.
  UNJAM_PORTABLE Progress negotiate(Watch& watch) {
    block_.sync();
    const u32 vote_bits = block_.reduce_or(read_headers(watch, true));
    if ((vote_bits & kDiffers) != 0) return Progress::kMismatch;
    if ((vote_bits & kNeededHeaderMissing) != 0) return Progress::kBlocked;
    if (!cursor_.simple && (vote_bits & kHasNoAdvert) == 0) {
      cursor_.simple = true;
      acquire_peer_memory();
      for (u32 p = block_.thread_index(); p < members(); p = next_index<Block>(p)) {
        const Peer& peer = space_.work.end.peers[p];
        space_.link.counts[p].staging = peer.is_remote
                                            ? slots_to_remote_members()
                                            : peer.heap + (space_.advert[p] - 1) * kHeapGrain;
      }
    }
    note_headers_checked(vote_bits);
    return Progress::kMoved;
  }

  UNJAM_PORTABLE void note_headers_checked(u32 vote_bits) {
    headers_checked_ = true;
    // With a plan table, the lane may hold only part of the group.
    if ((vote_bits & kHeaderMissing) == 0 && !is_from_table()) block_.all_peers_arrived();
  }

  struct alignas(8) StepsResult {
    u32 steps;
    Progress end;
    u8 step_flags;
  };

  // Runs the step that the block has just voted on, and more while the peers keep up, to a total of
  // `limit`. A large call spends its time in this loop. It is out of line so that the daemon's
  // other state does not occupy registers during each move.
  //
  // The warp roles work in parallel and meet in one vote for each step: the post warps publish a
  // step while other warps poll for the next. The warps that prepare the next step join the move
  // late.
  static UNJAM_OUT_OF_LINE StepsResult run_steps(Block block, InterpreterSpace& space, u64 step,
                                                 u32 side, bool simple, bool has_more, u32 limit) {
    constexpr u32 kTries = 16;
    block.assume_shared(&space);
    Interpreter own(block, space);
    Link<Block>& link = own.link_;
    own.cursor_.simple = simple;
    link.skip_sides(side);
    UNJAM_NO_UNROLL
    for (u32 done = 1;; ++done) {
      if (has_more) own.prepare_step(step + done, link.side() ^ 1);
      block.move(space.steps[link.side()]);
      simple ? link.commit_simple() : link.commit_ll(own.channel_seq());
      if (!has_more) return {done, Progress::kDone, 0};
      if (done == limit) return {done, Progress::kMoved, own.step_flags_};

      const bool is_signalled =
          index_in_role(block, WarpRole::kControl) == 0 && space.preempt_signal.poll();
      const u32 vote_bits =
          block.reduce_or(own.step_flags_ | (link.poll(true, kTries) ? kLinkNotReady : 0) |
                          (is_signalled ? kIsSignalled : 0));
      if ((vote_bits & (kLinkNotReady | kIsSignalled)) != 0) {
        block.sync();  // The caller's copy of `block` has not counted that vote; see GpuBlock.
        return {done, (vote_bits & kIsSignalled) != 0 ? Progress::kSignalled : Progress::kMoved,
                own.step_flags_};
      }
      has_more = (vote_bits & kHasMore) != 0;
    }
  }

  UNJAM_PORTABLE std::byte* slots_to_remote_members() const {
    // Ordered by the acquire in send_headers, which has found an advert.
    const u64 remote = system_atomic(space_.work.advert->remote).load(kRelaxed);
    return cuda::std::bit_cast<std::byte*>(remote + shape().remote_staging_bytes());
  }

  // Computes the transfers and the link's traffic for the cursor position `step`, and sets this
  // thread's step_flags_.
  UNJAM_PORTABLE void prepare_step(u64 step, u32 side) {
    const Operation& operation = space_.work.operation;
    const u32 chunk_bytes = uses_simple() ? shape().simple_slot_bytes : shape().ll_slot_bytes;
    u32 vote_bits = 0;
    for (u32 i = index_in_role(block_, WarpRole::kMoves); i < space_.move_count;
         i = next_index<Block>(i)) {
      const Move& move = space_.moves[i];
      const Chunk chunk = chunk_in_step(move, step - 1, space_.stride, chunk_bytes);
      Transfer& transfer = space_.transfers[side][i];
      transfer.bytes = chunk.bytes;
      if (chunk.done) continue;
      vote_bits |= kUnfinished | (chunk.offset + chunk.bytes != move.bytes ? kHasMore : 0);
      if (chunk.bytes == 0) continue;
      if (move.from != 0 || move.action != Action::kCopy) vote_bits |= kTakes;
      transfer = {nullptr, nullptr, move.from, move.partials, move.to, 0, chunk.bytes, move.action};
      if (move.input_at != kNowhere)
        transfer.input = operation.input + move.input_at + chunk.offset;
      if (move.output_at != kNowhere) {
        transfer.output = operation.output + move.output_at + chunk.offset;
      }
      transfer.skip_copy_in_place();
      for (u64 rest = move.from; rest != 0; rest = clear_lowest_bit(rest)) {
        link_.traffic_with(ctz(rest), side).take_bytes = chunk.bytes;
      }
      for (u64 rest = move.to; rest != 0; rest = clear_lowest_bit(rest)) {
        link_.traffic_with(ctz(rest), side).send_bytes = chunk.bytes;
      }
    }
    step_flags_ = static_cast<u8>(vote_bits);
  }

  Block& block_;
  InterpreterSpace& space_;
  Link<Block> link_;
  Cursor cursor_{};
  // These are not saved. A resumed work item computes them again.
  bool has_sent_headers_ = false;  // Since it was opened.
  bool awaits_delivery_ = false;
  bool headers_checked_ = false;
  bool step_prepared_ = false;
  u8 step_flags_ = 0;  // This thread's vote bits for the prepared step.
};

}  // namespace unjam::core

#pragma once

// The daemon: what one block does from its launch until it exits. Start reading at run_daemon.
//
// A launch first tries the short way to what it is for, with waits of a few microseconds. If a peer
// is late, or the call is staged, the block becomes a Worker, and can then serve every call.

#include "daemon_kernel/worker.hpp"

namespace unjam::core {

// How far a block has come with its inline work items.
struct InlinePosition {
  u32 done;
  bool is_through;
};

// Only the first block looks out for urgent calls, which it does as a Worker.
UNJAM_PORTABLE DirectLimits entry_limits(const RankView& rank, u32 block_index) {
  constexpr u8 kChunks = 64;  // A longer work item goes on in a Worker too.
  const bool hands_over = rank.polls_preempt_signal && block_index == 0;
  return {entry_budget_ns(rank), hands_over ? u8{1} : kChunks,
          hands_over ? kUrgentChunkHalvings : u8{0}, true, false};
}

// After an inline work item's entry is done. With `ends_block`, it was the block's last of `done`.
template <class Block>
UNJAM_PORTABLE void finish_inline(Block& block, const LaunchArgs& args, const Entry& entry,
                                  bool ends_block, u32 done) {
  if (ends_block) block.about_to_exit();
  if (!block.is_leader()) return;
  const auto counted = [&](auto work) {
    entry.index == 0 ? args.rank.count(counter_of(entry.plan.protocol), work) : work();
  };
  if (!ends_block) return counted([&] { entry.finish(); });
  SubmissionOps(args.rank).end_block(
      args.submission, done, [&] { counted([] { device_fence(); }); },
      [&] { entry.finish(kFencedRelease); });
}

// For a single call with a block for each work item, which is one chunk. That is the usual case. It
// is compiled apart from the other entries, since it reads the launch's arguments where they are.
template <Protocol kProtocol, class Block>
UNJAM_PORTABLE bool enter_only_item(Block& block, WorkerSpace& space, const LaunchArgs& args,
                                    u32 block_index) {
  const CallSpec& call = args.first.call;
  const Entry entry{call, args.first.fast_plan, seq_of(call), block_index, false};
  DirectLimits limits = entry_limits(args.rank, block_index);
  limits.chunks = 1;
  if (!enter_work_item<kProtocol>(block, space.runner, entry, limits)) return false;
  finish_inline(block, args, entry, args.role == Role::kRun, 1);
  return true;
}

// A block runs its work items in turn, and its sends wait for their receivers' offers. So it first
// makes the offers of the receives that it would come to later.
template <class Block>
UNJAM_PORTABLE void offer_later_receives(Block& block, WorkerSpace& space, const LaunchArgs& args,
                                         u32 block_index) {
  UNJAM_NO_UNROLL
  for (u32 number = block_index + args.blocks; number < args.work_item_count();
       number += args.blocks) {
    if (number < args.first_direct_receive) continue;
    InlineWorkItems<Block>(block, space.own, args, number).load();
    if (space.own.fast_plan.protocol == Protocol::kDirect &&
        space.own.call.operation.collective == Collective::kReceive)
      enter_loaded_item(block, space.runner, space.own, {0, 0, 0, false, false}, false);
    block.sync();
  }
}

// Runs the block's inline work items, and counts them in `done`, until one stops. Returns whether
// all are done.
template <class Block>
UNJAM_PORTABLE bool enter_items(Block& block, WorkerSpace& space, const LaunchArgs& args,
                                u32 block_index, u32& done) {
  InlineWorkItems<Block> own(block, space.own, args, block_index);
  if (args.first_direct_receive != 0) offer_later_receives(block, space, args, block_index);
  UNJAM_NO_UNROLL
  for (;; own.advance()) {
    own.load();
    if (space.own.fast_plan.protocol == Protocol::kStaged ||
        !enter_loaded_item(block, space.runner, space.own, entry_limits(args.rank, block_index),
                           own.is_in_batch()))
      return false;
    finish_inline(block, args, entry_of(space.own), own.is_last() && args.role == Role::kRun,
                  ++done);
    if (own.is_last()) return true;
    block.sync();  // Before the next load.
  }
}

// Tells the peers of the gated call that this member has come, and returns whether they all come
// soon.
template <class Block>
UNJAM_PORTABLE bool passes_gate(Block& block, const LaunchArgs& args) {
  const Gate gate(args.first.call, seq_of(args.first.call));
  const u32 members = args.first.call.shape.members;
  block.await_stream();
  for (u32 p = block.thread_index(); p < members; p = next_index<Block>(p)) gate.tell(p);
  Spin<Block> spin(block, entry_budget_ns(args.rank));
  bool is_late = false;
  for (u32 p = block.thread_index(); p < members && !is_late; p = next_index<Block>(p))
    is_late = !spin.until([&] { return gate.has_come(p); });
  return !block.any(is_late);
}

// Returns true, having ended the block, if the call that a stream waits for succeeds soon. Its sync
// guard is running it.
template <class Block>
UNJAM_PORTABLE bool ends_wait_soon(Block& block, const LaunchArgs& args) {
  const SubmissionOps submissions(args.rank);
  const auto has_finished = [&] { return submissions.has_finished(args.awaited); };
  const bool is_over = block.is_leader() &&
                       Spin<Block>(block, entry_budget_ns(args.rank)).until(has_finished) &&
                       !submissions.may_have_failed(args.awaited);
  if (is_over) submissions.add(args.submission, kCountPerBlock, false);
  return block.any(is_over);
}

// For every launch but that of a single entry. Returns whether the block has ended. Otherwise it
// sets the block's position for a Worker.
template <class Block>
UNJAM_PORTABLE bool take_short_way(Block& block, WorkerSpace& space, const LaunchArgs& args,
                                   u32 block_index, InlinePosition& position) {
  if (args.role == Role::kGate) return passes_gate(block, args);
  if (args.calls == 0)
    return args.role == Role::kWait && args.awaited.inline_args && ends_wait_soon(block, args);
  position.is_through = enter_items(block, space, args, block_index, position.done);
  return position.is_through && args.role == Role::kRun;
}

// The body of the daemon kernel. `with_block(use)` calls `use` with a new Block and its
// WorkerSpace. The parts share nothing else, so that none makes the GPU spill another's registers.
template <class WithBlock>
UNJAM_PORTABLE void run_daemon(WithBlock with_block, const LaunchArgs& args, u32 block_index) {
  InlinePosition position{0, true};
  const Protocol protocol = args.role == Role::kGate ? Protocol::kStaged : args.only_protocol;
  if (protocol == Protocol::kLl) {
    position.is_through = with_block([&](auto& block, WorkerSpace& space) {
      return enter_only_item<Protocol::kLl>(block, space, args, block_index);
    });
  } else if (protocol == Protocol::kDirect) {
    position.is_through = with_block([&](auto& block, WorkerSpace& space) {
      return enter_only_item<Protocol::kDirect>(block, space, args, block_index);
    });
  } else if (with_block([&](auto& block, WorkerSpace& space) {
               return take_short_way(block, space, args, block_index, position);
             })) {
    return;
  }
  if (protocol != Protocol::kStaged && position.is_through) {
    if (args.role == Role::kRun) return;
    position.done = 1;
  }
  with_block([&]<class Block>(Block& block, WorkerSpace& space) {
    InlineWorkItems<Block> own(block, space.own, args, block_index + position.done * args.blocks);
    block.sync();
    if (args.role == Role::kGate || (protocol != Protocol::kStaged && !position.is_through))
      own.load();
    Worker<Block>(block, space, args, block_index, own, position.done, !position.is_through).run();
    return true;
  });
}

}  // namespace unjam::core

#pragma once

// The data structures that the host and the daemon of one rank share.

#include <array>

#include "collectives/planner/fast_plan.hpp"
#include "daemon_kernel/trace.hpp"
#include "scheduler/seq_reservation.hpp"
#include "scheduler/tag_matcher.hpp"
#include "scheduler/working_set.hpp"

namespace unjam::core {

// A ring of submission slot numbers, used for the submission and completion queues. It never fills,
// because it has an entry for every slot and a submission is in it at most once. An entry is a
// flagged word, with its position as the flag.
struct SlotQueue {
  u64* entries;
  u32 mask;

  // Whatever the writer did before is published, unless `order` is relaxed. Pairs with try_read.
  UNJAM_PORTABLE void write(u32 position, u32 value, cuda::memory_order order = kRelease) const {
    system_atomic(entries[position & mask]).store(flagged(position, value), order);
  }
  UNJAM_PORTABLE bool try_read(u32 position, u32& value) const {
    const u64 entry = system_atomic(entries[position & mask]).load(kAcquire);
    value = low_half(entry);
    return belongs_to(entry, position);
  }
};

// A flag next to the slot number in the completion queue.
constexpr u32 kCompletionFailed = 1U << 31;
// A flag in the device's submission queue: the submission has already stalled on the fast path.
constexpr u32 kFastPathTried = 1U << 31;

// Only submissions in the first slots can take the fast path. The host uses the lowest free slot.
constexpr u32 kFastPathSlots = 64;

// A submission's calls, as the host wrote them. In host memory, by slot.
struct SqEntry {
  SubmissionRef submission;
  u64 count;
  CallSpec* calls;  // Null if there is just `single`.
  Task* tasks;      // Room for them on the device.
  // Daemon writes: the slot's last submission that its stream is known to have reached.
  u64 reached_id;
  u64 held_id;      // Daemon writes: the last one whose launch holds its stream after a failure.
  u64 released_id;  // Host writes: the last one whose launch may stop holding its stream.
  CallSpec single;
};

// A submission's progress. On the device, by slot.
struct SubmissionState {
  u64 completion_count;
  u64 done_id;      // The slot's last async submission to have finished.
  u64 retired_id;   // Its last to have retired, which may come later if it is inline.
  u64 failed_id;    // Its last async submission to have failed.
  u64 admitted_id;  // The slot's last submission whose calls have all been admitted.
  u32 opened;       // One block of its launch has taken charge.
  // 1 while a replay of a captured async submission is unfinished.
  u32 replaying;
};

// The first three count calls, and are in the order of Protocol.
enum class Counter : u8 { kStagedCalls, kLlCalls, kDirectCalls, kPreemptions, kContextSaves };
constexpr u32 kCounters = 5;

// A background launch runs on one of two *launch slots*, each with its own stream, so that more
// blocks can start while an earlier launch is still running.
constexpr u32 kLaunchSlots = 2;

// Flags for how a background launch ended. The launch's number is stored above them.
constexpr u64 kExitMoved = 1;
constexpr u64 kExitLeftEnqueued = 2;  // Submissions that a stream announced are unfinished.
constexpr u64 kExitStalled = 4;
constexpr u32 kExitBits = 3;

// The control words between the host and the daemon, in host memory. Where several blocks write one
// word, each writes a value that was never used before, and the host acts on any change.
struct ControlBlock {
  // Host writes. High half: calls of announce_failure so far. Low half: groups released so far.
  alignas(128) u64 control;
  u64 rescued;        // The sync guards of submissions up to this id may exit.
  u64 mapping_epoch;  // Grows when memory that a graph's direct calls use has been freed.
  // Both write: the id of the last urgent submission to become ready. It is only a hint.
  alignas(128) u64 preempt_signal;
  // Daemon writes.
  alignas(128) u64 quiescent;  // The number of released groups that no worker can still refer to.
  u64 doorbell;                // A stream has announced an async submission.
  u64 help;                    // There is more work than workers.
  u64 stall;                   // A launch that must stay has seen no progress for a long time.
  u64 alarm;                   // Some LaneControl shows a mismatch.
  u64 held;                    // Some SqEntry has a new held_id.
  u64 overdue;                 // The id of a captured submission that ran out of time.
  u64 overrun;  // The id of a captured submission that was replayed while unfinished.
  std::array<u64, kLaunchSlots> exits;
  std::array<u64, kCounters> counters;  // May lag or step back for a moment.
  // Host writes: the plans of fast path submissions, by slot.
  alignas(128) std::array<FastPlan, kFastPathSlots> fast_plans;
};

// The dispatcher's state between visits. Only the block that holds `lock` touches the other fields.
struct DispatcherState {
  u32 lock;
  u32 host_sq_read;
  u32 device_sq_read;
  u32 failures_seen;
  u32 quiescence_reported;
  u32 tagged_lanes;
  u32 partial_slot;  // 1 + the slot of a batch that is partly admitted, or 0.
  bool skipped_upkeep;
  u64 partial_calls_read;
  // A *sweep* checks every parked lane once, over several visits. The current one ends at the
  // serial `sweep_end`. The next two fields are the numbers of released groups when it began and
  // when the previous sweep began.
  u64 sweep_end;
  u32 released_before_sweep;
  u32 released_and_swept;
  u64 swept_ns;  // These two are kept only while lanes are parked.
  u64 took_calls_ns;
};

// The daemon's state in device memory. It starts as all zeros.
struct RankState {
  alignas(128) DispatcherState dispatcher;
  alignas(128) u64 dispatcher_visited_ns;
  u64 progress_ns;  // When any worker last moved a work item.
  u32 workers;      // Blocks that may be scanning the task queue.
  u32 device_sq_written;
  u32 completions_written;
  u32 events_written;
  // High half: async submissions that streams have announced. Low half: those still unfinished.
  u64 enqueued;
  u64 signals;                                    // Source of fresh values for the control block.
  std::array<u32, kLaunchSlots> resident_blocks;  // Blocks that have begun and not ended.
  std::array<u32, kLaunchSlots> exit_counts;
  std::array<u32, kLaunchSlots> exit_flags;
  std::array<u64, kCounters> counters;
  alignas(128) std::array<TagBucket, kTagBuckets> buckets;
  ActiveLanes active;
  Ratings ratings;  // Only the dispatcher uses this and `parked`.
  ParkedLanes parked;
};

// Pointers to all of a rank's shared state, and the daemon's settings. Every launch gets a copy.
struct RankView {
  RankState* state;
  SubmissionState* submissions;
  ControlBlock* control_block;
  SqEntry* sq_entries;
  SlotQueue host_sq;      // From the host: submissions whose buffers are ready.
  SlotQueue device_sq;    // From the device: submissions that their streams have reached.
  SlotQueue completions;  // To the host.
  TraceRing* trace;       // Null unless UNJAM_TRACE is set.
  Timing timing;
  u32 max_blocks;
  Policy policy;
  // A launch whose submission has failed stays until the host releases it.
  bool holds_on_failure;
  bool polls_preempt_signal;  // In a launch's copy: the rank has had an urgent submission.

  // Tells the host of something through one of the control block's words.
  UNJAM_PORTABLE void signal(u64& word) const {
    const u64 fresh = device_atomic(state->signals).fetch_add(1, kRelaxed) + 1;
    system_atomic(word).store(fresh, kRelease);  // Pairs with FlagWatcher::read.
  }

  UNJAM_PORTABLE void record(const TraceEvent& event) const {
    // Only hands out positions.
    trace->write(device_atomic(state->events_written).fetch_add(1, kRelaxed), event);
  }

  // Runs `meanwhile` while the new value is on its way.
  template <class Meanwhile>
  UNJAM_PORTABLE void count(Counter counter, Meanwhile meanwhile) const {
    const auto index = static_cast<u32>(counter);
    // Statistics order nothing. Read by DaemonMemory::counter.
    const u64 value = device_atomic(state->counters[index]).fetch_add(1, kRelaxed) + 1;
    meanwhile();
    system_atomic(control_block->counters[index]).store(value, kRelaxed);
  }
  UNJAM_PORTABLE void count(Counter counter) const {
    count(counter, [] {});
  }
};

// The arguments of the kernel that runs SubmissionOps::enqueue.
struct EnqueueArgs {
  SubmissionRef submission;
  SeqReservation* reservations;
  u32 reservation_count;
  u32 calls;
};

// A longer batch goes through the dispatcher.
constexpr u32 kMaxInlineWorkItems = 1024;

// What a launch of the daemon is for, which decides when it exits.
enum class Role : u8 {
  kBackground,  // Serves while there is progress, and may leave work unfinished.
  kRun,         // Announces `submission`, unless that is enqueued, and serves until it is done.
  kWait,        // Serves until `awaited` is done; `submission` only accounts for its blocks.
  // Like kWait, but on one of our streams, so that a device sync waits for `awaited`. The host can
  // tell it to exit early.
  kSyncGuard,
  // Serves until the peers of the next launch's call have come; see gate.hpp. It has that launch's
  // arguments, and nothing counts its block.
  kGate,
};

// The arguments of one launch of the daemon.
struct LaunchArgs {
  RankView rank;
  Role role;
  u32 blocks;
  u32 launch_slot;
  u64 launch_number;  // Its number on that launch slot.
  u64 timeout_ns;     // Set only in a graph, where the host cannot keep time.
  SubmissionRef submission;
  SubmissionRef awaited;
  // That of `first`, if it is the only call and has a block for each work item, which is one chunk.
  // Otherwise kStaged.
  Protocol only_protocol;
  bool has_gate;  // The device launches for_gate() first.
  u32 calls;      // Of an inline submission, which the rest is for. Otherwise 0.
  // In a batch whose blocks have several work items: the first receive that may be direct, or 0.
  u32 first_direct_receive;
  // A batch's work items, in host memory. Null if there is only one call, which is in `first`.
  EntryItem* work_items;
  EntryItem first;

  UNJAM_PORTABLE u32 work_item_count() const { return low_half(goal().total); }
  // The submission that the launch waits for.
  UNJAM_PORTABLE const SubmissionRef& goal() const {
    return awaited.id != 0 ? awaited : submission;
  }

  LaunchArgs for_gate() const {
    LaunchArgs gate = *this;
    gate.role = Role::kGate;
    gate.blocks = 1;
    return gate;
  }
};

}  // namespace unjam::core

#pragma once

// A call as the daemon sees it.

#include "collectives/executor/signature.hpp"
#include "collectives/planner/fast_plan.hpp"

namespace unjam::core {

struct Lane;

// Identifies a *submission*: what the host hands to the daemon and gets one completion for. That is
// a call, a batch, or a stream's wait.
struct SubmissionRef {
  u64 id;     // Increases with every submission of the rank.
  u64 total;  // The completion count at which it is complete; see daemon_kernel/submission_ops.hpp.
  u32 slot;
  bool async : 1;          // It has no launch of its own that waits for it.
  bool enqueued : 1;       // A kernel of its own announces it to the dispatcher, in stream order.
  bool captured : 1;       // Part of a CUDA graph: it runs once per replay, unseen by the host.
  bool reserves_seqs : 1;  // A one-thread kernel reserves its calls' sequence numbers.
  // Its own launch, or its sync guard, gets the calls as arguments, and starts before the
  // dispatcher has seen them.
  bool inline_args : 1;
  bool urgent : 1;  // A call's priority is above 0, so busy workers get a PreemptSignal.
  // It is a single async work item of the LL protocol, which the worker that reads it may run at
  // once.
  bool fast_path : 1;
};

// Who gives a call its sequence number.
enum class Numbering : u8 {
  kHost,
  // A kernel on its stream, since a graph may be replayed at any time; see seq_reservation.hpp.
  kReservation,
  kTag,  // The root of the lane's tree, once all have the call.
};

constexpr u32 kNoLimit = ~0U;

// What the host writes for each call.
struct CallSpec {
  Operation operation;
  FastPlan* direct_plan;  // In host memory. Null unless this member offers the direct protocol.
  Lane* lane;
  std::byte* inbox;  // This and the shape repeat the lane's, to spare the entry a load.
  LaneShape shape;
  // This many of the lane's work items just before the call's own may still be unfinished when it
  // starts. Earlier ones must have finished, because they may use its buffers.
  u32 dependency_distance;
  SeqNum seq;  // For kReservation, the offset in the reservation until resolve_seq has run.
  union {
    u64 tag;
    SeqNum* origin;  // For kReservation: the start of the reserved range.
  };
  u64 id;  // Increases with every call of the rank; 0 in a graph.
  // The last unfinished call with the same tag, if it is in another submission. It must match
  // first.
  u64 previous_id;
  u64 previous_submission_id;
  union {
    u32 previous_submission_slot;
    u32 factor;  // For kReservation: SeqDelta::factor of the reservation's earlier calls.
  };
  Numbering numbering;
  std::int8_t priority;
};
static_assert(sizeof(CallSpec) == 144);

// All that a block needs to run one work item without the dispatcher.
struct EntryItem {
  CallSpec call;
  u64 index;  // Among the call's work items.
  FastPlan fast_plan;
};

// A call that the dispatcher has admitted, in device memory. Workers read `call`, `submission` and
// `origin`. Only the dispatcher uses the rest.
struct Task {
  CallSpec call;
  SubmissionRef submission;
  Task* next;  // In its tag's bucket, and later in its lane's backlog.
  Task* outbox_next;
  Task* outbox_previous;
  SeqNum origin;       // The start of the reservation that begins with this call, if any.
  u64 ready;           // The mask of children whose whole subtrees have the call.
  u32 matching_since;  // Lane::grants when it became the oldest call with its tag.
  bool unblocked;      // Its predecessor with the same tag has arrived.
  bool is_matching;
  bool in_outbox;
};
static_assert(sizeof(Task) == 224);

}  // namespace unjam::core

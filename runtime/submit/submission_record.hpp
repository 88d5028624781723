#pragma once

#include "runtime/call_sites/site.hpp"
#include "runtime/groups/group_state.hpp"
#include "runtime/submit/completion_state.hpp"

namespace unjam::core {

// A call outside graphs, as reports describe it.
struct StartedCall {
  GroupState* group;
  HostLane* lane;
  u64 number;  // Its tag, or else how many calls its lane had before it.
  u64 count;   // For an uneven all-to-all, the larger of the totals that it sends and receives.
  Collective collective;
  DataType type;
  u16 root;
  Site site;
  Collective kind;  // As messages name it.
};

// The host's record of a *submission*: a call, a batch or a wait that the daemon has been given.
struct SubmissionRecord {
  SubmissionRef submission{};       // Its id is 0 while the slot is free.
  u64 calls = 0;                    // The program's. It is 0 for a wait, and for the library's own.
  std::vector<GroupState*> groups;  // In no order.
  std::vector<StartedCall> started;
  std::shared_ptr<CompletionState> completion;  // Null if no Work refers to it.
  // See DescriptorMemory, for the next too. A sync guard shares that of its inline submission.
  std::shared_ptr<std::byte> host_memory;
  Arena::Allocation device_memory;
  // For such a sync guard: the groups whose lanes it may touch, even after their calls have ended.
  std::vector<GroupState*> touched_groups;
  std::vector<std::shared_ptr<void>> exports;  // Which peers must keep mapped.
  GraphEnd graph_end;
  std::shared_ptr<Chain> start;  // In a graph, what a wait on another stream must come after.
  bool awaited = false;          // In a graph, something waits for it, so it ends with the graph.
  bool has_sync_guard = false;
  std::optional<u32> guard_stream;                            // If it is a sync guard.
  std::shared_ptr<const CompletionState> awaited_completion;  // If it is a wait.

  // For the monitor.
  u64 order = 0;                 // Among the rank's starts; but see CompletionState::order.
  std::optional<Stream> stream;  // Unless each thread has its own.
  std::vector<pid_t> sleepers;   // Threads that wait for it with no time limit.
  bool reported = false;         // A stall report has covered it.
  // If that report gave its age, its `since` at the time. Its end is then reported too.
  std::optional<Clock::time_point> stalled_since;
  std::optional<Clock::time_point> failure_seen_at;  // By SubmissionTable::end_unreached_failures.
  Clock::time_point since;
  Clock::time_point deadline = Clock::time_point::max();
  Nanoseconds timeout{};
  struct {
    const GroupState* group;
    Operation operation;
    std::optional<u64> tag;
    Site site;
  } first{};  // Of its calls.

  // The id of the submission that it waits for, or 0.
  u64 awaited_id() const { return awaited_completion ? awaited_completion->submission.id : 0; }
};

}  // namespace unjam::core

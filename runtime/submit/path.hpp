#pragma once

// Chooses how a submission reaches the daemon's workers. These functions change nothing.

#include <span>

#include "runtime/groups/request.hpp"
#include "runtime/submit/submit_mode.hpp"

namespace unjam::core {

enum class Path : u8 {
  // Through a submission queue and the dispatcher. Any submission can go this way.
  kQueued,
  // A blocking submission runs from its kernel's arguments, and is queued only if a peer is late.
  // An async one is queued, and runs from its sync guard's arguments.
  kInline,
  // A small async call that the dispatcher runs by the LL protocol, without making a task of it.
  kAsyncFastPath,
};

// What is fixed for a context.
struct PathLimits {
  u32 max_blocks;
  u64 max_ll_bytes;
  u64 min_gated_bytes;
  bool allows_entries;  // They cannot be traced, or preempted at every step.
  bool allows_async_fast_path;

  static PathLimits of(const CommState& comm);
  // How many blocks a launch gets for so many work items.
  u32 blocks_for(u64 work_items) const { return low_half(std::min<u64>(work_items, max_blocks)); }
};

// What is known only once the submission has its slot and its sequence numbers.
struct QueueState {
  u32 slot;
  bool is_idle;  // No other submission is pending.
  bool reserves_seqs;
};

u64 work_items_of(std::span<const Request> requests);
bool is_urgent(std::span<const Request> requests);

// Whether the call takes the LL protocol, if a worker gets it straight from the host.
bool takes_ll(const PathLimits& limits, const Request& request);
// Whether an inline submission gets a Gate.
bool needs_gate(const PathLimits& limits, std::span<const Request> requests);
// Whether choose_path may give kInline. It always does then for a blocking submission.
bool fits_inline(const PathLimits& limits, std::span<const Request> requests,
                 const SubmitMode& mode);
Path choose_path(const PathLimits& limits, std::span<const Request> requests,
                 const SubmitMode& mode, const QueueState& queue);

}  // namespace unjam::core

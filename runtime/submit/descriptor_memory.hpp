#pragma once

// The memory from which the daemon reads a submission's calls. A single call fits its slot in the
// submission queue. A batch, and any call's splits or plan table, need memory of their own.

#include <span>

#include "runtime/submit/path.hpp"
#include "runtime/submit/submission_record.hpp"

namespace unjam::core {

class DescriptorMemory {
 public:
  // Allocates all that the functions below need, which may call CUDA.
  DescriptorMemory(CommState& comm, std::span<const Request> requests, bool is_inline);

  // Points the slot's queue entry, and `enqueue`, to the submission's arrays. Returns the calls.
  std::span<CallSpec> lay_out(u32 slot, EnqueueArgs& enqueue);
  // The request as the daemon sees it, but for its sequence number.
  CallSpec describe(const Request& request);
  // For Path::kInline: puts the numbered calls' work items in the launch's arguments.
  void list_work_items(const PathLimits& limits, std::span<const CallSpec> calls, LaunchArgs& args);
  // The record then keeps the memory until the submission ends.
  void move_to(SubmissionRecord& record);

 private:
  bool is_batch() const { return requests_.size() > 1; }
  template <class Entry>
  Entry* take(u64 count);
  template <class Entry>
  void* copy_table(const std::vector<Entry>& table);

  DaemonMemory& daemon_;
  std::span<const Request> requests_;
  Arena::Allocation host_;
  Arena::Allocation device_;     // A batch's tasks.
  std::byte* unused_ = nullptr;  // The rest of host_.
};

}  // namespace unjam::core

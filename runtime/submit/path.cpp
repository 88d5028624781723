#include "runtime/submit/path.hpp"

#include <algorithm>

namespace unjam::core {

PathLimits PathLimits::of(const CommState& comm) {
  const RankView& view = comm.daemon.view();
  const DeviceTraits& traits = comm.device->traits();
  // A gate's launch would block its caller.
  const u64 min_gated_bytes =
      traits.waiting == Waiting::kOnStream ? traits.min_gated_bytes : ~u64{0};
  return {view.max_blocks, traits.max_ll_bytes, min_gated_bytes,
          view.policy != Policy::kEveryStep && view.trace == nullptr,
          view.policy == Policy::kSticky};
}

u64 work_items_of(std::span<const Request> requests) {
  u64 work_items = 0;
  for (const Request& request : requests) work_items += request.operation.work_items;
  return work_items;
}

bool is_urgent(std::span<const Request> requests) {
  return std::ranges::any_of(requests, [](const Request& request) { return request.priority > 0; });
}

bool takes_ll(const PathLimits& limits, const Request& request) {
  const Operation& operation = request.operation;
  return limits.allows_entries && request.plan->fast_plan.protocol == Protocol::kLl &&
         operation.count * size_of(operation.type) <= limits.max_ll_bytes && !request.tag &&
         !operation.scale_is_address;
}

bool needs_gate(const PathLimits& limits, std::span<const Request> requests) {
  const Request& request = requests.front();
  const Operation& operation = request.operation;
  const Extent extent = extent_of(operation.collective, request.lane->shape.members, true);
  u64 bytes = operation.count * size_of(operation.type) * std::max(extent.input, extent.output);
  if (operation.collective == Collective::kAllToAllUneven) {
    for (const PeerSplit& split : request.splits) bytes += split.input_bytes;
  }
  return requests.size() == 1 && bytes >= limits.min_gated_bytes && !request.lane->proxied &&
         !request.group->is_sparse && limits.blocks_for(operation.work_items) > 1;
}

// Each block runs its work items one after another. That is safe for any batch, since the first
// stall sends the whole submission to the queue. But a staged send or receive that must wait for a
// block is sure to stall, so such a batch is queued from the start.
bool fits_inline(const PathLimits& limits, std::span<const Request> requests,
                 const SubmitMode& mode) {
  if (mode.async && !mode.has_sync_guard) return false;
  const u64 work_items = work_items_of(requests);
  const bool shares_blocks = requests.size() > 1 && work_items > limits.max_blocks;
  return work_items <= kMaxInlineWorkItems &&
         std::ranges::none_of(requests, [&](const Request& request) {
           const bool is_staged = !takes_ll(limits, request) && !request.direct_plan;
           return request.tag ||
                  (shares_blocks && is_pairwise(request.operation.collective) && is_staged);
         });
}

Path choose_path(const PathLimits& limits, std::span<const Request> requests,
                 const SubmitMode& mode, const QueueState& queue) {
  // A sync guard may start after its call has ended, when the reserved number is another call's.
  if (fits_inline(limits, requests, mode) && !(mode.async && queue.reserves_seqs))
    return Path::kInline;
  if (!mode.async) return Path::kQueued;
  const bool may_go_fast = limits.allows_async_fast_path && !mode.is_deferred &&
                           !queue.reserves_seqs && queue.slot < kFastPathSlots &&
                           work_items_of(requests) == 1 && takes_ll(limits, requests.front());
  // When many calls are pending, the queue is faster: it keeps several workers busy.
  return may_go_fast && (queue.is_idle || is_urgent(requests)) ? Path::kAsyncFastPath
                                                               : Path::kQueued;
}

}  // namespace unjam::core

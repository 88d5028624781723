#include "daemon_kernel/daemon_memory.hpp"

#include <algorithm>
#include <bit>

namespace unjam::core {
namespace {

// Lays arrays out one after another. With a null base it only measures them.
class BumpAllocator {
 public:
  explicit BumpAllocator(void* base) : base_(static_cast<std::byte*>(base)) {}

  template <class T>
  T* take(u64 count = 1) {
    const u64 at = std::exchange(bytes_, bytes_ + round_up(count * sizeof(T), kHeapGrain));
    return base_ == nullptr ? nullptr : reinterpret_cast<T*>(base_ + at);
  }
  u64 bytes() const { return bytes_; }

 private:
  std::byte* base_;
  u64 bytes_ = 0;
};

}  // namespace

DaemonMemory::DaemonMemory(Device& device, u32 slots, u32 max_blocks, Policy policy, bool traces) {
  const u32 entries = std::bit_ceil(slots);
  u64 zeroed_bytes = 0;
  const auto lay_out = [&] {
    BumpAllocator on_device(device_memory_.get());
    view_.state = on_device.take<RankState>();
    view_.submissions = on_device.take<SubmissionState>(slots);
    view_.device_sq = {on_device.take<u64>(entries), entries - 1};
    zeroed_bytes = on_device.bytes();
    tasks_ = on_device.take<Task>(slots);

    BumpAllocator on_host(host_memory_.get());
    view_.control_block = on_host.take<ControlBlock>();
    view_.host_sq = {on_host.take<u64>(entries), entries - 1};
    view_.completions = {on_host.take<u64>(entries), entries - 1};
    view_.sq_entries = on_host.take<SqEntry>(slots);
    reservations_ = on_host.take<SeqReservation>(slots);
    if (traces) view_.trace = on_host.take<TraceRing>();
    return std::pair(on_device.bytes(), on_host.bytes());
  };
  const auto [device_bytes, host_bytes] = lay_out();
  device_bytes_ = round_up(device_bytes, kSegmentGrain);
  device_memory_ = device.memory().allocate(device_bytes);
  host_memory_ = device.memory().allocate_pinned(host_bytes);
  lay_out();
  device.initialize(device_memory_.get(), nullptr, zeroed_bytes);

  view_.timing = device.traits().timing;
  view_.max_blocks = max_blocks;
  begin_mapping_epoch();
  view_.policy = policy;
}

bool DaemonMemory::has_completion() const {
  u32 entry = 0;
  // Only a hint, so a stale position does no harm. Written by take_completion.
  return view_.completions.try_read(completed_.load(std::memory_order_relaxed), entry);
}

std::optional<Completion> DaemonMemory::take_completion() {
  // Written only here, under the caller's lock.
  const u32 position = completed_.load(std::memory_order_relaxed);
  u32 entry = 0;
  if (!view_.completions.try_read(position, entry)) return {};
  completed_.store(position + 1, std::memory_order_relaxed);
  return Completion{entry & ~kCompletionFailed, (entry & kCompletionFailed) != 0};
}

void DaemonMemory::announce_failure() {
  ++failures_;
  write_control();
}

u32 DaemonMemory::announce_release() {
  ++releases_;
  write_control();
  return releases_;
}

void DaemonMemory::write_control() {
  // Pairs with the acquire in Dispatcher::visit.
  system_atomic(view_.control_block->control).store(pack(failures_, releases_), kRelease);
}

bool DaemonMemory::is_quiescent(u32 release) const {
  // Pairs with the release in Dispatcher::report_quiescence.
  const u32 quiescent = low_half(system_atomic(view_.control_block->quiescent).load(kAcquire));
  return static_cast<std::int32_t>(quiescent - release) >= 0;
}

void DaemonMemory::announce_rescue(u64 submission_id) {
  // Read by ExitPolicy::is_rescued.
  system_atomic(view_.control_block->rescued).store(submission_id, kRelease);
}

u64 DaemonMemory::mapping_epoch() const {
  return system_atomic(view_.control_block->mapping_epoch).load(kRelaxed);  // Written just below.
}

void DaemonMemory::begin_mapping_epoch() {
  // Read by SubmissionOps::enqueue; it publishes nothing.
  system_atomic(view_.control_block->mapping_epoch).store(mapping_epoch() + 1, kRelaxed);
}

bool DaemonMemory::has_reached(const SubmissionRef& submission) const {
  // Written by SubmissionOps::enqueue and ExitPolicy::report_stall. Relaxed, because it guards no
  // data.
  return system_atomic(view_.sq_entries[submission.slot].reached_id).load(kRelaxed) ==
         submission.id;
}

bool DaemonMemory::is_held(const SubmissionRef& submission) const {
  // Written by ExitPolicy::holds_stream, and ordered by the control block's signal.
  return system_atomic(view_.sq_entries[submission.slot].held_id).load(kRelaxed) == submission.id;
}

void DaemonMemory::release(const SubmissionRef& submission) {
  // Read by ExitPolicy::holds_stream.
  system_atomic(view_.sq_entries[submission.slot].released_id).store(submission.id, kRelaxed);
}

u64 DaemonMemory::counter(Counter which) {
  const auto index = static_cast<u32>(which);
  // Written by RankView::count, in any order.
  const u64 shown = system_atomic(view_.control_block->counters[index]).load(kRelaxed);
  return counters_[index] = std::max(counters_[index], shown);
}

}  // namespace unjam::core

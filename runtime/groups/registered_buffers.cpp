#include "runtime/groups/registered_buffers.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include "base/thread.hpp"
#include "unjam/status.hpp"

namespace unjam::core {
namespace {

// An exported buffer's memory is free again only when the peers have unmapped it, a few ticks of
// their monitors after it was freed here. An allocation that finds no memory retries for this long.
constexpr std::chrono::milliseconds kTimeForPeersToUnmap{250};
constexpr std::chrono::milliseconds kAllocationRetryGap{10};

struct RegisteredBuffers {
  std::mutex mutex;
  std::map<std::uintptr_t, std::weak_ptr<RegisteredBuffer>> by_start;
  u64 last_id = 0;
  Clock::time_point unmapped_by;  // When the peers should have unmapped all freed buffers.
};

RegisteredBuffers& registered_buffers() {
  static auto* all = new RegisteredBuffers;  // Never destroyed: a buffer may be freed at exit.
  return *all;
}

Range range_of(const Exportable& block) { return {block.memory.get(), block.bytes}; }

void unregister_and_delete(const RegisteredBuffer* registered) {
  {
    const std::lock_guard lock(registered_buffers().mutex);
    registered_buffers().by_start.erase(range_of(registered->block).begin);
    // Written by BufferExporter::share. The release of its shared_ptr orders that
    // write.
    if (registered->was_exported.load(std::memory_order_relaxed)) {
      registered_buffers().unmapped_by = Clock::now() + kTimeForPeersToUnmap;
    }
  }
  delete registered;
}

bool peers_may_free_memory(Clock::time_point asked_at) {
  const std::lock_guard lock(registered_buffers().mutex);
  return Clock::now() < std::min(registered_buffers().unmapped_by, asked_at + kTimeForPeersToUnmap);
}

std::shared_ptr<void> allocate_registered(Memory& memory, u64 bytes) {
  const std::shared_ptr<RegisteredBuffer> registered(
      new RegisteredBuffer{0, memory.id(), memory.allocate_exportable(bytes)},
      unregister_and_delete);
  const std::lock_guard lock(registered_buffers().mutex);
  registered->id = ++registered_buffers().last_id;
  registered_buffers().by_start[range_of(registered->block).begin] = registered;
  return {registered, registered->block.memory.get()};
}

}  // namespace

std::shared_ptr<void> allocate_for_user(Memory& memory, u64 bytes, ExportMode export_mode) {
  const bool is_gpu = memory.pci_slot().has_value();
  const bool is_registered =
      export_mode == ExportMode::kAlways || (export_mode == ExportMode::kOnGpus && is_gpu);
  bytes = std::max<u64>(bytes, 1);
  for (const auto asked_at = Clock::now(); is_registered; sleep_for(kAllocationRetryGap)) {
    try {
      return allocate_registered(memory, bytes);
    } catch (const Error& error) {
      // Registering is only for speed, so fall back to ordinary memory, which needs no file
      // descriptor.
      if (error.code() != Code::kOutOfMemory || !peers_may_free_memory(asked_at)) break;
    }
  }
  return memory.allocate(bytes);
}

std::shared_ptr<RegisteredBuffer> find_registered(const Range& range) {
  std::shared_ptr<RegisteredBuffer> found;
  {
    const std::lock_guard lock(registered_buffers().mutex);
    const auto after = registered_buffers().by_start.upper_bound(range.begin);
    if (after != registered_buffers().by_start.begin()) found = std::prev(after)->second.lock();
  }
  return found && !range.empty() && range.end <= range_of(found->block).end ? found : nullptr;
}

}  // namespace unjam::core

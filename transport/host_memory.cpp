// Memory for the CPU back end. Ranks share anonymous files, so nothing outlives the processes.

#include <sys/mman.h>

#include <map>
#include <mutex>
#include <set>

#include "base/fail.hpp"
#include "transport/memory.hpp"

namespace unjam::core {
namespace {

std::shared_ptr<void> map_anonymous(u64 bytes, int protection, int flags) {
  void* address = mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  if (address == MAP_FAILED) fail_system(fmt::format("map {} bytes of host memory", bytes));
  return {address, [bytes](void* mapped) { munmap(mapped, bytes); }};
}

class MemfdSpace final : public AddressSpace {
 public:
  std::byte* base() const override { return static_cast<std::byte*>(span_.get()); }

  File create(u64 offset, u64 bytes) override {
    File segment(memfd_create("unjam", MFD_CLOEXEC));
    if (!segment) fail_system("create shared memory");
    if (ftruncate(segment.get(), static_cast<off_t>(bytes)) != 0) {
      fail_system(fmt::format("make {} bytes of shared memory", bytes));
    }
    import(offset, bytes, segment);
    return segment;
  }

  void import(u64 offset, u64 bytes, const File& segment) override {
    const std::lock_guard lock(mutex_);
    if (mapped_.contains(offset)) return;
    if (mmap(base() + offset, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, segment.get(),
             0) == MAP_FAILED) {
      fail_system(fmt::format("map {} bytes of shared memory", bytes));
    }
    mapped_.insert(offset);
  }

 private:
  std::shared_ptr<void> span_ = map_anonymous(kHeapSpan, PROT_NONE, MAP_NORESERVE);
  std::mutex mutex_;
  std::set<u64> mapped_;
};

class HostMemory final : public Memory {
 public:
  std::shared_ptr<void> allocate(u64 bytes) override {
    return map_anonymous(bytes, PROT_READ | PROT_WRITE, 0);
  }
  std::shared_ptr<void> allocate_pinned(u64 bytes) override { return allocate(bytes); }

  // Ranks of one process use one mapping, so that ThreadSanitizer can follow them.
  std::shared_ptr<AddressSpace> reserve(Where /*where*/, u64 heap_id) override {
    static std::mutex mutex;
    static std::map<u64, std::weak_ptr<AddressSpace>> spaces;
    const std::lock_guard lock(mutex);
    std::erase_if(spaces, [](const auto& entry) { return entry.second.expired(); });
    std::shared_ptr<AddressSpace> space = spaces[heap_id].lock();
    if (!space) spaces[heap_id] = space = std::make_shared<MemfdSpace>();
    return space;
  }
  bool segments_start_zeroed() const override { return true; }

  DeviceId id() const override { return {}; }
  bool reaches(const DeviceId& /*other*/) const override { return true; }
  bool can_access(const void* /*address*/) const override { return true; }
};

}  // namespace

std::unique_ptr<Memory> make_host_memory() { return std::make_unique<HostMemory>(); }

}  // namespace unjam::core

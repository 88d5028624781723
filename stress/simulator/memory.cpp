#include "stress/simulator/memory.hpp"

#include <sys/mman.h>

#include <map>

#include "base/fail.hpp"

namespace unjam::simulator {
namespace {

using core::u64;

// In huge pages: faults on small ones would take most of a seed's time.
std::byte* map_span() {
  constexpr u64 kBytes = core::kHeapSpan + core::kSegmentGrain;
  void* const span = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (span == MAP_FAILED) core::fail_system("map a simulated GPU's memory");
  madvise(span, kBytes, MADV_HUGEPAGE);
  const auto address = reinterpret_cast<std::uintptr_t>(span);
  return static_cast<std::byte*>(span) + (core::round_up(address, core::kSegmentGrain) - address);
}

class Span final : public core::AddressSpace {
 public:
  std::byte* base() const override { return base_; }
  core::File create(u64 /*offset*/, u64 /*bytes*/) override { return {}; }
  void import(u64 /*offset*/, u64 /*bytes*/, const core::File& /*segment*/) override {}

 private:
  std::byte* base_ = map_span();
};

class SharedMemory final : public core::Memory {
 public:
  std::shared_ptr<void> allocate(u64 bytes) override {
    static std::byte* next = map_span();
    return {std::exchange(next, next + core::round_up(bytes, 4 * core::kKiB)), [](void*) {}};
  }
  std::shared_ptr<void> allocate_pinned(u64 bytes) override { return allocate(bytes); }

  std::shared_ptr<core::AddressSpace> reserve(core::Where /*where*/, u64 heap_id) override {
    static std::map<u64, std::shared_ptr<Span>> spans;
    std::shared_ptr<Span>& span = spans[heap_id];
    if (!span) span = std::make_shared<Span>();
    return span;
  }

  core::DeviceId id() const override { return {}; }
  bool reaches(const core::DeviceId& /*other*/) const override { return true; }
  bool can_access(const void* /*address*/) const override { return true; }
};

}  // namespace

std::unique_ptr<core::Memory> make_memory() { return std::make_unique<SharedMemory>(); }

}  // namespace unjam::simulator

#include "stress/simulator/memory.hpp"

#include <sys/mman.h>

#include <map>

#include "base/fail.hpp"

namespace unjam::simulator {
namespace {

using core::u64;

std::byte* map_span(bool uses_small_pages) {
  constexpr u64 kBytes = core::kHeapSpan + core::kSegmentGrain;
  void* const span = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (span == MAP_FAILED) core::fail_system("map a simulated GPU's memory");
  // Faults on small pages would take most of an ordinary seed's time.
  madvise(span, kBytes, uses_small_pages ? MADV_NOHUGEPAGE : MADV_HUGEPAGE);
  const auto address = reinterpret_cast<std::uintptr_t>(span);
  return static_cast<std::byte*>(span) + (core::round_up(address, core::kSegmentGrain) - address);
}

class Span final : public core::AddressSpace {
 public:
  explicit Span(bool uses_small_pages) : base_(map_span(uses_small_pages)) {}

  std::byte* base() const override { return base_; }
  core::File create(u64 /*offset*/, u64 /*bytes*/) override { return {}; }
  // All ranks already share the segments.
  void import(u64 /*offset*/, u64 /*bytes*/, const core::File& /*segment*/) override {}

 private:
  std::byte* base_;
};

class SharedMemory final : public core::Memory {
 public:
  explicit SharedMemory(bool uses_small_pages) : uses_small_pages_(uses_small_pages) {}

  std::shared_ptr<void> allocate(u64 bytes) override {
    static std::byte* next = map_span(uses_small_pages_);
    return {std::exchange(next, next + core::round_up(bytes, 4 * core::kKiB)), [](void*) {}};
  }
  std::shared_ptr<void> allocate_pinned(u64 bytes) override { return allocate(bytes); }
  core::Exportable allocate_exportable(u64 bytes) override {
    return core::make_host_memory()->allocate_exportable(bytes);
  }

  std::shared_ptr<core::AddressSpace> reserve(core::Where /*where*/, u64 heap_id) override {
    static std::map<u64, std::shared_ptr<Span>> spans;
    std::shared_ptr<Span>& span = spans[heap_id];
    if (!span) span = std::make_shared<Span>(uses_small_pages_);
    return span;
  }
  // The addresses are never used again, so an access after the unmapping crashes, and fails the
  // seed.
  std::shared_ptr<void> import(const core::SharedPiece& shared, const core::File* file,
                               std::shared_ptr<void> held_until_unmapped) override {
    const u64 bytes = shared.piece.bytes;
    void* const mapping = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file->get(), 0);
    if (mapping == MAP_FAILED) core::fail_system("map a simulated peer's buffer");
    return {mapping, [bytes, held = std::move(held_until_unmapped)](void* mapped) {
              mprotect(mapped, bytes, PROT_NONE);
            }};
  }
  bool segments_start_zeroed() const override { return uses_small_pages_; }

  core::DeviceId id() const override { return {}; }
  bool reaches(const core::DeviceId& /*other*/) const override { return true; }
  bool can_access(const void* /*address*/) const override { return true; }

 private:
  const bool uses_small_pages_;
};

}  // namespace

std::unique_ptr<core::Memory> make_memory(bool uses_small_pages) {
  return std::make_unique<SharedMemory>(uses_small_pages);
}

}  // namespace unjam::simulator

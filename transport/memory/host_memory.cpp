// Memory for the CPU back end. Ranks share anonymous files, so nothing outlives the processes.

#include <fcntl.h>
#include <sys/mman.h>

#include <bit>
#include <map>
#include <mutex>
#include <random>
#include <set>

#include "base/bits.hpp"
#include "base/fail.hpp"
#include "base/per_process.hpp"
#include "transport/memory/address_range.hpp"
#include "transport/memory/memory.hpp"
#include "transport/memory/memory_file.hpp"

namespace unjam::core {
namespace {

std::shared_ptr<void> map_anonymous(u64 bytes) {
  void* address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED) fail_system(fmt::format("map {} bytes of host memory", bytes));
  return {address, [bytes](void* mapped) { munmap(mapped, bytes); }};
}

void map_file(void* address, u64 bytes, const File& file) {
  if (mmap(address, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file.get(), 0) ==
      MAP_FAILED) {
    fail_system(fmt::format("map {} bytes of shared memory", bytes));
  }
}

class MemfdSpace final : public AddressSpace {
 public:
  std::byte* base() const override { return range_.base(); }

  File create(u64 offset, u64 bytes) override {
    File segment = make_memory_file("unjam", bytes);
    import(offset, bytes, segment);
    return segment;
  }

  // Several ranks of the process may import the same segment.
  void import(u64 offset, u64 bytes, const File& segment) override {
    const std::lock_guard lock(mutex_);
    if (mapped_.contains(offset)) return;
    range_.map(offset, bytes, segment);
    mapped_.insert(offset);
  }

 private:
  std::mutex mutex_;
  AddressRange range_{kHeapSpan};
  std::set<u64> mapped_;  // The segments' offsets.
};

class HostMemory final : public Memory {
 public:
  std::shared_ptr<void> allocate(u64 bytes) override { return map_anonymous(bytes); }
  std::shared_ptr<void> allocate_pinned(u64 bytes) override { return allocate(bytes); }

  Exportable allocate_exportable(u64 wanted) override {
    // A file takes any size, so private memory finds out whether there is so much.
    std::shared_ptr<void> memory = allocate(wanted);
    const u64 bytes = round_up(wanted, static_cast<u64>(getpagesize()));
    const auto file = std::make_shared<File>(make_memory_file("unjam-buffer", bytes));
    map_file(memory.get(), bytes, *file);
    return {std::move(memory), bytes, [file] {
              File copy(fcntl(file->get(), F_DUPFD_CLOEXEC, 0));
              if (!copy) fail_system("share memory");
              return copy;
            }};
  }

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

  std::shared_ptr<void> import(const SharedPiece& shared, const File* file,
                               std::shared_ptr<void> held_until_unmapped) override {
    if (shared.process == memory_owner_key())
      return {held_until_unmapped, std::bit_cast<void*>(shared.piece.start)};
    if (file == nullptr) fail(Code::kSystem, "cannot receive a peer's memory: too many open files");
    const std::shared_ptr<void> mapping = map_anonymous(shared.piece.bytes);
    map_file(mapping.get(), shared.piece.bytes, *file);
    return {std::make_shared<std::array<std::shared_ptr<void>, 2>>(
                std::array{std::move(held_until_unmapped), mapping}),
            mapping.get()};
  }
  bool segments_start_zeroed() const override { return true; }

  DeviceId id() const override { return {}; }
  bool reaches(const DeviceId& /*other*/) const override { return true; }
  bool can_access(const void* /*address*/) const override { return true; }
};

}  // namespace

u64 memory_owner_key() {
  struct ProcessKey {
    u64 value = pack(std::random_device()(), std::random_device()());
  };
  return per_process<ProcessKey>().value;
}

std::unique_ptr<Memory> make_host_memory() { return std::make_unique<HostMemory>(); }

}  // namespace unjam::core

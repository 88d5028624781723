#pragma once

// The kinds of memory that a back end provides. Nothing here, freeing included, waits for a kernel.

#include <array>
#include <functional>
#include <memory>
#include <optional>

#include "base/file.hpp"
#include "base/portable.hpp"

namespace unjam::core {

// Where memory that ranks share lies. The CPU back end's "device" is the host.
enum class Where : u8 { kDevice, kHost };

constexpr u64 kSegmentGrain = 2 * kMiB;
constexpr u64 kHeapSpan = 8192 * kMiB;

// Addresses for one rank's heap, into which segments are mapped as it grows.
class AddressSpace {
 public:
  virtual ~AddressSpace() = default;
  virtual std::byte* base() const = 0;
  // Maps new memory, and returns the handle by which other processes can.
  virtual File create(u64 offset, u64 bytes) = 0;
  virtual void import(u64 offset, u64 bytes, const File& segment) = 0;
};

using DeviceId = std::array<char, 16>;

// Where a GPU is on PCI.
struct PciSlot {
  u32 domain;
  u32 bus;
  u32 device;
  bool has_other_gpus;  // Whether the process sees more than this one.
};

// Device memory that another process can import whole.
struct Exportable {
  std::shared_ptr<void> memory;
  u64 bytes;
  std::function<File()> open;  // Throws.
};

// The unit in which peers map a buffer: an allocation, or one mapping in a range of addresses.
struct MemoryPiece {
  u64 id;  // Never reused, unlike the address.
  u64 start;
  u64 bytes;
  u64 range_start;  // A peer maps the pieces of one range at the same offsets.
  u64 range_bytes;

  bool operator==(const MemoryPiece&) const = default;
};

// What a peer needs to map a MemoryPiece, beside a file.
struct SharedPiece {
  MemoryPiece piece;
  u64 process;  // The owner's memory_owner_key().
  DeviceId device;
  std::array<char, 64> ipc_handle;  // Used if there is no file.
};

// Tells processes apart, even those of different containers.
u64 memory_owner_key();

class Memory {
 public:
  virtual ~Memory() = default;

  // Device memory that no other rank maps.
  virtual std::shared_ptr<void> allocate(u64 bytes) = 0;
  virtual Exportable allocate_exportable(u64 bytes) = 0;
  // Zeroed host memory that the daemon can reach at the same address.
  virtual std::shared_ptr<void> allocate_pinned(u64 bytes) = 0;
  // `heap_id` names the heap across the job.
  virtual std::shared_ptr<AddressSpace> reserve(Where where, u64 heap_id) = 0;
  // For a heap on the host, where reserve()'s has failed. The first is called once before the
  // second, and may wait for the device.
  virtual void prepare_registered() {}
  virtual std::shared_ptr<AddressSpace> reserve_registered(u64 heap_id) {
    return reserve(Where::kHost, heap_id);
  }
  virtual bool segments_start_zeroed() const { return false; }

  // For memory that the program has allocated by itself: the piece that holds `address`, if peers
  // can map it.
  virtual std::optional<MemoryPiece> piece_at(u64 /*address*/) const { return std::nullopt; }
  // Returns the piece's file, or else fills in its ipc_handle. Throws.
  virtual File share(SharedPiece& /*shared*/) { return {}; }
  // Whether the program can put other memory behind the piece's addresses, and keep using them.
  virtual bool is_replaceable(const MemoryPiece& /*piece*/) const { return true; }
  virtual u64 free_bytes() const { return 0; }
  // Maps a peer's piece for as long as the result is kept, or throws. The unmapping may be put off,
  // and `held_until_unmapped` is released after it, on any thread.
  virtual std::shared_ptr<void> import(const SharedPiece& shared, const File* file,
                                       std::shared_ptr<void> held_until_unmapped) = 0;

  virtual DeviceId id() const = 0;
  virtual std::optional<PciSlot> pci_slot() const { return std::nullopt; }
  // Whether this process can ask about the other device.
  virtual bool sees(const DeviceId& /*other*/) const { return true; }
  // Whether it does, and this device can read and write the other's memory.
  virtual bool reaches(const DeviceId& other) const = 0;
  // Whether the daemon can use a caller's buffer at this address.
  virtual bool can_access(const void* address) const = 0;
};

std::unique_ptr<Memory> make_host_memory();
std::unique_ptr<Memory> make_cuda_memory(int device);

}  // namespace unjam::core

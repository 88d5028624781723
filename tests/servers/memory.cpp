// The stand-in's memory. An allocation is an anonymous file, which ends with its owner's number.

#include "transport/memory/memory.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <bit>
#include <condition_variable>
#include <mutex>

#include "tests/servers/internal.hpp"
#include "transport/memory/memory_file.hpp"

namespace unjam::stand_in {
namespace {

constexpr int kHost = -1;
constexpr int kUnbacked = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
// The library pins only powers of two for itself, so any other block is a heap's segment.
constexpr bool is_segment(std::size_t bytes) { return !std::has_single_bit(bytes); }

struct Physical {
  core::File file;
  int owner;
  bool is_shareable;
};

struct Mapping {
  std::size_t bytes;
  int owner;
  bool is_registered;  // By cudaHostRegister, for all GPUs.
  std::set<int> granted = {};
};

struct Mappings {
  std::mutex mutex;
  std::map<CUdeviceptr, Mapping> by_start;
  std::map<CUdeviceptr, std::size_t> reserved;
  std::condition_variable released;
  bool are_held = false;
  bool has_held = false;

  const Mapping* find(CUdeviceptr address) const {
    const auto after = by_start.upper_bound(address);
    if (after == by_start.begin()) return nullptr;
    const auto& [start, mapping] = *std::prev(after);
    return address < start + mapping.bytes ? &mapping : nullptr;
  }

  bool is_reserved(CUdeviceptr start, std::size_t bytes) const {
    const auto after = reserved.upper_bound(start);
    return after != reserved.begin() &&
           start + bytes <= std::prev(after)->first + std::prev(after)->second;
  }
};

void* pointer_to(CUdeviceptr address) { return std::bit_cast<void*>(address); }
Physical* physical_of(CUmemGenericAllocationHandle handle) {
  return reinterpret_cast<Physical*>(handle);  // NOLINT(performance-no-int-to-ptr)
}
CUmemGenericAllocationHandle handle_of(Physical physical) {
  return reinterpret_cast<CUmemGenericAllocationHandle>(new Physical(std::move(physical)));
}

CUresult reserve_addresses(CUdeviceptr* start, std::size_t bytes, std::size_t /*alignment*/,
                           CUdeviceptr /*hint*/, unsigned long long /*flags*/) {
  void* const address = mmap(nullptr, bytes, PROT_NONE, kUnbacked, -1, 0);
  if (address == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
  *start = std::bit_cast<CUdeviceptr>(address);
  const std::lock_guard lock(lasting<Mappings>().mutex);
  lasting<Mappings>().reserved[*start] = bytes;
  return CUDA_SUCCESS;
}

CUresult free_addresses(CUdeviceptr start, std::size_t bytes) {
  const std::lock_guard lock(lasting<Mappings>().mutex);
  if (lasting<Mappings>().reserved.erase(start) == 0) return CUDA_ERROR_INVALID_VALUE;
  munmap(pointer_to(start), bytes);
  return CUDA_SUCCESS;
}

CUresult create_physical(CUmemGenericAllocationHandle* handle, std::size_t bytes,
                         const CUmemAllocationProp* properties, unsigned long long /*flags*/) {
  const CUmemLocation location = properties->location;
  const bool is_on_host = location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA;
  if (bytes % core::kSegmentGrain != 0 ||
      !(is_on_host ? server().allocates_on_host : is_ordinal(location.id))) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  const int owner = is_on_host ? kHost : server().visible[location.id];
  core::File file = core::make_memory_file("stand-in", bytes);
  if (pwrite(file.get(), &owner, sizeof owner, static_cast<off_t>(bytes)) != sizeof owner) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  *handle = handle_of({std::move(file), owner, properties->requestedHandleTypes != 0});
  return CUDA_SUCCESS;
}

CUresult release_physical(CUmemGenericAllocationHandle handle) {
  delete physical_of(handle);
  return CUDA_SUCCESS;
}

CUresult export_physical(void* descriptor, CUmemGenericAllocationHandle handle,
                         CUmemAllocationHandleType /*type*/, unsigned long long /*flags*/) {
  if (!physical_of(handle)->is_shareable) return CUDA_ERROR_INVALID_VALUE;
  *static_cast<int*>(descriptor) = fcntl(physical_of(handle)->file.get(), F_DUPFD_CLOEXEC, 0);
  return CUDA_SUCCESS;
}

CUresult import_physical(CUmemGenericAllocationHandle* handle, void* descriptor,
                         CUmemAllocationHandleType /*type*/) {
  core::File file(
      fcntl(static_cast<int>(std::bit_cast<std::intptr_t>(descriptor)), F_DUPFD_CLOEXEC, 0));
  struct stat status {};
  int owner = 0;
  if (fstat(file.get(), &status) != 0 || status.st_size % core::kSegmentGrain != sizeof owner ||
      pread(file.get(), &owner, sizeof owner, status.st_size - off_t{sizeof owner}) <= 0) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  if (owner == kHost ? !server().imports_from_host
                     : server().failing_imports.contains({use_current_gpu(), owner})) {
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  *handle = handle_of({std::move(file), owner, true});
  return CUDA_SUCCESS;
}

CUresult map_physical(CUdeviceptr start, std::size_t bytes, std::size_t /*offset*/,
                      CUmemGenericAllocationHandle handle, unsigned long long /*flags*/) {
  const Physical& physical = *physical_of(handle);
  const bool loses_writes = server().losing_writes.contains({use_current_gpu(), physical.owner});
  auto& mappings = lasting<Mappings>();
  const std::lock_guard lock(mappings.mutex);
  if (!mappings.is_reserved(start, bytes) || mappings.find(start) != nullptr ||
      mmap(pointer_to(start), bytes, PROT_NONE,
           MAP_FIXED | (loses_writes ? MAP_PRIVATE : MAP_SHARED), physical.file.get(),
           0) == MAP_FAILED) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  mappings.by_start[start] = {bytes, physical.owner, false};
  return CUDA_SUCCESS;
}

CUresult unmap_physical(CUdeviceptr start, std::size_t bytes) {
  const std::lock_guard lock(lasting<Mappings>().mutex);
  if (lasting<Mappings>().by_start.erase(start) == 0 ||
      mmap(pointer_to(start), bytes, PROT_NONE, kUnbacked | MAP_FIXED, -1, 0) == MAP_FAILED) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  return CUDA_SUCCESS;
}

CUresult grant_access(CUdeviceptr start, std::size_t bytes, const CUmemAccessDesc* grants,
                      std::size_t count) {
  auto& mappings = lasting<Mappings>();
  std::unique_lock lock(mappings.mutex);
  const auto found = mappings.by_start.find(start);
  if (found == mappings.by_start.end()) return CUDA_ERROR_INVALID_VALUE;
  Mapping& mapping = found->second;
  for (std::size_t i = 0; i < count; ++i) {
    const CUmemLocation location = grants[i].location;
    if (location.type != CU_MEM_LOCATION_TYPE_DEVICE) {
      if (mapping.owner != kHost) return CUDA_ERROR_NOT_SUPPORTED;
      continue;
    }
    if (!is_ordinal(location.id)) return CUDA_ERROR_INVALID_DEVICE;
    const int gpu = server().visible[location.id];
    if (server().without_peer_access.contains({gpu, mapping.owner}))
      return CUDA_ERROR_INVALID_DEVICE;
    if (mappings.are_held && mapping.owner != gpu && mapping.owner != kHost) {
      mappings.has_held = true;
      mappings.released.wait(lock, [&] { return !mappings.are_held; });
    }
    mapping.granted.insert(gpu);
  }
  mprotect(pointer_to(start), bytes, PROT_READ | PROT_WRITE);
  return CUDA_SUCCESS;
}

// The stand-in has no memory but the library's own, which its registry describes.
CUresult describe_pointer(unsigned /*count*/, CUpointer_attribute* /*names*/, void** /*values*/,
                          CUdeviceptr /*address*/) {
  return CUDA_ERROR_INVALID_VALUE;
}

template <class... Arguments>
CUresult refuse(Arguments... /*arguments*/) {
  return CUDA_ERROR_NOT_SUPPORTED;
}

}  // namespace

Functions memory_functions() {
  return {UNJAM_DRIVER_FUNCTION(cuMemAddressReserve, reserve_addresses),
          UNJAM_DRIVER_FUNCTION(cuMemAddressFree, free_addresses),
          UNJAM_DRIVER_FUNCTION(cuMemCreate, create_physical),
          UNJAM_DRIVER_FUNCTION(cuMemRelease, release_physical),
          UNJAM_DRIVER_FUNCTION(cuMemMap, map_physical),
          UNJAM_DRIVER_FUNCTION(cuMemUnmap, unmap_physical),
          UNJAM_DRIVER_FUNCTION(cuMemSetAccess, grant_access),
          UNJAM_DRIVER_FUNCTION(cuMemExportToShareableHandle, export_physical),
          UNJAM_DRIVER_FUNCTION(cuMemImportFromShareableHandle, import_physical),
          UNJAM_DRIVER_FUNCTION(cuMemGetHandleForAddressRange, refuse),
          UNJAM_DRIVER_FUNCTION(cuMemRetainAllocationHandle, refuse),
          UNJAM_DRIVER_FUNCTION(cuPointerGetAttributes, describe_pointer),
          UNJAM_DRIVER_FUNCTION(cuMemGetInfo, refuse),
          UNJAM_DRIVER_FUNCTION(cuIpcGetMemHandle, refuse),
          UNJAM_DRIVER_FUNCTION(cuIpcOpenMemHandle, refuse),
          UNJAM_DRIVER_FUNCTION(cuIpcCloseMemHandle, refuse)};
}

bool can_access(int gpu, const void* address) {
  const std::lock_guard lock(lasting<Mappings>().mutex);
  const Mapping* const mapping = lasting<Mappings>().find(std::bit_cast<CUdeviceptr>(address));
  return mapping != nullptr && (mapping->is_registered || mapping->granted.contains(gpu));
}

std::size_t registered_segments() {
  const std::lock_guard lock(lasting<Mappings>().mutex);
  return std::ranges::count_if(lasting<Mappings>().by_start, [](const auto& entry) {
    return entry.second.is_registered && is_segment(entry.second.bytes);
  });
}

void hold_peer_mappings(bool are_held) {
  const std::lock_guard lock(lasting<Mappings>().mutex);
  lasting<Mappings>().are_held = are_held;
  lasting<Mappings>().released.notify_all();
}

bool has_held_a_mapping() {
  const std::lock_guard lock(lasting<Mappings>().mutex);
  return lasting<Mappings>().has_held;
}

}  // namespace unjam::stand_in

namespace stand_in = unjam::stand_in;

cudaError_t cudaHostRegister(void* ptr, std::size_t size, unsigned /*flags*/) {
  stand_in::use_current_gpu();
  if (stand_in::is_segment(size) && !stand_in::server().registers_segments) {
    return cudaErrorNotSupported;
  }
  auto& mappings = stand_in::lasting<stand_in::Mappings>();
  const std::lock_guard lock(mappings.mutex);
  const auto start = std::bit_cast<CUdeviceptr>(ptr);
  if (mappings.find(start) != nullptr) return cudaErrorHostMemoryAlreadyRegistered;
  mappings.by_start[start] = {size, stand_in::kHost, true};
  return cudaSuccess;
}

cudaError_t cudaHostUnregister(void* ptr) {
  stand_in::use_current_gpu();
  auto& mappings = stand_in::lasting<stand_in::Mappings>();
  const std::lock_guard lock(mappings.mutex);
  const bool was_registered = mappings.by_start.erase(std::bit_cast<CUdeviceptr>(ptr)) != 0;
  return was_registered ? cudaSuccess : cudaErrorHostMemoryNotRegistered;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* ptr) {
  *attributes = {};
  if (stand_in::can_access(stand_in::use_current_gpu(), ptr)) {
    attributes->devicePointer = const_cast<void*>(ptr);
  }
  auto& mappings = stand_in::lasting<stand_in::Mappings>();
  const std::lock_guard lock(mappings.mutex);
  if (const auto* mapping = mappings.find(std::bit_cast<CUdeviceptr>(ptr))) {
    attributes->type =
        mapping->owner == stand_in::kHost ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
  }
  return cudaSuccess;
}

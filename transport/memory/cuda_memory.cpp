// Memory for the CUDA back end. It comes from cuMem*, since cudaFree and cudaIpcCloseMemHandle wait
// for every kernel on the device, and hold the driver's lock meanwhile.

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#include "base/fail.hpp"
#include "transport/memory/cuda_driver.hpp"
#include "transport/memory/cuda_ipc.hpp"
#include "transport/memory/memory.hpp"
#include "transport/memory/registered_space.hpp"

namespace unjam::core {
namespace {

// CUDA's reservations count against a limit on the address space, and cannot be relied on to grow
// in place. So under a limit, each takes a share of it at most.
u64 span_within_limit(u64 span, u64 shares) {
  const std::optional<u64> limit = address_limit();
  return limit ? std::min(span, round_up(*limit / shares, kSegmentGrain)) : span;
}

// Reserved addresses, and whatever has been mapped into them.
class CudaSpace final : public AddressSpace {
 public:
  CudaSpace(CUcontext context, int device, Where where, u64 span)
      : context_(context), device_(device), where_(where), span_(span) {
    const CudaScope scope(context_);
    try {
      check_cuda(cuda_driver().address_reserve(&base_, span, kSegmentGrain, 0, 0),
                 fmt::format("reserve {} bytes of GPU addresses", span));
    } catch (const Error& error) {
      fail(error.code(), "{}{}", error.what(), describe_address_limit());
    }
  }

  ~CudaSpace() override {
    const CudaScope scope(context_);
    for (const auto& [offset, bytes] : mapped_) cuda_driver().unmap(base_ + offset, bytes);
    cuda_driver().address_free(base_, span_);
  }

  std::byte* base() const override { return std::bit_cast<std::byte*>(base_); }

  void create_private(u64 bytes) {
    const CudaScope scope(context_);
    map(0, bytes, *allocate(bytes, CU_MEM_HANDLE_TYPE_NONE));
  }

  // It keeps the handle rather than a descriptor, of which a process has few.
  std::function<File()> create_exportable(u64 bytes) {
    const CudaScope scope(context_);
    const Handle handle = allocate(bytes, kShared);
    map(0, bytes, *handle);
    return [context = context_, handle] {
      const CudaScope again(context);
      return open(handle);
    };
  }

  File create(u64 offset, u64 bytes) override {
    const CudaScope scope(context_);
    const Handle handle = allocate(bytes, kShared);
    File segment = open(handle);
    map(offset, bytes, *handle);
    return segment;
  }

  void import(u64 offset, u64 bytes, const File& segment) override {
    const CudaScope scope(context_);
    CUmemGenericAllocationHandle raw = 0;
    void* descriptor = std::bit_cast<void*>(std::intptr_t{segment.get()});
    check_cuda(cuda_driver().import_handle(&raw, descriptor, kShared), "open a peer's memory");
    map(offset, bytes, *own(raw));
  }

  // Undoes an import.
  void release(u64 offset, u64 bytes) {
    const CudaScope scope(context_);
    cuda_driver().unmap(base_ + offset, bytes);
    std::erase(mapped_, std::pair(offset, bytes));
  }

  // The file of the cuMem allocation that is mapped at `address`.
  static File open_at(u64 address) {
    CUmemGenericAllocationHandle raw = 0;
    check_cuda(cuda_driver().retain_handle(&raw, std::bit_cast<void*>(address)),
               "share GPU memory");
    return open(own(raw));
  }

 private:
  static constexpr auto kShared = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  // The memory lasts while a handle, a mapping or a descriptor does.
  using Handle = std::shared_ptr<CUmemGenericAllocationHandle>;

  static Handle own(CUmemGenericAllocationHandle raw) {
    return {new CUmemGenericAllocationHandle(raw), [](const CUmemGenericAllocationHandle* handle) {
              cuda_driver().release(*handle);
              delete handle;
            }};
  }

  static File open(const Handle& handle) {
    int descriptor = -1;
    check_cuda(cuda_driver().export_handle(&descriptor, *handle, kShared, 0), "share GPU memory");
    return File(descriptor);
  }

  Handle allocate(u64 bytes, CUmemAllocationHandleType sharing) const {
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.requestedHandleTypes = sharing;
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device_};
    if (where_ == Where::kHost) properties.location = host_node();
    CUmemGenericAllocationHandle raw = 0;
    // Only memory with this flag can be registered with an HCA.
    if (where_ == Where::kDevice &&
        has_attribute(device_, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED)) {
      CUmemAllocationProp for_rdma = properties;
      for_rdma.allocFlags.gpuDirectRDMACapable = 1;
      if (cuda_driver().create(&raw, bytes, &for_rdma, 0) == CUDA_SUCCESS) return own(raw);
    }
    check_cuda(cuda_driver().create(&raw, bytes, &properties, 0),
               fmt::format("allocate {} bytes of {} memory", bytes,
                           where_ == Where::kHost ? "pinned host" : "GPU"));
    return own(raw);
  }

  CUmemLocation host_node() const {
    int node = 0;
    cuda_driver().device_get_attribute(&node, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, device_);
    return {CU_MEM_LOCATION_TYPE_HOST_NUMA, std::max(node, 0)};
  }

  void map(u64 offset, u64 bytes, CUmemGenericAllocationHandle handle) {
    if (offset + bytes > span_) {
      fail(Code::kOutOfMemory, "cannot share more than {} MiB of a rank's memory{}", span_ / kMiB,
           describe_address_limit());
    }
    check_cuda(cuda_driver().map(base_ + offset, bytes, 0, handle, 0), "map GPU memory");
    // The proxy reads and writes what lies on the host.
    const std::array<CUmemAccessDesc, 2> access{
        {{{CU_MEM_LOCATION_TYPE_DEVICE, device_}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE},
         {host_node(), CU_MEM_ACCESS_FLAGS_PROT_READWRITE}}};
    const CUresult result = cuda_driver().set_access(base_ + offset, bytes, access.data(),
                                                     where_ == Where::kHost ? 2 : 1);
    if (result != CUDA_SUCCESS) cuda_driver().unmap(base_ + offset, bytes);
    check_cuda(result, "give the GPU access to memory");
    mapped_.emplace_back(offset, bytes);
  }

  CUcontext context_;
  int device_;
  Where where_;
  u64 span_;
  CUdeviceptr base_ = 0;
  std::vector<std::pair<u64, u64>> mapped_;
};

// Unpinning waits for the device too, so pinned blocks stay with the process and are used again.
// They are the process's own pages: cudaDeviceReset would unmap those of cudaHostAlloc, which the
// pool and closed contexts still hold, but it only unpins these.
class PinnedPool {
 public:
  static PinnedPool& instance() {
    static auto* pool = new PinnedPool;  // Outlives contexts that are destroyed at exit.
    return *pool;
  }

  // The device must be current. It has blocks of its own, so that another's reset leaves them be.
  std::shared_ptr<void> take(int device, u64 wanted) {
    const u64 bytes = std::bit_ceil(std::max<u64>(wanted, sysconf(_SC_PAGESIZE)));
    void* pages = nullptr;
    {
      const std::lock_guard lock(mutex_);
      if (auto node = spare_.extract({device, bytes})) pages = node.mapped();
    }
    const std::string doing = fmt::format("pin {} bytes of host memory", bytes);
    if (pages == nullptr) {
      // A fork would have private pages copied, away from the GPU.
      pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
      if (pages == MAP_FAILED) fail_system(doing);
    }
    std::shared_ptr<void> block(pages, [this, device, bytes](void* used) {
      const std::lock_guard lock(mutex_);
      spare_.emplace(std::pair(device, bytes), used);
    });
    std::memset(pages, 0, wanted);
    cudaPointerAttributes attributes{};
    check_cuda(cudaPointerGetAttributes(&attributes, pages), doing);
    if (attributes.type == cudaMemoryTypeUnregistered) {
      check_cuda(cudaHostRegister(pages, bytes, cudaHostRegisterPortable | cudaHostRegisterMapped),
                 doing);
      check_cuda(cudaPointerGetAttributes(&attributes, pages), doing);
    }
    if (attributes.devicePointer != pages) {
      fail(Code::kSystem, "cannot {}: GPU {} does not share the host's addresses", doing, device);
    }
    return block;
  }

 private:
  std::mutex mutex_;
  std::multimap<std::pair<int, u64>, void*> spare_;  // By device and size.
};

class CudaMemory final : public Memory {
 public:
  explicit CudaMemory(int device) : device_(device), context_(primary_context(device)) {
    const CudaScope scope(context_);
    for (int other = 0, count = count_gpus(); other < count; ++other) {
      cudaDeviceProp properties{};
      check_cuda(cudaGetDeviceProperties(&properties, other), "query a GPU");
      const auto id = std::bit_cast<DeviceId>(properties.uuid);
      int reachable = 1;
      if (other == device) {
        id_ = id;
        pci_slot_ = {static_cast<u32>(properties.pciDomainID),
                     static_cast<u32>(properties.pciBusID),
                     static_cast<u32>(properties.pciDeviceID), count > 1};
        total_bytes_ = properties.totalGlobalMem;
      } else {
        check_cuda(cudaDeviceCanAccessPeer(&reachable, device, other), "query peer access");
      }
      is_reachable_[id] = reachable != 0;
    }
  }

  std::shared_ptr<void> allocate(u64 wanted) override {
    const u64 bytes = whole_grains(wanted);
    auto space = std::make_shared<CudaSpace>(context_, device_, Where::kDevice, bytes);
    space->create_private(bytes);
    return {space, space->base()};
  }

  Exportable allocate_exportable(u64 wanted) override {
    const u64 bytes = whole_grains(wanted);
    auto space = std::make_shared<CudaSpace>(context_, device_, Where::kDevice, bytes);
    return {{space, space->base()}, bytes, space->create_exportable(bytes)};
  }

  std::shared_ptr<void> allocate_pinned(u64 bytes) override {
    const CudaScope scope(context_);
    return PinnedPool::instance().take(device_, bytes);
  }

  std::shared_ptr<AddressSpace> reserve(Where where, u64 /*heap_id*/) override {
    return std::make_shared<CudaSpace>(context_, device_, where, span_within_limit(kHeapSpan, 32));
  }

  void prepare_registered() override { free_retired_spaces(); }
  std::shared_ptr<AddressSpace> reserve_registered(u64 /*heap_id*/) override {
    return make_registered_space(context_);
  }

  std::optional<MemoryPiece> piece_at(u64 address) const override {
    const std::optional<Attributes> found = attributes_of(address);
    if (!found) return std::nullopt;
    const auto& [id, range_start, range_bytes, start, bytes, handle_types, has_ipc, ordinal] =
        *found;
    if (has_ipc != 0) return MemoryPiece{id, range_start, range_bytes, range_start, range_bytes};
    if ((handle_types & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) == 0) return std::nullopt;
    return MemoryPiece{id, start, bytes, range_start, range_bytes};
  }

  bool is_replaceable(const MemoryPiece& piece) const override {
    const std::optional<Attributes> found = attributes_of(piece.start);
    return !found || found->has_ipc == 0;
  }

  File share(SharedPiece& shared) override {
    const CudaScope scope(context_);
    const std::optional<Attributes> found = attributes_of(shared.piece.start);
    if (!found || found->has_ipc == 0) return CudaSpace::open_at(shared.piece.start);
    CUipcMemHandle handle{};
    check_cuda(cuda_driver().ipc_get_handle(&handle, shared.piece.start), "share GPU memory");
    shared.ipc_handle = std::bit_cast<decltype(shared.ipc_handle)>(handle);
    return {};
  }

  u64 free_bytes() const override {
    const CudaScope scope(context_);
    std::size_t free = 0;
    std::size_t total = 0;
    return cuda_driver().memory_get_info(&free, &total) == CUDA_SUCCESS ? free : 0;
  }

  std::shared_ptr<void> import(const SharedPiece& shared, const File* file,
                               std::shared_ptr<void> held_until_unmapped) override {
    const MemoryPiece& piece = shared.piece;
    if (shared.process == memory_owner_key() && shared.device == id_)
      return {held_until_unmapped, std::bit_cast<void*>(piece.start)};
    if (file == nullptr) return open_ipc_handle(context_, shared, std::move(held_until_unmapped));

    std::erase_if(ranges_, [](const auto& entry) { return entry.second.expired(); });
    std::weak_ptr<CudaSpace>& known =
        ranges_[{shared.process, piece.range_start, piece.range_bytes}];
    std::shared_ptr<CudaSpace> range = known.lock();
    if (!range) {
      // Under a limit on the address space, the program needs the addresses more.
      if (span_within_limit(piece.range_bytes, 64) != piece.range_bytes)
        fail(Code::kOutOfMemory, "cannot map a peer's memory{}", describe_address_limit());
      known = range =
          std::make_shared<CudaSpace>(context_, device_, Where::kDevice, piece.range_bytes);
    }
    const u64 offset = piece.start - piece.range_start;
    range->import(offset, piece.bytes, *file);
    return {range->base() + offset,
            [range, offset, bytes = piece.bytes, held = std::move(held_until_unmapped)](void*) {
              range->release(offset, bytes);
            }};
  }

  DeviceId id() const override { return id_; }
  std::optional<PciSlot> pci_slot() const override { return pci_slot_; }
  bool sees(const DeviceId& other) const override { return is_reachable_.contains(other); }
  bool reaches(const DeviceId& other) const override {
    return sees(other) && is_reachable_.at(other);
  }

  bool can_access(const void* address) const override {
    const CudaScope scope(context_);
    cudaPointerAttributes attributes{};
    if (cudaPointerGetAttributes(&attributes, address) != cudaSuccess) {
      cudaGetLastError();
      return false;
    }
    return attributes.type != cudaMemoryTypeUnregistered && attributes.devicePointer == address;
  }

 private:
  struct Attributes {
    u64 id;
    u64 range_start;
    u64 range_bytes;
    u64 mapping_start;
    u64 mapping_bytes;
    u64 handle_types;
    int has_ipc;
    int ordinal;
  };

  // Empty unless the address is mapped, and on this GPU. It needs no current context.
  std::optional<Attributes> attributes_of(u64 address) const {
    Attributes found{};
    unsigned type = 0;
    std::array names{CU_POINTER_ATTRIBUTE_BUFFER_ID,
                     CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                     CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                     CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR,
                     CU_POINTER_ATTRIBUTE_MAPPING_SIZE,
                     CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES,
                     CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                     CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                     CU_POINTER_ATTRIBUTE_MEMORY_TYPE};
    std::array<void*, names.size()> values{&found.id,
                                           &found.range_start,
                                           &found.range_bytes,
                                           &found.mapping_start,
                                           &found.mapping_bytes,
                                           &found.handle_types,
                                           &found.has_ipc,
                                           &found.ordinal,
                                           &type};
    const bool is_known = cuda_driver().pointer_get_attributes(
                              names.size(), names.data(), values.data(), address) == CUDA_SUCCESS;
    const bool is_ours = type == CU_MEMORYTYPE_DEVICE && found.ordinal == device_ && found.id != 0;
    return is_known && is_ours ? std::optional(found) : std::nullopt;
  }

  u64 whole_grains(u64 wanted) const {
    if (wanted > total_bytes_) {
      fail(Code::kOutOfMemory, "cannot allocate {} bytes of memory: GPU {} has {}", wanted, device_,
           total_bytes_);
    }
    return round_up(wanted, kSegmentGrain);
  }

  int device_;
  CUcontext context_;
  PciSlot pci_slot_{};
  DeviceId id_{};
  u64 total_bytes_ = 0;
  std::map<DeviceId, bool> is_reachable_;  // For each GPU that the process sees.
  // Mirrors of peers' address ranges, by their processes, starts and sizes. For import() alone.
  std::map<std::array<u64, 3>, std::weak_ptr<CudaSpace>> ranges_;
};

}  // namespace

std::unique_ptr<Memory> make_cuda_memory(int device) {
  return std::make_unique<CudaMemory>(device);
}

}  // namespace unjam::core

#include "transport/memory/registered_space.hpp"

#include <mutex>
#include <set>
#include <vector>

#include "base/per_process.hpp"
#include "transport/memory/address_range.hpp"
#include "transport/memory/memory_file.hpp"

namespace unjam::core {
namespace {

class RegisteredSpace final : public AddressSpace {
 public:
  explicit RegisteredSpace(CUcontext context) : context_(context), context_id_(id_of(context)) {}

  ~RegisteredSpace() override {
    if (id_of(context_) != context_id_) return;  // A reset has unregistered everything.
    const CudaScope scope(context_);
    for (const u64 offset : registered_) cudaHostUnregister(base() + offset);
  }

  std::byte* base() const override { return range_.base(); }

  File create(u64 offset, u64 bytes) override {
    File segment = make_memory_file("unjam", bytes);
    import(offset, bytes, segment);
    return segment;
  }

  void import(u64 offset, u64 bytes, const File& segment) override {
    const CudaScope scope(context_);
    const std::string doing = fmt::format("register {} bytes of shared memory with CUDA", bytes);
    std::byte* const start = base() + offset;
    range_.map(offset, bytes, segment);
    const cudaError_t result =
        cudaHostRegister(start, bytes, cudaHostRegisterPortable | cudaHostRegisterMapped);
    if (result != cudaSuccess) range_.unmap(offset);
    check_cuda(result, doing);
    registered_.insert(offset);
    cudaPointerAttributes attributes{};
    check_cuda(cudaPointerGetAttributes(&attributes, start), doing);
    if (attributes.devicePointer != start) {
      fail(Code::kSystem, "cannot {}: the GPU does not share the host's addresses", doing);
    }
  }

 private:
  CUcontext context_;
  ContextId context_id_;
  AddressRange range_{kHeapSpan};
  std::set<u64> registered_;  // The segments' offsets.
};

struct RetiredSpaces {
  std::mutex mutex;
  std::vector<std::unique_ptr<RegisteredSpace>> spaces;
};

}  // namespace

std::shared_ptr<AddressSpace> make_registered_space(CUcontext context) {
  const auto retire = [](RegisteredSpace* space) {
    auto& retired = per_process<RetiredSpaces>();
    const std::lock_guard lock(retired.mutex);
    retired.spaces.emplace_back(space);
  };
  return std::shared_ptr<RegisteredSpace>(new RegisteredSpace(context), retire);
}

void free_retired_spaces() {
  std::vector<std::unique_ptr<RegisteredSpace>> spaces;  // Outlives the lock.
  auto& retired = per_process<RetiredSpaces>();
  const std::lock_guard lock(retired.mutex);
  spaces.swap(retired.spaces);
}

}  // namespace unjam::core

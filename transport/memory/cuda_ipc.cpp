#include "transport/memory/cuda_ipc.hpp"

#include <bit>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <vector>

#include "base/per_process.hpp"
#include "base/thread.hpp"
#include "transport/memory/device_use.hpp"

namespace unjam::core {
namespace {

struct OpenHandle {
  void* address;
  CUcontext context;
  ContextId context_id;
  std::shared_ptr<void> held_until_unmapped;
};

class HandleCloser {
 public:
  void add(OpenHandle handle) {
    // CUDA's own handlers were registered earlier, so they run after this one.
    static const int registered = std::atexit([] { per_process<HandleCloser>().stop(); });
    static_cast<void>(registered);
    const std::lock_guard lock(mutex_);
    handles_.push_back(std::move(handle));
    if (!std::exchange(has_thread_, true)) std::thread([this] { serve(); }).detach();
  }

 private:
  void stop() {
    const std::lock_guard lock(closing_);
    is_stopped_ = true;
  }

  void serve() {
    constexpr std::chrono::milliseconds kPollPeriod{1};
    name_this_thread("unjam-ipc");
    for (;; std::this_thread::sleep_for(kPollPeriod)) {
      const std::lock_guard closing(closing_);
      if (is_stopped_) return;
      DeviceUse::run_if_idle([this] { close_all(); });
      const std::lock_guard lock(mutex_);
      has_thread_ = !handles_.empty();
      if (!has_thread_) return;
    }
  }

  void close_all() {
    std::unique_lock lock(mutex_);
    const std::vector<OpenHandle> handles = std::exchange(handles_, {});
    lock.unlock();
    for (const OpenHandle& handle : handles) {
      if (id_of(handle.context) != handle.context_id) continue;  // A reset has closed it.
      const CudaScope scope(handle.context);
      cuda_driver().ipc_close(std::bit_cast<CUdeviceptr>(handle.address));
    }
  }

  std::mutex closing_;  // Guards is_stopped_.
  bool is_stopped_ = false;
  std::mutex mutex_;  // Guards the rest.
  std::vector<OpenHandle> handles_;
  bool has_thread_ = false;
};

}  // namespace

std::shared_ptr<void> open_ipc_handle(CUcontext context, const SharedPiece& shared,
                                      std::shared_ptr<void> held_until_unmapped) {
  const CudaScope scope(context);
  CUdeviceptr address = 0;
  check_cuda(cuda_driver().ipc_open(&address, std::bit_cast<CUipcMemHandle>(shared.ipc_handle),
                                    CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
             "open a peer's memory");
  OpenHandle handle{std::bit_cast<void*>(address), context, id_of(context),
                    std::move(held_until_unmapped)};
  return {std::bit_cast<void*>(address), [handle = std::move(handle)](void* /*address*/) mutable {
            per_process<HandleCloser>().add(std::move(handle));
          }};
}

}  // namespace unjam::core

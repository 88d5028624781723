#include "transport/memory/cuda_driver.hpp"

#include <dlfcn.h>

#include <future>
#include <mutex>

#include "base/fail.hpp"

namespace unjam::core {
namespace {

template <class Function>
void look_up(Function& function, const char* name) {
  void* address = nullptr;
  check_cuda(cudaGetDriverEntryPointByVersion(name, &address, CUDA_VERSION, cudaEnableDefault),
             "load the CUDA driver");
  if (address == nullptr) fail(Code::kSystem, "the CUDA driver has no {}", name);
  function = reinterpret_cast<Function>(address);
}

CudaDriver load_driver() {
  CudaDriver driver{};
  look_up(driver.get_error_string, "cuGetErrorString");
  look_up(driver.device_get_attribute, "cuDeviceGetAttribute");
  look_up(driver.primary_context_retain, "cuDevicePrimaryCtxRetain");
  look_up(driver.context_get, "cuCtxGetCurrent");
  look_up(driver.context_get_id, "cuCtxGetId");
  look_up(driver.context_push, "cuCtxPushCurrent");
  look_up(driver.context_pop, "cuCtxPopCurrent");
  look_up(driver.address_reserve, "cuMemAddressReserve");
  look_up(driver.address_free, "cuMemAddressFree");
  look_up(driver.create, "cuMemCreate");
  look_up(driver.release, "cuMemRelease");
  look_up(driver.map, "cuMemMap");
  look_up(driver.unmap, "cuMemUnmap");
  look_up(driver.set_access, "cuMemSetAccess");
  look_up(driver.export_handle, "cuMemExportToShareableHandle");
  look_up(driver.import_handle, "cuMemImportFromShareableHandle");
  look_up(driver.export_range, "cuMemGetHandleForAddressRange");
  look_up(driver.retain_handle, "cuMemRetainAllocationHandle");
  look_up(driver.pointer_get_attributes, "cuPointerGetAttributes");
  look_up(driver.memory_get_info, "cuMemGetInfo");
  look_up(driver.ipc_get_handle, "cuIpcGetMemHandle");
  look_up(driver.ipc_open, "cuIpcOpenMemHandle");
  look_up(driver.ipc_close, "cuIpcCloseMemHandle");
  return driver;
}

// CUDA does not promise that a look-up needs no context, and a thread that has none would get one
// on GPU 0. So this makes them on a thread of its own, which leaves the caller's device alone.
void load_driver_on(int device) {
  static std::mutex mutex;
  static bool is_loaded = false;
  const std::lock_guard lock(mutex);
  if (is_loaded) return;
  std::async(std::launch::async, [device] {
    check_cuda(cudaSetDevice(device), fmt::format("use GPU {}", device));
    cuda_driver();
  }).get();
  is_loaded = true;
}

bool is_current(CUcontext context) {
  CUcontext current = nullptr;
  return cuda_driver().context_get(&current) == CUDA_SUCCESS && current == context;
}

// The runtime gives one error for a driver that is old and for none, so this asks the driver.
bool lacks_driver_or_gpu() {
  void* const library = dlopen("libcuda.so.1", RTLD_LAZY);  // A started driver cannot be unloaded.
  if (library == nullptr) return true;
  const auto start = reinterpret_cast<decltype(&cuInit)>(dlsym(library, "cuInit"));
  const auto get_count =
      reinterpret_cast<decltype(&cuDeviceGetCount)>(dlsym(library, "cuDeviceGetCount"));
  if (start == nullptr || get_count == nullptr) return false;
  const CUresult result = start(0);
  if (result == CUDA_ERROR_NO_DEVICE || result == CUDA_ERROR_STUB_LIBRARY) return true;
  int count = 0;
  return result == CUDA_SUCCESS && get_count(&count) == CUDA_SUCCESS && count == 0;
}

}  // namespace

const CudaDriver& cuda_driver() {
  static const CudaDriver driver = load_driver();
  return driver;
}

void check_cuda(cudaError_t result, std::string_view doing) {
  if (result == cudaSuccess) return;
  cudaGetLastError();
  const Code code = result == cudaErrorMemoryAllocation        ? Code::kOutOfMemory
                    : result == cudaErrorInvalidResourceHandle ? Code::kInvalidArgument
                                                               : Code::kSystem;
  fail(code, "cannot {}: {}", doing, cudaGetErrorString(result));
}

void check_cuda(CUresult result, std::string_view doing) {
  if (result == CUDA_SUCCESS) return;
  const char* reason = nullptr;
  cuda_driver().get_error_string(result, &reason);
  fail(result == CUDA_ERROR_OUT_OF_MEMORY ? Code::kOutOfMemory : Code::kSystem, "cannot {}: {}",
       doing, reason != nullptr ? reason : "unknown CUDA error");
}

bool has_attribute(int device, CUdevice_attribute attribute) {
  int value = 0;
  return cuda_driver().device_get_attribute(&value, attribute, device) == CUDA_SUCCESS &&
         value != 0;
}

int count_gpus() noexcept {
  int count = 0;
  if (cudaGetDeviceCount(&count) == cudaSuccess) return count;
  cudaGetLastError();
  return 0;
}

void check_driver() {
  int count = 0;
  const cudaError_t result = cudaGetDeviceCount(&count);
  if (result == cudaSuccess) return;
  cudaGetLastError();
  if (result == cudaErrorNoDevice || lacks_driver_or_gpu()) return;
  fail(Code::kSystem,
       "cannot start the CUDA driver: {}. GPUs need a driver for CUDA {}; UNJAM_DEVICE=cpu does "
       "without them",
       cudaGetErrorString(result), CUDA_VERSION / 1000);
}

CUcontext primary_context(int device) {
  if (device != 0) load_driver_on(device);
  CUcontext context = nullptr;
  check_cuda(cuda_driver().primary_context_retain(&context, device),
             fmt::format("use GPU {}", device));
  return context;
}

ContextId id_of(CUcontext context) noexcept {
  unsigned long long id = 0;
  if (cuda_driver().context_get_id(context, &id) != CUDA_SUCCESS) return {};
  return id;
}

// A failure here shows in the CUDA call that the scope is for.
CudaScope::CudaScope(CUcontext context) noexcept
    : pushed_(!is_current(context) && cuda_driver().context_push(context) == CUDA_SUCCESS) {
  cudaThreadExchangeStreamCaptureMode(&mode_);
}

CudaScope::~CudaScope() {
  cudaThreadExchangeStreamCaptureMode(&mode_);
  CUcontext context = nullptr;
  if (pushed_) cuda_driver().context_pop(&context);
}

}  // namespace unjam::core

#pragma once

// Access to CUDA. Driver functions are looked up at run time, so the library loads without one.

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <optional>
#include <string_view>

namespace unjam::core {

struct CudaDriver {
  decltype(&cuGetErrorString) get_error_string;
  decltype(&cuDeviceGetAttribute) device_get_attribute;
  decltype(&cuDevicePrimaryCtxRetain) primary_context_retain;
  decltype(&cuCtxGetCurrent) context_get;
  decltype(&cuCtxGetId) context_get_id;
  decltype(&cuCtxPushCurrent) context_push;
  decltype(&cuCtxPopCurrent) context_pop;
  decltype(&cuMemAddressReserve) address_reserve;
  decltype(&cuMemAddressFree) address_free;
  decltype(&cuMemCreate) create;
  decltype(&cuMemRelease) release;
  decltype(&cuMemMap) map;
  decltype(&cuMemUnmap) unmap;
  decltype(&cuMemSetAccess) set_access;
  decltype(&cuMemExportToShareableHandle) export_handle;
  decltype(&cuMemImportFromShareableHandle) import_handle;
  decltype(&cuMemGetHandleForAddressRange) export_range;
  decltype(&cuMemRetainAllocationHandle) retain_handle;
  decltype(&cuPointerGetAttributes) pointer_get_attributes;
  decltype(&cuMemGetInfo) memory_get_info;
  decltype(&cuIpcGetMemHandle) ipc_get_handle;
  decltype(&cuIpcOpenMemHandle) ipc_open;
  decltype(&cuIpcCloseMemHandle) ipc_close;
};

const CudaDriver& cuda_driver();

// These throw "cannot <doing>: <CUDA's reason>".
void check_cuda(cudaError_t result, std::string_view doing);
void check_cuda(CUresult result, std::string_view doing);

bool has_attribute(int device, CUdevice_attribute attribute);

// 0 without a driver that works.
int count_gpus() noexcept;
// Throws the driver's error if CUDA does not start, unless that is for want of a driver or a GPU.
void check_driver();

// The GPU's primary context. It is kept for the life of the process: destroying it would wait for
// the whole device.
CUcontext primary_context(int device);

// cudaDeviceReset ends a primary context, and the next one has the same handle but another id.
// Empty in between.
using ContextId = std::optional<unsigned long long>;
ContextId id_of(CUcontext context) noexcept;

// Makes a context current for a while, and shields the thread from a graph capture under way.
class CudaScope {
 public:
  explicit CudaScope(CUcontext context) noexcept;
  CudaScope(const CudaScope&) = delete;
  CudaScope& operator=(const CudaScope&) = delete;
  ~CudaScope();

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
  bool pushed_;
};

}  // namespace unjam::core

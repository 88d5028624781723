#include "tests/support/gpu.hpp"

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <fmt/core.h>

#include <array>
#include <bit>
#include <cstdint>
#include <stdexcept>

#include "tests/support/deadline.hpp"
#include "tests/support/kernels.hpp"

namespace unjam::test::gpu {
namespace {

void check(cudaError_t error, Where where = Where()) {
  if (error == cudaSuccess) return;
  throw std::runtime_error(
      fmt::format("{}:{}: CUDA: {}", where.file, where.line, cudaGetErrorString(error)));
}

void check(CUresult result, Where where = Where()) {
  if (result == CUDA_SUCCESS) return;
  throw std::runtime_error(
      fmt::format("{}:{}: CUDA driver error {}", where.file, where.line, static_cast<int>(result)));
}

// Linking the driver would keep the tests from starting where there is none.
template <class Function>
Function* from_driver(const char* name) {
  void* address = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &address, CUDA_VERSION, cudaEnableDefault));
  return reinterpret_cast<Function*>(address);
}
#define FROM_DRIVER(function) from_driver<decltype(function)>(#function)

}  // namespace

void prepare(int device) {
  check(cudaSetDevice(device));
  const auto stream = make_stream();
  delay(stream.get(), std::chrono::nanoseconds(0));
  copy(stream.get(), nullptr, nullptr, 0);
  // The driver sets up its own means of copying on first use, too.
  const std::shared_ptr<void> memory = allocate(1);
  std::byte value{};
  transfer(stream.get(), memory.get(), &value, 1);
  transfer(stream.get(), &value, memory.get(), 1);
}

std::shared_ptr<CUstream_st> make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return {stream, cudaStreamDestroy};
}

void sync(Stream stream) { check(cudaStreamSynchronize(stream)); }

bool is_idle(Stream stream) { return cudaStreamQuery(stream) == cudaSuccess; }

void delay(Stream stream, std::chrono::nanoseconds time) {
  auto time_ns = static_cast<std::uint64_t>(time.count());
  std::array<void*, 1> arguments = {&time_ns};
  check(cudaLaunchKernel(kernels::delay(), dim3(1), dim3(1), arguments.data(), 0, stream));
}

void copy(Stream stream, std::byte* to, const std::byte* from, std::size_t bytes) {
  std::array<void*, 3> arguments = {&to, &from, &bytes};
  check(cudaLaunchKernel(kernels::copy(), dim3(4), dim3(256), arguments.data(), 0, stream));
}

void fill(Stream stream, void* to, std::uint8_t byte, std::size_t bytes) {
  check(cudaMemsetAsync(to, byte, bytes, stream));
}

void transfer(Stream stream, void* to, const void* from, std::size_t bytes) {
  // A copy of pageable memory waits for the stream inside the driver, where it could hold up the
  // ranks that the stream is waiting for.
  sync(stream);
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
  sync(stream);
}

std::function<void(Stream)> capture(Stream stream, const std::function<void()>& enqueue) {
  // The strictest mode, and PyTorch's: an unsafe call by any thread of the process spoils it.
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  enqueue();
  cudaGraph_t graph = nullptr;
  check(cudaStreamEndCapture(stream, &graph));
  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiate(&executable, graph, 0));
  check(cudaGraphDestroy(graph));
  const std::shared_ptr<CUgraphExec_st> owner(executable, cudaGraphExecDestroy);
  return [owner](Stream target) { check(cudaGraphLaunch(owner.get(), target)); };
}

std::size_t free_bytes() {
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total));
  return free;
}

PiecewiseRange::PiecewiseRange(std::size_t pieces, std::size_t piece_bytes)
    : piece_bytes_(piece_bytes), mappings_(pieces) {
  CUdeviceptr start = 0;
  check(FROM_DRIVER(cuMemAddressReserve)(&start, pieces * piece_bytes, 0, 0, 0));
  start_ = start;
  addresses_ = {data(), [free = FROM_DRIVER(cuMemAddressFree), start,
                         bytes = pieces * piece_bytes](void* /*start*/) { free(start, bytes); }};
}

void* PiecewiseRange::data() const { return std::bit_cast<void*>(start_); }

void PiecewiseRange::map(std::size_t piece) {
  int device = 0;
  check(cudaGetDevice(&device));
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
  CUmemGenericAllocationHandle handle = 0;
  check(FROM_DRIVER(cuMemCreate)(&handle, piece_bytes_, &properties, 0));
  const CUdeviceptr at = start_ + piece * piece_bytes_;
  check(FROM_DRIVER(cuMemMap)(at, piece_bytes_, 0, handle, 0));
  mappings_.at(piece) = {
      data(), [unmap = FROM_DRIVER(cuMemUnmap), release = FROM_DRIVER(cuMemRelease), at, handle,
               bytes = piece_bytes_](void* /*start*/) {
        unmap(at, bytes);
        release(handle);
      }};
  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  check(FROM_DRIVER(cuMemSetAccess)(at, piece_bytes_, &access, 1));
}

std::shared_ptr<void> allocate(std::size_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes));
  return {memory, cudaFree};
}

void sync_device() { check(cudaDeviceSynchronize()); }

}  // namespace unjam::test::gpu

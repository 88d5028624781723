#include <algorithm>
#include <cub/block/block_reduce.cuh>
#include <cuda/atomic>

#include "host_api/command/kernels.hpp"

namespace unjam::command {
namespace {

constexpr unsigned kBlockThreads = 256;
constexpr std::size_t kBlocksMax = 1024;

unsigned blocks_for(std::size_t count) {
  return static_cast<unsigned>(std::min(count / kBlockThreads + 1, kBlocksMax));
}

__device__ std::size_t first_offset() {
  return std::size_t{blockIdx.x} * kBlockThreads + threadIdx.x;
}
__device__ std::size_t grid_threads() { return std::size_t{gridDim.x} * kBlockThreads; }

template <class Word>
__global__ void __launch_bounds__(kBlockThreads)
    fill_kernel(Word* words, std::size_t count, Values values) {
  for (std::size_t i = first_offset(); i < count; i += grid_threads()) {
    words[i] = word_at<Word>(values, i);
  }
}

template <class Word>
__global__ void __launch_bounds__(kBlockThreads)
    check_kernel(const Word* words, std::size_t count, Values values, std::uint64_t* wrong) {
  using BlockSum = cub::BlockReduce<std::uint64_t, kBlockThreads>;
  __shared__ BlockSum::TempStorage scratch;

  std::uint64_t in_thread = 0;
  for (std::size_t i = first_offset(); i < count; i += grid_threads()) {
    in_thread += is_wrong(values, i, words[i]) ? 1 : 0;
  }
  const std::uint64_t in_block = BlockSum(scratch).Sum(in_thread);
  if (threadIdx.x == 0 && in_block != 0) {
    // Read by the copy in CudaDevice::take_wrong, which the stream orders after this kernel.
    cuda::atomic_ref<std::uint64_t, cuda::thread_scope_device>(*wrong).fetch_add(
        in_block, cuda::memory_order_relaxed);
  }
}

}  // namespace

cudaError_t launch_fill(void* buffer, std::size_t count, const Values& values,
                        cudaStream_t stream) {
  with_word(values.pattern, [&](auto zero) {
    using Word = decltype(zero);
    fill_kernel<Word><<<blocks_for(count), kBlockThreads, 0, stream>>>(static_cast<Word*>(buffer),
                                                                       count, values);
  });
  return cudaGetLastError();
}

cudaError_t launch_check(const void* buffer, std::size_t count, const Values& values,
                         std::uint64_t* wrong, cudaStream_t stream) {
  with_word(values.pattern, [&](auto zero) {
    using Word = decltype(zero);
    check_kernel<Word><<<blocks_for(count), kBlockThreads, 0, stream>>>(
        static_cast<const Word*>(buffer), count, values, wrong);
  });
  return cudaGetLastError();
}

}  // namespace unjam::command

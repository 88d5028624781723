// Sums a vector over all ranks. Start one process for each rank, with torchrun, mpirun or srun.

#include <array>
#include <cstdio>
#include <cstring>
#include <unjam/unjam.hpp>

#ifdef WITH_CUDA
#include <cuda_runtime_api.h>
#endif

namespace {

// Copies to or from the context's memory, and returns once the bytes have arrived.
void copy([[maybe_unused]] const unjam::Context& context, void* to, const void* from,
          std::size_t bytes) {
#ifdef WITH_CUDA
  if (context.device() == unjam::DeviceKind::kCuda) {
    cudaError_t result = cudaSetDevice(context.cuda_device());
    if (result == cudaSuccess) result = cudaMemcpy(to, from, bytes, cudaMemcpyDefault);
    if (result == cudaSuccess) result = cudaStreamSynchronize(nullptr);
    if (result != cudaSuccess) throw std::runtime_error(cudaGetErrorString(result));
    return;
  }
#endif
  std::memcpy(to, from, bytes);
}

}  // namespace

int main() try {
  unjam::Options options;
#ifndef WITH_CUDA
  options.device = unjam::DeviceKind::kCpu;
#endif
  const unjam::Context context = unjam::Context::join_from_environment(options).value();

  std::array<float, 2> values{1, static_cast<float>(context.rank())};
  const unjam::Allocation buffer = context.allocate(sizeof values).value();
  copy(context, buffer.get(), values.data(), sizeof values);

  const unjam::Call call =
      unjam::all_reduce(buffer.get(), buffer.get(), values.size(), unjam::DataType::kFloat32);
  const unjam::Work work = context.world().start(call).value();
  work.wait().check();

  copy(context, values.data(), buffer.get(), sizeof values);
  std::printf("rank %d of %d on the %s: %g %g\n", context.rank(), context.size(),
              context.device() == unjam::DeviceKind::kCuda ? "GPU" : "CPU", values[0], values[1]);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

#include "host_api/command/pattern.hpp"

namespace unjam::command {

cudaError_t launch_fill(void* buffer, std::size_t count, const Values& values, cudaStream_t stream);

/// Adds the number of wrong elements to `*wrong`, which is in GPU memory.
cudaError_t launch_check(const void* buffer, std::size_t count, const Values& values,
                         std::uint64_t* wrong, cudaStream_t stream);

}  // namespace unjam::command

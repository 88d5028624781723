#pragma once

// The library's two kernels, as handles for cudaLaunchKernelExC.

#include "base/portable.hpp"

namespace unjam::core {

constexpr u32 kBlockThreads = 512;

// Takes an Instance.
const void* daemon_kernel();

// Takes a RankView and a JobRef, and runs on one thread: marks an async job's buffers ready.
const void* post_kernel();

}  // namespace unjam::core

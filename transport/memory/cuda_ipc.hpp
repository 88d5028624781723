#pragma once

// Maps other processes' cudaMalloc memory.

#include <memory>

#include "transport/memory/cuda_driver.hpp"
#include "transport/memory/memory.hpp"

namespace unjam::core {

// Like Memory::import. The thread `unjam-ipc` closes the handle, once DeviceUse allows that. It can
// outlive all contexts, so that none has to wait for the device as it closes.
std::shared_ptr<void> open_ipc_handle(CUcontext context, const SharedPiece& shared,
                                      std::shared_ptr<void> held_until_unmapped);

}  // namespace unjam::core

#pragma once

// The registry of the buffers from Context::allocate, which peers on this host can map. It belongs
// to the process, and any context may export any of its buffers; see buffer_exporter.hpp.

#include <atomic>

#include "runtime/base/settings.hpp"
#include "runtime/groups/hazards.hpp"
#include "transport/memory/memory.hpp"

namespace unjam::core {

struct RegisteredBuffer {
  u64 id;  // Never reused, unlike the address.
  DeviceId device;
  Exportable block;
  std::atomic<bool> was_exported = false;  // Only a hint for allocate_for_user.
};

// The memory behind Context::allocate. It is a registered buffer if `export_mode` allows that and
// one can be had, and otherwise ordinary memory.
std::shared_ptr<void> allocate_for_user(Memory& memory, u64 bytes, ExportMode export_mode);

// The buffer that holds all of `range`, or null. The result may become the last reference, and then
// dropping it calls CUDA.
std::shared_ptr<RegisteredBuffer> find_registered(const Range& range);

}  // namespace unjam::core

#pragma once

// Memory that all simulated GPUs reach. It is never given back, since a process runs one seed.

#include "transport/memory.hpp"

namespace unjam::simulator {

std::unique_ptr<core::Memory> make_memory();

}  // namespace unjam::simulator

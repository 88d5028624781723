#pragma once

#include <string>

#include "transport/topology/machine.hpp"

namespace unjam::core::topology {

// What hwloc finds in this text, or on this host if it is empty. Throws if hwloc is missing or
// fails.
Machine read_with_hwloc(const char* library, const std::string& xml);

}  // namespace unjam::core::topology

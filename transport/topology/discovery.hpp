#pragma once

// Where a Machine comes from.

#include <string>

#include "transport/topology/machine.hpp"

namespace unjam::core::topology {

constexpr const char* kHwlocLibrary = "libhwloc.so.15";
constexpr const char* kNvmlLibrary = "libnvidia-ml.so.1";

// A library that is missing or fails leaves a line in `gaps`, and is no error.
Machine discover(const char* hwloc_library = kHwlocLibrary,
                 const char* nvml_library = kNvmlLibrary);

// From what `lstopo FILE.xml` wrote. Throws an error that names the file.
Machine read_xml_file(const std::string& path);

}  // namespace unjam::core::topology

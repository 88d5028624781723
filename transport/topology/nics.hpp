#pragma once

// Which NICs each GPU uses, and where its proxy runs.

#include <span>
#include <string>
#include <vector>

#include "transport/topology/machine.hpp"

namespace unjam::core::topology {

// Its interfaces, and then its HCAs.
std::vector<std::string> names_of(const Nic& nic);

// For each of `gpus`, which are as for ring_order, its nearest NICs as indices in machine.nics.
// GPUs share out those that are equally near. An unknown GPU gets none.
std::vector<std::vector<int>> nearest_nics(const Machine& machine, std::span<const int> gpus);

// The CPUs beside these NICs, or beside the GPU if there are none. Empty if any CPU would do.
std::vector<int> proxy_cpus(const Machine& machine, int gpu, std::span<const int> nics);

}  // namespace unjam::core::topology

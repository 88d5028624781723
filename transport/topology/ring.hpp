#pragma once

#include <span>
#include <vector>

#include "transport/topology/machine.hpp"

namespace unjam::core::topology {

// Positions in a ring are bytes.
constexpr std::size_t kRingMax = 256;

// `gpus` has each rank's index in machine.gpus, or kUnknown. Returns positions in it, from 0, in
// the order of a ring with the fastest slowest link, and then the best sum of scores. That is the
// best ring for up to nine GPUs, and the best that a bounded search finds for up to 64. It is the
// identity whenever that is no worse.
std::vector<u8> ring_order(const Machine& machine, std::span<const int> gpus);

}  // namespace unjam::core::topology

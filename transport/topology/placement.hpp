#pragma once

// What the ranks of a host take from its topology.

#include <span>
#include <string>
#include <vector>

#include "transport/topology/machine.hpp"

namespace unjam::core::topology {

struct Placement {
  struct Proxy {
    // The nearest cards' interfaces and HCAs. Empty if the GPU or the NICs are not known.
    std::vector<std::string> nics;
    // Empty for any. The process may be barred from some or all of them.
    std::vector<int> cpus;
    std::vector<std::string> hcas;  // Of `nics`.
    bool shares_switch = false;     // Those cards are under a PCIe switch with the GPU.
  };

  std::vector<u8> ring;        // as from ring_order
  std::vector<Proxy> proxies;  // by rank
};

// `gpus` has each rank's index in machine.gpus, or kUnknown. Throws for more than kRingMax ranks.
Placement place(const Machine& machine, std::span<const int> gpus);

// As in "0-3,8".
std::string cpu_ranges(const std::vector<int>& cpus);
// As in "NIC ib0 mlx5_0, proxy on CPUs 0-3".
std::string describe(const Placement::Proxy& proxy);

}  // namespace unjam::core::topology

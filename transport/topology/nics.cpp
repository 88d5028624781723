#include "transport/topology/nics.hpp"

#include <algorithm>

namespace unjam::core::topology {
namespace {

u64 mbits_of(const Nic& nic) { return nic.port_mbits != 0 ? nic.port_mbits : nic.pcie_mbits; }

// A management port is often the nearest, so cards far slower than the fastest are passed over.
std::vector<int> usable_nics(const Machine& machine) {
  std::vector<int> usable;
  u64 fastest = 0;
  for (int index = 0; const Nic& nic : machine.nics) {
    if (!nic.is_down) {
      usable.push_back(index);
      fastest = std::max(fastest, mbits_of(nic));
    }
    ++index;
  }
  std::erase_if(usable, [&](int nic) { return 3 * mbits_of(machine.nics[nic]) < fastest; });
  return usable;
}

std::vector<int> equally_nearest(const Machine& machine, int gpu, const std::vector<int>& usable) {
  std::vector<int> nearest;
  u64 best = 1;
  for (const int nic : usable) {
    const Route route =
        route_between_parts(machine, machine.gpus[gpu].part, machine.nics[nic].part);
    if (route.score > best) nearest.clear();
    if (route.score >= best) nearest.push_back(nic);
    best = std::max(best, route.score);
  }
  return nearest;
}

}  // namespace

std::vector<std::string> names_of(const Nic& nic) {
  std::vector<std::string> names = nic.interfaces;
  names.insert(names.end(), nic.hcas.begin(), nic.hcas.end());
  return names;
}

std::vector<std::vector<int>> nearest_nics(const Machine& machine, std::span<const int> gpus) {
  const std::vector<int> usable = usable_nics(machine);
  std::vector<std::vector<int>> choices(machine.gpus.size());
  for (const int gpu : gpus) {
    if (gpu != kUnknown) choices[gpu] = equally_nearest(machine, gpu, usable);
  }

  // Each GPU takes the least used of its choices, and those with the fewest choose first. Later
  // rounds deal out the NICs that nobody has.
  std::vector<std::vector<int>> taken(choices.size());
  std::vector<int> users(machine.nics.size());
  for (std::size_t round = 0; round < usable.size(); ++round) {
    for (std::size_t count = round + 1; count <= usable.size(); ++count) {
      for (std::size_t gpu = 0; gpu < choices.size(); ++gpu) {
        if (choices[gpu].size() != count) continue;
        const int nic = *std::min_element(choices[gpu].begin(), choices[gpu].end(),
                                          [&](int a, int b) { return users[a] < users[b]; });
        if (round > 0 && users[nic] > 0) continue;
        ++users[nic];
        taken[gpu].push_back(nic);
      }
    }
  }

  std::vector<std::vector<int>> result;
  for (const int gpu : gpus) result.push_back(gpu == kUnknown ? std::vector<int>() : taken[gpu]);
  return result;
}

std::vector<int> proxy_cpus(const Machine& machine, int gpu, std::span<const int> nics) {
  std::vector<int> cpus;
  const auto add_those_of = [&](int part) {
    if (part == kUnknown) return;
    cpus.insert(cpus.end(), machine.parts[part].cpus.begin(), machine.parts[part].cpus.end());
  };
  for (const int nic : nics) add_those_of(machine.nics[nic].part);
  if (nics.empty() && gpu != kUnknown) add_those_of(machine.gpus[gpu].part);
  std::sort(cpus.begin(), cpus.end());
  cpus.erase(std::unique(cpus.begin(), cpus.end()), cpus.end());
  if (!cpus.empty() && cpus == machine.parts.front().cpus) cpus.clear();
  return cpus;
}

}  // namespace unjam::core::topology

#include "transport/topology/machine.hpp"

#include <fmt/core.h>
#include <strings.h>

#include <algorithm>
#include <cstdio>

namespace unjam::core::topology {
namespace {

// Leaves room below for switches inside switches.
constexpr u64 kNvLinkScore = 1000;
constexpr u64 kSameGpuScore = u64{1} << 48;

u64 direct_rate(const Gpu& from, int to) {
  const auto found = from.nvlink_to_gpus.find(to);
  return found == from.nvlink_to_gpus.end() ? 0 : found->second;
}

}  // namespace

Route route_between_parts(const Machine& machine, int first, int second) {
  if (first == kUnknown || second == kUnknown) return {};
  while (first != second) {
    int& lower = first > second ? first : second;
    lower = machine.parts[lower].parent;
  }
  const Part& shared = machine.parts[first];
  Route route{.path = shared.kind, .score = static_cast<u64>(shared.kind)};
  for (int above = shared.parent; above != kUnknown; above = machine.parts[above].parent) {
    if (machine.parts[above].kind == Path::kPcieSwitch) ++route.score;
  }
  return route;
}

Route route_between_gpus(const Machine& machine, int first, int second) {
  if (first == kUnknown || second == kUnknown) return {};
  if (first == second) return {.path = Path::kSameGpu, .score = kSameGpuScore};
  const Gpu& one = machine.gpus[first];
  const Gpu& other = machine.gpus[second];
  const u64 rate = std::max({direct_rate(one, second), direct_rate(other, first),
                             std::min(one.nvlink_to_switches, other.nvlink_to_switches)});
  if (rate == 0) return route_between_parts(machine, one.part, other.part);
  return {.path = Path::kNvLink, .nvlink_rate = rate, .score = kNvLinkScore + rate};
}

int find_gpu(const Machine& machine, std::string_view name) {
  const std::string text(name);
  const std::string bus_id = parse_bus_id(text);
  for (int index = 0; const Gpu& gpu : machine.gpus) {
    if (!text.empty() && strcasecmp(gpu.uuid.c_str(), text.c_str()) == 0) return index;
    if (!bus_id.empty() && gpu.bus_id == bus_id) return index;
    ++index;
  }
  return kUnknown;
}

std::string parse_bus_id(std::string text) {
  if (std::count(text.begin(), text.end(), ':') == 1) text.insert(0, "0:");
  unsigned domain = 0, bus = 0, device = 0, function = 0;
  char more = 0;
  const int fields =
      std::sscanf(text.c_str(), "%8x:%2x:%2x.%1x%c", &domain, &bus, &device, &function, &more);
  return fields == 4 ? format_bus_id(domain, bus, device, function) : std::string();
}

std::string format_bus_id(unsigned domain, unsigned bus, unsigned device, unsigned function) {
  return fmt::format("{:04x}:{:02x}:{:02x}.{:x}", domain, bus, device, function);
}

std::string printable(std::string_view text) {
  std::string result(text);
  for (char& letter : result) {
    if (static_cast<u8>(letter) < ' ' || letter == '\x7f') letter = '?';
  }
  return result;
}

}  // namespace unjam::core::topology

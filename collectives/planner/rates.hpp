#pragma once

#include <span>

#include "collectives/hosts/layout.hpp"
#include "collectives/operation.hpp"
#include "transport/wire/nic_info.hpp"

namespace unjam::core {

// Whether the members of a group may use the direct protocol, which reads across their links.
enum class DirectUse : u8 {
  kNever,
  kAllowed,
  kPreferred,  // Plans are chosen so that they can.
};

// Round figures for one kind of link. They are not measured on the machine, because every member
// must make the same choice. A rate of 1 is 1 GB/s.
struct Rates {
  double link_bytes_per_ns;    // Into one rank or out of it; on a network, one host.
  double worker_bytes_per_ns;  // What one worker can read and write, together.
  double ll_step_ns;
  double simple_step_ns;
  u32 workers;
  // The share of the link's rate that remains when more than two peers send to one rank.
  double incast_share = 1;
  // Above this size, a call whose members all wait for each other anyway uses Simple instead of LL.
  u64 max_flagged_bytes = kLargeCallBytes;
  u64 min_simple_slice = 4 * kKiB;  // The smallest slice that is worth a work item.
  // A tagged call's work items are at least this many slots long. Such calls come many at a time,
  // and each work item pays for a pass through the task queue.
  u32 min_tagged_slots = 0;
  // On one host: what passes between the halves of the ring shares one link, as between sockets.
  bool has_shared_link = false;
  // On a network: into or out of one rank, from the others of its host. 0 is for no limit.
  double local_bytes_per_ns = 0;
  // On a network: a rank's rate, times the time from sending a message to hearing that it was
  // taken.
  u64 bytes_in_flight = 0;
  DirectUse direct = DirectUse::kNever;
};

constexpr Rates kGpuPeerRates{
    200, 60, 1500, 3000, 16, 1, kLargeCallBytes, 4 * kKiB, 4, false, 0, 0, DirectUse::kPreferred};
constexpr Rates kPcieRates{20, 60, 2500, 4000, 16, 1, kLargeCallBytes, 4 * kKiB, 4, true};
constexpr Rates kGpuHostRates{20, 60, 4000, 6000, 16, 1, kLargeCallBytes, 4 * kKiB, 0, true};
// A release is free on a CPU, and flagged words prevent vectorisation, so Simple starts early.
constexpr Rates kCpuRates{
    10, 20, 500, 500, 1, 1, 256, 1024 * kKiB, 0, false, 0, 0, DirectUse::kAllowed};
// For TCP of an unknown rate. Several flows into one switch port overrun its queue.
constexpr Rates kNetworkRates{3, 60, 20'000, 15'000, 16, 0.75};

// For a group on several hosts, which goes at the pace of its slowest. `nics` are by member, and
// `inside` is for the slowest links inside a host.
Rates rates_between_hosts(const Layout& layout, std::span<const NicInfo> nics, const Rates& inside);

}  // namespace unjam::core

#pragma once

// The UNJAM_* settings, which docs/api.md describes. To add one, give Settings a field and read it
// in read_settings(). If ranks must agree on it, also add it to what they compare when they join.

#include <optional>

#include "base/clock.hpp"
#include "collectives/planner/cost_model.hpp"
#include "collectives/stragglers/speeds.hpp"
#include "scheduler/policy.hpp"
#include "transport/net/settings.hpp"
#include "transport/topology/machine.hpp"
#include "unjam/context.hpp"

namespace unjam::core {

struct TopologySettings {
  enum class Mode : u8 { kAuto, kLog, kOff };

  Mode mode = Mode::kAuto;  // UNJAM_TOPOLOGY
  std::string file;         // UNJAM_TOPOLOGY_FILE, or empty.
  std::string bus_id;       // UNJAM_BUS_ID, or empty. It overrides the bus id of the rank's GPU.
};

// Reads `file`. Throws kInvalidSetting.
topology::Machine read_topology_file(const TopologySettings& settings);

// How the GPUs of a host may reach each other. Ranks send it to each other as it is.
struct PathSettings {
  enum class Source : u8 { kDefault, kUnjamLevel, kNcclLevel, kNcclDisable };

  Source source = Source::kDefault;                          // Of `level`, if it is set.
  topology::Distance level = topology::Distance::kNotKnown;  // UNJAM_P2P_LEVEL
  u8 allows_driver_host_memory = 1;                          // UNJAM_CUMEM_HOST_ENABLE
};

// UNJAM_LEND: whether peers may map a rank's buffers. On the CPU they can map only those from
// Context::allocate, and that is off by default, since a forked child would share such memory with
// its parent.
enum class ExportMode : u8 { kOnGpus, kNever, kAlways };

// Which memory a captured call lets peers map. A replay cannot tell if it has been replaced.
enum class GraphExports : u8 { kNone, kIrreplaceable, kAll };

// UNJAM_ON_FAILURE: what happens while the program has not seen a call's failure. Each level
// includes those before it.
enum class OnFailure : u8 {
  kStatus,  // Nothing: the program reads its Status.
  kLog,     // An exit with status 0 prints the error, and its status becomes 1.
  kHold,    // Streams that wait for the call stay blocked.
  kExit,    // If such a stream stays blocked for a few seconds, the process ends.
};

// A field is set by the UNJAM_* variable of the same name, unless its comment names another.
struct Settings {
  DeviceKind device = DeviceKind::kAuto;
  std::optional<Algorithm> algorithm;  // UNJAM_ALGO
  bool reproducible = false;
  SpeedsByRank speeds;        // UNJAM_RATES=RANK=SHARE,...: fixed link speeds.
  bool adapts = true;         // UNJAM_RATES=auto or random: plans follow the measured speeds.
  bool fakes_faults = false;  // UNJAM_RATES=random: for tests, rails seem to fail and heal.
  // It has no variable. Only the simulator changes it.
  u64 min_adaptive_bytes_per_host = kMinAdaptiveBytesPerHost;
  bool host_links = false;   // UNJAM_LINK=host
  bool holds_syncs = false;  // UNJAM_HOLD_SYNCS
  bool rescues = true;       // UNJAM_RESCUE
  OnFailure on_failure = OnFailure::kStatus;
  ExportMode export_mode = ExportMode::kOnGpus;               // UNJAM_LEND
  GraphExports graph_exports = GraphExports::kIrreplaceable;  // NCCL_GRAPH_REGISTER
  Policy policy = Policy::kSticky;
  std::optional<u32> max_blocks;
  u32 max_dense = kUsualMaxDense;
  u32 max_pending = 32768;
  Nanoseconds timeout = std::chrono::seconds(600);      // UNJAM_TIMEOUT_S
  Nanoseconds stall_report = std::chrono::seconds(10);  // UNJAM_STALL_REPORT_S
  std::string trace;                                    // A folder, or empty.
  std::string report_dir;                               // Likewise.
  std::string metrics_dir;                              // Likewise.
  std::string host_id;
  TopologySettings topology;
  PathSettings paths;
};

// A value in options.settings overrides the environment. Throws kInvalidSetting.
Settings read_settings(const Options& options);

// A rank reads its network settings and UNJAM_ID before the rest, to reach its peers. It can then
// tell them of a malformed setting, so that they do not wait for it until their timeout.

// At a malformed value it stops without throwing, and the rest keep their defaults.
NetworkSettings read_network_settings(const Options& options);
// Empty if UNJAM_ID is not set. Throws kInvalidSetting.
std::optional<UniqueId> read_id(const Options& options);

// Parses `text`, the value of the setting `name`, as an integer in range. Throws kInvalidSetting.
u32 parse_whole(std::string_view name, std::string_view text, u32 lowest, u32 highest);

}  // namespace unjam::core

#include "runtime/base/settings.hpp"

#include <algorithm>
#include <cstdlib>
#include <tuple>
#include <vector>

#include "base/fail.hpp"
#include "base/parse_number.hpp"
#include "collectives/planner/algorithm_names.hpp"
#include "runtime/base/setting_source.hpp"
#include "transport/topology/discovery.hpp"
#include "transport/topology/distance.hpp"
#include "transport/verbs/fabric.hpp"

namespace unjam::core {
namespace {

Nanoseconds parse_seconds(std::string_view name, std::string_view text) {
  double seconds = 0;
  if (!parse_number(text, seconds) || !(seconds >= 1e-3 && seconds <= 1e9)) {
    refuse_setting(name, text, "a number of seconds from 0.001 to 1e9");
  }
  return std::chrono::duration_cast<Nanoseconds>(std::chrono::duration<double>(seconds));
}

std::optional<UniqueId> parse_id(SettingSource& source) {
  const auto text = source.text("UNJAM_ID");
  if (!text) return std::nullopt;
  Result<UniqueId> id = UniqueId::parse(*text);
  if (!id.ok()) refuse_setting("UNJAM_ID", *text, "the text of a UniqueId");
  return id.value();
}

std::string_view nccl_variable(const char* name) {
  const char* const value = std::getenv(name);
  return trimmed(value != nullptr ? value : "");
}

// Reads Unjam's setting, or else NCCL's variable. A bad value of the latter is ignored, as in NCCL.
std::optional<u32> read_up_to(u32 highest, SettingSource& source, const char* name,
                              const char* name_in_nccl) {
  if (const auto text = source.text(name)) return parse_whole(name, *text, 0, highest);
  u32 value = 0;
  if (!parse_number(nccl_variable(name_in_nccl), value) || value > highest) return {};
  return value;
}

// NCCL's variables only rule transports out. UNJAM_TRANSPORT overrides them, and can require one.
void read_transport(SettingSource& source, verbs::Settings& settings) {
  const std::string_view network = nccl_variable("NCCL_NET");
  const bool is_ib = is_same_word(network, "IB");
  const bool is_built_in = is_ib || is_same_word(network, "Socket");
  if (!is_built_in) settings.plugin_name = network;
  settings.tries_plugins = !is_built_in;
  settings.tries_hcas = (network.empty() || is_ib) && nccl_variable("NCCL_IB_DISABLE") != "1";

  std::tuple choice(settings.tries_plugins, settings.tries_hcas, false);
  source.choose("UNJAM_TRANSPORT", choice,
                {{"auto", {true, true, false}},
                 {"tcp", {false, false, false}},
                 {"verbs", {false, true, true}},
                 {"plugin", {true, false, true}}});
  std::tie(settings.tries_plugins, settings.tries_hcas, settings.is_required) = choice;

  settings.plugins =
      source.exact_text("UNJAM_NET_PLUGIN").value_or(std::string(nccl_variable("NCCL_NET_PLUGIN")));
  if (!is_same_word(settings.plugins, "none")) return;
  if (settings.is_required && settings.tries_plugins) {
    fail(Code::kInvalidSetting, R"(UNJAM_TRANSPORT is "plugin", but the plugin to load is "none")");
  }
  settings.tries_plugins = false;
}

void read_verbs(SettingSource& source, verbs::Settings& settings) {
  using verbs::Use;
  read_transport(source, settings);
  source.choose("UNJAM_GPUDIRECT", settings.gpu_direct,
                {{"auto", Use::kIfPossible}, {"0", Use::kNever}, {"1", Use::kAlways}});
  settings.hcas = source.text("UNJAM_IB_HCA").value_or(std::string(nccl_variable("NCCL_IB_HCA")));
  settings.gid_index = read_up_to(255, source, "UNJAM_IB_GID_INDEX", "NCCL_IB_GID_INDEX");
  settings.traffic_class = read_up_to(255, source, "UNJAM_IB_TC", "NCCL_IB_TC").value_or(0);
  settings.service_level = read_up_to(15, source, "UNJAM_IB_SL", "NCCL_IB_SL").value_or(0);
  settings.partition = read_up_to(65535, source, "UNJAM_IB_PKEY", "NCCL_IB_PKEY").value_or(0);
  settings.timeout_exponent = read_up_to(31, source, "UNJAM_IB_TIMEOUT", "NCCL_IB_TIMEOUT")
                                  .value_or(settings.timeout_exponent);
  settings.relaxes_ordering = nccl_variable("NCCL_IB_PCI_RELAXED_ORDERING") != "0";
  settings.forces_flush = nccl_variable("NCCL_NET_FORCE_FLUSH") == "1";
}

void check_verbs(const verbs::Settings& settings) {
  try {
    if (settings.is_required && settings.tries_hcas) verbs::check_usable(settings);
  } catch (const Error& error) {
    fail(Code::kInvalidSetting, "UNJAM_TRANSPORT is \"verbs\", but {}", error.what());
  }
}

void read_network(SettingSource& source, NetworkSettings& network) {
  network.host_id = source.text("UNJAM_HOST_ID").value_or("");
  network.secret = source.exact_text("UNJAM_JOB_SECRET").value_or("");
  network.root = source.text("UNJAM_ROOT").value_or("");
  const std::optional<std::string> interfaces = source.text("UNJAM_SOCKET_IFNAME");
  if (interfaces && find_interfaces(*interfaces).empty()) {
    refuse_setting("UNJAM_SOCKET_IFNAME", *interfaces,
                   "a list that matches an interface with an address");
  }
  network.interfaces = interfaces.value_or(std::string(nccl_variable("NCCL_SOCKET_IFNAME")));
  if (const auto text = source.text("UNJAM_LINK_TIMEOUT_S")) {
    network.link_timeout = parse_seconds("UNJAM_LINK_TIMEOUT_S", *text);
  }
  if (const auto text = source.text("UNJAM_SOCKETS")) {
    network.sockets = parse_whole("UNJAM_SOCKETS", *text, 1, kMaxSockets);
  }
  read_verbs(source, network.verbs);
}

void read_plans(SettingSource& source, Settings& settings) {
  std::vector<std::pair<std::string_view, std::optional<Algorithm>>> names{{"auto", std::nullopt}};
  for (const auto& [name, algorithm] : kAlgorithmNames) names.emplace_back(name, algorithm);
  source.choose("UNJAM_ALGO", settings.algorithm, names);

  const std::string rates = source.text("UNJAM_RATES").value_or("auto");
  settings.fakes_faults = is_same_word(rates, "random");
  settings.adapts = is_same_word(rates, "auto") || settings.fakes_faults;
  if (settings.adapts || is_same_word(rates, "off")) return;
  const std::optional<SpeedsByRank> speeds = parse_speeds(rates);
  if (!speeds)
    refuse_setting("UNJAM_RATES", rates, fmt::format("auto, off, random or {}", kSpeedsSyntax));
  settings.speeds = *speeds;
}

void read_topology(SettingSource& source, TopologySettings& settings) {
  using enum TopologySettings::Mode;
  source.choose("UNJAM_TOPOLOGY", settings.mode, {{"auto", kAuto}, {"log", kLog}, {"off", kOff}});
  settings.file = source.exact_text("UNJAM_TOPOLOGY_FILE").value_or("");
  if (const auto text = source.text("UNJAM_BUS_ID")) {
    settings.bus_id = topology::parse_bus_id(*text);
    if (settings.bus_id.empty())
      refuse_setting("UNJAM_BUS_ID", *text, "a bus id such as 0000:1b:00.0");
  }
}

void read_paths(SettingSource& source, PathSettings& settings) {
  using enum PathSettings::Source;
  settings.allows_driver_host_memory = nccl_variable("NCCL_CUMEM_HOST_ENABLE") != "0";
  source.choose("UNJAM_CUMEM_HOST_ENABLE", settings.allows_driver_host_memory,
                {{"0", 0}, {"1", 1}});
  std::optional<topology::Distance> level;
  if (const auto text = source.text("UNJAM_P2P_LEVEL")) {
    level = topology::parse_level(*text);
    if (!level) refuse_setting("UNJAM_P2P_LEVEL", *text, "one of LOC, NVL, PIX, PXB, PHB, SYS");
    settings.source = kUnjamLevel;
  } else if (nccl_variable("NCCL_P2P_DISABLE") == "1") {
    level = topology::Distance::kSameGpu;
    settings.source = kNcclDisable;
  } else {
    level = topology::parse_level(nccl_variable("NCCL_P2P_LEVEL"));
    if (level) settings.source = kNcclLevel;
  }
  if (level) settings.level = *level;
}

}  // namespace

topology::Machine read_topology_file(const TopologySettings& settings) {
  try {
    return topology::read_xml_file(settings.file);
  } catch (const Error& error) {
    fail(Code::kInvalidSetting, "UNJAM_TOPOLOGY_FILE: {}", error.what());
  }
}

NetworkSettings read_network_settings(const Options& options) {
  SettingSource source(options);
  NetworkSettings network;
  try {
    read_network(source, network);
  } catch (const Error&) {  // read_settings() will throw the same error.
  }
  return network;
}

u32 parse_whole(std::string_view name, std::string_view text, u32 lowest, u32 highest) {
  u32 value = 0;
  if (!parse_number(text, value) || value < lowest || value > highest) {
    refuse_setting(name, text, fmt::format("a whole number from {} to {}", lowest, highest));
  }
  return value;
}

std::optional<UniqueId> read_id(const Options& options) {
  SettingSource source(options);
  return parse_id(source);
}

Settings read_settings(const Options& options) {
  Settings settings;
  SettingSource source(options);
  source.choose(
      "UNJAM_DEVICE", settings.device,
      {{"auto", DeviceKind::kAuto}, {"cpu", DeviceKind::kCpu}, {"cuda", DeviceKind::kCuda}});
  read_plans(source, settings);
  source.choose("UNJAM_REPRODUCIBLE", settings.reproducible, {{"0", false}, {"1", true}});
  source.choose("UNJAM_LINK", settings.host_links, {{"auto", false}, {"host", true}});
  source.choose("UNJAM_HOLD_SYNCS", settings.holds_syncs, {{"0", false}, {"1", true}});
  source.choose("UNJAM_RESCUE", settings.rescues, {{"0", false}, {"1", true}});
  source.choose("UNJAM_ON_FAILURE", settings.on_failure,
                {{"status", OnFailure::kStatus},
                 {"log", OnFailure::kLog},
                 {"hold", OnFailure::kHold},
                 {"exit", OnFailure::kExit}});
  source.choose(
      "UNJAM_LEND", settings.export_mode,
      {{"auto", ExportMode::kOnGpus}, {"0", ExportMode::kNever}, {"1", ExportMode::kAlways}});
  const auto registers = nccl_variable("NCCL_GRAPH_REGISTER");
  if (registers == "0") settings.graph_exports = GraphExports::kNone;
  if (registers == "1") settings.graph_exports = GraphExports::kAll;
  source.choose("UNJAM_POLICY", settings.policy,
                {{"sticky", Policy::kSticky},
                 {"round_robin", Policy::kRoundRobin},
                 {"no_preemption", Policy::kNoPreemption},
                 {"every_step", Policy::kEveryStep}});
  if (const auto text = source.text("UNJAM_MAX_BLOCKS")) {
    settings.max_blocks = parse_whole("UNJAM_MAX_BLOCKS", *text, 1, 64);
  }
  if (const auto text = source.text("UNJAM_MAX_DENSE")) {
    settings.max_dense = parse_whole("UNJAM_MAX_DENSE", *text, 1, kMaxRanks);
  }
  if (const auto text = source.text("UNJAM_MAX_PENDING")) {
    settings.max_pending = parse_whole("UNJAM_MAX_PENDING", *text, 1, 1U << 20);
  }
  if (const auto text = source.text("UNJAM_TIMEOUT_S")) {
    settings.timeout = parse_seconds("UNJAM_TIMEOUT_S", *text);
  }
  if (const auto text = source.text("UNJAM_STALL_REPORT_S")) {
    settings.stall_report = parse_seconds("UNJAM_STALL_REPORT_S", *text);
  }
  settings.trace = source.exact_text("UNJAM_TRACE").value_or("");
  settings.report_dir = source.exact_text("UNJAM_REPORT_DIR").value_or("");
  settings.metrics_dir = source.exact_text("UNJAM_METRICS_DIR").value_or("");
  settings.host_id = source.text("UNJAM_HOST_ID").value_or("");
  read_topology(source, settings.topology);
  read_paths(source, settings.paths);
  // These are read here only to check them; see read_network_settings() and read_id().
  NetworkSettings network;
  read_network(source, network);
  parse_id(source);
  source.check_for_unknown_names();
  check_verbs(network.verbs);

  if (settings.reproducible && settings.algorithm && relays(*settings.algorithm)) {
    fail(Code::kInvalidSetting,
         "UNJAM_REPRODUCIBLE=1 cannot go with that UNJAM_ALGO, which rounds between hops");
  }
  if (options.device != DeviceKind::kAuto) settings.device = options.device;
  return settings;
}

}  // namespace unjam::core

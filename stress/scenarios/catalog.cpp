// Which scenarios there are, and where each can run.

#include "stress/scenarios/scenario.hpp"

namespace unjam::stress {

const Scenarios& all_scenarios() {
  static const Scenarios all = [] {
    Scenarios list;
    for (const auto family :
         {order_scenarios, schedule_scenarios, scale_scenarios, mismatch_scenarios, stall_scenarios,
          loss_scenarios, teardown_scenarios, limit_scenarios, soak_scenarios}) {
      for (Scenario& scenario : family()) list.push_back(std::move(scenario));
    }
    return list;
  }();
  return all;
}

const Scenario* find_scenario(std::string_view name) {
  for (const Scenario& scenario : all_scenarios()) {
    if (scenario.name == name) return &scenario;
  }
  return nullptr;
}

bool is_scenario(std::string_view name) { return find_scenario(name) != nullptr; }

std::string_view obstacle_to(const Scenario& scenario, const StressOptions& options,
                             const command::Placement& placement) {
  const bool on_nccl = !options.nccl.empty();
  if (on_nccl && scenario.has(kNative)) return "it needs Unjam's own API";
  if (placement.gpus == 0 && scenario.has(kGpuOnly)) return "it needs a GPU";
  if (placement.gpus == 0 && on_nccl && scenario.has(kAsync)) {
    return "without a GPU, NCCL's ABI has no async calls";
  }
  if (placement.threads && scenario.has(kProcesses | kKills)) return "its ranks must be processes";
  if (placement.mps && scenario.has(kKills)) return "killing a client of MPS harms the others";
  if (placement.mps && scenario.has(kOwnShm)) return "MPS needs the host's /dev/shm";
  return {};
}

}  // namespace unjam::stress

// Jobs on several hosts under each launcher's variables.

#include "tests/support/harness.hpp"

namespace unjam::test {
namespace {

SUITE_ON_CPU(NetworkLaunch);

void launch_on_hosts(const Variables& common, const char* rank_variable) {
  const auto variables = [&](int rank) {
    Variables own = common;
    own[rank_variable] = std::to_string(rank);
    return own;
  };
  run_job({.ranks = 4, .launch = Launch::kProcesses, .environment = variables, .joined = false},
          [](Rank& rank) {
            rank.adopt(MUST(Context::join_from_environment({.device = DeviceKind::kCpu})));
            expect_usable(rank, rank.world());
          });
}

TEST_P(NetworkLaunch, UnderTorchrun) {
  launch_on_hosts({{"WORLD_SIZE", "4"},
                   {"LOCAL_WORLD_SIZE", "1"},
                   {"MASTER_ADDR", "fd00::1"},
                   {"MASTER_PORT", "29500"},
                   {"UNJAM_JOB_SECRET", "open sesame"}},
                  "RANK");
}

TEST_P(NetworkLaunch, UnderSrun) {
  launch_on_hosts({{"SLURM_NTASKS", "4"},
                   {"SLURM_STEP_NUM_NODES", "3"},
                   {"SLURM_JOB_ID", "7"},
                   {"SLURM_STEP_NODELIST", "10.0.0.[1-2,3],spare"}},
                  "SLURM_PROCID");
}

TEST_P(NetworkLaunch, UnderMpirun) {
  launch_on_hosts({{"OMPI_COMM_WORLD_SIZE", "4"},
                   {"OMPI_COMM_WORLD_LOCAL_SIZE", "1"},
                   {"UNJAM_ROOT", "[fd00::1]:4711"}},
                  "OMPI_COMM_WORLD_RANK");
}

TEST_P(NetworkLaunch, MalformedSettingsAreNamed) {
  const Variables malformed{{"UNJAM_ROOT", "10.0.0.1:port"}, {"UNJAM_SOCKET_IFNAME", "=rail"},
                            {"UNJAM_TRANSPORT", "pigeon"},   {"UNJAM_SOCKETS", "17"},
                            {"UNJAM_IB_SL", "16"},           {"UNJAM_GPUDIRECT", "yes"},
                            {"UNJAM_LINK_TIMEOUT_S", "soon"}};
  run_job({.ranks = 1, .joined = false}, [&](Rank& rank) {
    for (const auto& setting : malformed) {
      EXPECT_FAILURE(Context::join(rank.id(), 0, 1, {DeviceKind::kCpu, {}, {setting}}),
                     Code::kInvalidSetting, {setting.first, setting.second});
    }
  });
}

}  // namespace
}  // namespace unjam::test

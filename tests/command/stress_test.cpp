// `unjam stress` itself. The scenarios have ctest entries of their own.

#include <fmt/core.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "tests/command/program.hpp"

namespace unjam::command_test {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;

TEST(CommandStress, ListsItsScenarios) {
  const Outcome outcome = run("stress --list");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.out,
              AllOf(ContainsRegex("^async_orders +async calls"), HasSubstr("\nsoak ")));
}

TEST(CommandStress, BadInputIsNamed) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"stress", "name a scenario"},
      {"stress sock", "'sock' is not a scenario"},
      {"stress soak --all", "excludes"},
      {"stress soak --seed -1", "--seed: '-1' is not a whole number"},
      {"stress soak --calls 1e6", "--calls"},
      {"stress soak --deadline-s 0", "--deadline-s"},
      {"stress pipeline --nccl /no/such/libnccl.so.2", "/no/such/libnccl.so.2"},
      {"stress busy_gpu --device cpu", "it needs a GPU"},
      {"stress rank_killed --device cpu --threads", "must be processes"},
  };
  for (const auto& [line, words] : cases) {
    const Outcome outcome = run(line);
    EXPECT_EQ(outcome.status, 2) << line;
    EXPECT_EQ(outcome.out, "") << line;
    EXPECT_THAT(outcome.err, HasSubstr(words)) << line;
  }
}

TEST(CommandStress, RanksMayBeThreads) {
  const Outcome outcome = run("stress async_orders --device cpu --threads");
  EXPECT_EQ(outcome.status, 0) << outcome.out << outcome.err;
  EXPECT_THAT(outcome.out, ContainsRegex("async_orders +finished +ok"));
}

TEST(CommandStress, AFaultyLibraryIsCaughtAndCanBeReplayed) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"shrink", "wrong values +FAILED.*40001 elements are wrong"},
      {"blocking_sends_first", "hung +FAILED.*rank 2 is making a call"},
      {"pipeline", "error +FAILED.*rank 0 was killed by signal 9"},
      {"mismatch_count", "error +FAILED.*no splits today"},  // An error, but not the promised one.
  };
  for (const auto& [name, line] : cases) {
    const Outcome outcome = Program({UNJAM_COMMAND_PATH, "stress", name, "--seed", "7", "--device",
                                     "cpu", "--deadline-s", "1", "--nccl", UNJAM_FAULTY_NCCL_PATH})
                                .wait();
    EXPECT_EQ(outcome.status, 1) << name;
    EXPECT_THAT(outcome.out, ContainsRegex(line));
    EXPECT_THAT(outcome.err,
                HasSubstr(fmt::format("stress {} --seed 7 --device cpu --nccl", name)));
  }
}

TEST(CommandStress, SimulateBecomesTheProgramBesideTheCommand) {
  namespace fs = std::filesystem;
  // Beside the real folder, so that the copy finds the libraries.
  const fs::path folder =
      fs::path(UNJAM_COMMAND_PATH).parent_path().concat(std::to_string(getpid()));
  fs::create_directory(folder);
  fs::copy_file(UNJAM_COMMAND_PATH, folder / "unjam");
  std::ofstream(folder / "unjam-simulate") << "#!/bin/sh\nprintf '<%s>' \"$@\"\nexit 5\n";
  fs::permissions(folder / "unjam-simulate", fs::perms::owner_all);
  const Outcome outcome =
      Program({folder / "unjam", "stress", "--seeds", "[1, 2]", "--simulate", "--help"}).wait();
  fs::remove_all(folder);
  EXPECT_EQ(outcome.status, 5) << outcome.err;
  EXPECT_EQ(outcome.out, "<--seeds><[1, 2]><--help>");
}

}  // namespace
}  // namespace unjam::command_test

// Groups that change plans as links slow down and heal. Each rank has a host of in_hosts to itself.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <cstdlib>
#include <thread>

#include "tests/support/harness.hpp"
#include "tests/support/printed.hpp"

namespace unjam::test {
namespace {

SUITE_ON_CPU(Steering);
SUITE_ON_CPU(ShapedSteering);

void run_in_shell(const std::string& command) {
  EXPECT_EQ(std::system(command.c_str()), 0) << command;
}

// Puts the links back when a test ends, however that does.
struct Undo {
  ~Undo() { run_in_shell(command); }
  std::string command;
};

// Has rank 0 run `command`, and then checks all-reduces, with and without tags and in different
// orders, until the log has gained `words` and once more.
void sum_until(Rank& rank, const Printed& printed, const std::string& command,
               const std::string& words) {
  std::vector<Trial> trials;
  for (std::uint64_t tag = 0; tag < 3; ++tag) {
    Shape shape{.count = 200'003 + tag, .in_place = tag == 1, .seed = tag};
    if (tag != 0) shape.tag = tag;
    trials.emplace_back(rank, rank.world(), shape);
  }
  const std::size_t from = printed.text().size();
  rank.meet();
  if (rank.index() == 0) run_in_shell(command);
  for (int round = 0, left = 2; left != 0; ++round) {
    for (const Trial& trial : trials) trial.reset();
    finish_all(trials, start_all(trials, order_of(rank.index(), 3, round)));
    const bool is_said = printed.text().find(words, from) != std::string::npos;
    if (rank.exchange(is_said ? 1 : 0)[0] != 0) --left;
  }
}

TEST_P(Steering, ALostRailChangesThePlanUntilItHeals) {
  const Undo undo{"ip -n host1 link set rail0 up"};
  const Printed printed;
  run_job({.ranks = 3, .settings = {{"UNJAM_MAX_DENSE", "1"}}}, [&](Rank& rank) {
    sum_until(rank, printed, "true", "");
    sum_until(rank, printed, "ip -n host1 link set rail0 down",
              "plan, since the host of rank 1 has 50% of its rails");
    sum_until(rank, printed, undo.command,
              "its usual plan, since the host of rank 1 has all its rails back");
  });
}

TEST_P(ShapedSteering, ASlowLinkIsFoundWithNoHintAndALateRankIsNot) {
  allow_time(90s);
  const auto set_rate = [](int host, int megabits) {
    return fmt::format("{} {} 0 {}mbit", UNJAM_SET_RATE_PATH, host, megabits);
  };
  const Undo undo{
      "for n in 0 1 2; do tc -n host$n qdisc del dev rail0 root; tc -n switches qdisc del dev "
      "port$n-0 root; done"};
  for (const int host : {0, 1, 2}) run_in_shell(set_rate(host, 100));
  const Printed printed;
  run_job({.ranks = 3, .settings = {{"UNJAM_SOCKET_IFNAME", "=rail0"}}}, [&](Rank& rank) {
    const Trial trial(rank, rank.world(), {.count = 1 << 20});
    for (int call = 0; call < 5; ++call) {
      if (rank.index() == 2) std::this_thread::sleep_for(200ms);
      trial.complete();
    }
    EXPECT_EQ(printed.text(), "");
    sum_until(rank, printed, set_rate(1, 50), "plan, since the host of rank 1 sends at");
    sum_until(rank, printed, set_rate(1, 100),
              "its usual plan, since the host of rank 1 is back at its full rate");
  });
  EXPECT_THAT(printed.text(), testing::ContainsRegex("rank 1 sends at (4[5-9]|5[0-5])%"));
}

}  // namespace
}  // namespace unjam::test

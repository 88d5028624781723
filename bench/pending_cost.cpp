// Measures whether a call costs more when 10,000 are pending than when 1,000 are.

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <stdexcept>
#include <vector>

#include "host_api/command/launcher.hpp"
#include "host_api/command/output.hpp"
#include "host_api/command/timing.hpp"

namespace unjam::bench {
namespace {

constexpr int kRanks = 2;
constexpr int kFewCalls = 1'000;
constexpr int kManyCalls = 10'000;
constexpr std::size_t kCountOfACall = 64;
constexpr int kRepeats = 7;
constexpr double kRatioMax = 2;

class PendingCost {
 public:
  explicit PendingCost(command::Rank& rank)
      : rank_(rank),
        input_(rank.device().allocate(kManyCalls * kCountOfACall * sizeof(float))),
        output_(rank.device().allocate(kManyCalls * kCountOfACall * sizeof(float))) {}

  double median_us(int calls, bool tagged) {
    // Each call sums its own stretch of one large all-reduce.
    const command::Exercise whole{
        {.count = calls * kCountOfACall, .ranks = kRanks}, rank_.index(), input_, output_};
    std::vector<double> times_us;
    for (int repeat = 0; repeat < kRepeats; ++repeat) {
      const command::Timing timing =
          time_round(rank_, {&whole, 1}, ++salt_, calls, [&] { pile_up(calls, tagged); });
      if (timing.wrong != 0) throw std::runtime_error("some elements were wrong");
      times_us.push_back(timing.time_us);
    }
    std::sort(times_us.begin(), times_us.end());
    return times_us[kRepeats / 2];
  }

 private:
  // The first rank starts all its calls before the other starts any. Tags come in opposite orders.
  void pile_up(int calls, bool tagged) {
    if (!rank_.is_first()) rank_.team().barrier();
    std::vector<Work> works;
    for (int i = 0; i < calls; ++i) {
      const int number = tagged && !rank_.is_first() ? calls - 1 - i : i;
      const std::size_t offset = number * kCountOfACall * sizeof(float);
      Call call = all_reduce(input_ + offset, output_ + offset, kCountOfACall, DataType::kFloat32);
      if (tagged) call.tag = number;
      works.push_back(rank_.context().world().start(call).value());
    }
    if (rank_.is_first()) rank_.team().barrier();
    for (const Work& work : works) work.wait().check();
  }

  command::Rank& rank_;
  std::byte* input_;
  std::byte* output_;
  std::uint32_t salt_ = 0;
};

void compare_depths(command::Rank& rank) {
  PendingCost cost(rank);
  rank.join();
  if (rank.is_first()) {
    fmt::print("Microseconds a call, with this many pending: {}.\n{:<8} {:>9} {:>9} {:>6}\n",
               describe(rank.placement()), "", kFewCalls, kManyCalls, "ratio");
  }
  double worst_ratio = 0;
  for (const bool tagged : {false, true}) {
    const double few_us = cost.median_us(kFewCalls, tagged);
    const double many_us = cost.median_us(kManyCalls, tagged);
    worst_ratio = std::max(worst_ratio, many_us / few_us);
    if (!rank.is_first()) continue;
    fmt::print("{:<8} {:>9.2f} {:>9.2f} {:>6.2f}\n", tagged ? "tagged" : "untagged", few_us,
               many_us, many_us / few_us);
    command::flush_output();
  }
  if (rank.is_first() && worst_ratio > kRatioMax) {
    throw std::runtime_error(fmt::format("a ratio is above the target of {}", kRatioMax));
  }
}

}  // namespace
}  // namespace unjam::bench

int main(int argc, char** argv) {
  namespace command = unjam::command;
  try {
    const command::Launcher launcher(argc, argv);
    if (!launcher.arguments().empty()) {
      command::print_error("it takes no arguments; UNJAM_DEVICE picks the back end");
      return command::kUsageStatus;
    }
    const auto place = [] {
      return command::choose_placement(unjam::bench::kRanks, unjam::DeviceKind::kAuto, false);
    };
    return launcher.run(place, unjam::bench::compare_depths);
  } catch (const std::exception& error) {
    command::print_error(error.what());
    return EXIT_FAILURE;
  }
}

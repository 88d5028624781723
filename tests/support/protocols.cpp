#include "tests/support/protocols.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <stdexcept>
#include <thread>

namespace unjam::test {

std::ostream& operator<<(std::ostream& out, Protocol protocol) {
  constexpr std::array kNames = {"LL", "direct", "staged", "none", "several"};
  return out << kNames.at(static_cast<std::size_t>(protocol));
}

Protocol protocol_of(RankFixture& rank, const std::function<void()>& calls) {
  const auto counts = [&] {
    const ProtocolCounters now = rank.context().protocol_counters();
    return std::array{now.ll_calls, now.direct_calls, now.staged_calls};
  };
  const auto before = counts();
  calls();
  if (!eventually([&] { return counts() != before; })) return Protocol::kNone;
  const auto after = counts();
  Protocol grown = Protocol::kNone;
  for (std::size_t i = 0; i < after.size(); ++i) {
    if (after.at(i) == before.at(i)) continue;
    grown = grown == Protocol::kNone ? static_cast<Protocol>(i) : Protocol::kSeveral;
  }
  return grown;
}

bool holds_on_all(RankFixture& rank, bool holds, Where where) {
  return std::ranges::count(rank.host_all_gather(holds ? 1 : 0, where), 0) == 0;
}

void repeat_until_direct(RankFixture& rank, const std::function<void()>& calls, Where where) {
  constexpr int kMostChannels = 16;
  constexpr int kMostMisses = 300;
  for (int in_a_row = 0, misses = 0; in_a_row < kMostChannels;) {
    const Protocol protocol = protocol_of(rank, calls);
    if (holds_on_all(rank, protocol == Protocol::kDirect, where)) {
      ++in_a_row;
      continue;
    }
    in_a_row = 0;
    if (++misses == kMostMisses) {
      throw std::runtime_error(
          fmt::format("{}:{}: the calls never became direct; {} bytes are exported", where.file,
                      where.line, rank.context().protocol_counters().exported_bytes));
    }
    std::this_thread::sleep_for(scaled(std::chrono::milliseconds(3)));
  }
}

}  // namespace unjam::test

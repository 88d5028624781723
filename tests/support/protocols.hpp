#pragma once

// Finds out from Context::protocol_counters how calls have travelled.

#include <cstdint>
#include <functional>
#include <ostream>

#include "tests/support/rank_fixture.hpp"

namespace unjam::test {

enum class Protocol : std::uint8_t { kLl, kDirect, kStaged, kNone, kSeveral };

std::ostream& operator<<(std::ostream& out, Protocol protocol);

/// Runs `calls`, which must also wait for them, and returns which counter grew on this rank.
Protocol protocol_of(RankFixture& rank, const std::function<void()>& calls);

/// A host barrier that returns whether `holds` is true on every rank.
bool holds_on_all(RankFixture& rank, bool holds, Where where = Where());

/// Repeats `calls` on all ranks until they have been direct on each of a lane's channels, or
/// throws. By then peers have mapped the buffers, and the channels have agreed on their staging.
void repeat_until_direct(RankFixture& rank, const std::function<void()>& calls,
                         Where where = Where());

}  // namespace unjam::test

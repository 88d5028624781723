#include "scheduler/seq_reservation.hpp"

#include <gtest/gtest.h>

#include <memory>
#include <tuple>
#include <vector>

namespace unjam::core {
namespace {

auto fields_of(const SeqNum& seq) { return std::tuple(seq.work_item, seq.ordinal, seq.history); }

Operation sum_of(u64 count) {
  Operation operation{};
  operation.count = count;
  operation.work_items = static_cast<u8>(1 + count % kMaxChannels);
  return operation;
}

TEST(Reservations, EveryReplayGivesTheSequenceNumbersThatTheHostWould) {
  SeqNum next{};
  take_seq(next, sum_of(77));
  const auto lane = std::make_unique<Lane>();
  SeqNum origin{};
  SeqNum shared_next = next;
  SeqReservation reservation{lane.get(), &origin, &shared_next, {}};
  std::vector<CallSpec> calls(50);
  for (u64 i = 0; i < calls.size(); ++i) {
    calls[i].operation = sum_of(i * i);
    add_to_reservation(reservation, calls[i]);
  }
  for (int replay = 0; replay < 3; ++replay) {
    reserve_seqs(reservation, 1);
    for (CallSpec call : calls) {
      resolve_seq(call);
      EXPECT_EQ(fields_of(call.seq), fields_of(take_seq(next, call.operation)));
    }
    // The host goes on from there.
    EXPECT_EQ(fields_of(take_seq(shared_next, sum_of(5))), fields_of(take_seq(next, sum_of(5))));
  }
}

TEST(Reservations, TheHistoryTellsTheOrderOfEarlierCalls) {
  const SeqDelta one = SeqDelta::of(sum_of(16));
  const SeqDelta other = SeqDelta::of(sum_of(32));
  SeqDelta between;
  for (int calls = 0; calls < 1000; ++calls, between = between.then(SeqDelta::of(sum_of(48)))) {
    EXPECT_NE(one.then(between).then(other).history, other.then(between).then(one).history);
  }
}

}  // namespace
}  // namespace unjam::core

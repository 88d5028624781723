#include "scheduler/booking.hpp"

#include <gtest/gtest.h>

#include <memory>
#include <tuple>
#include <vector>

namespace unjam::core {
namespace {

auto fields_of(const Place& place) {
  return std::tuple(place.ticket, place.ordinal, place.history);
}

Operation sum_of(u64 count) {
  Operation operation{};
  operation.count = count;
  operation.tickets = static_cast<u8>(1 + count % kMaxStrands);
  return operation;
}

TEST(Bookings, EveryReplayGivesThePlacesThatTheHostWould) {
  Place next{};
  take_place(next, sum_of(77));
  const auto lane = std::make_unique<Lane>();
  Place origin{};
  Booking booking{lane.get(), &origin, next, {}};
  std::vector<CallSpec> calls(50);
  for (u64 i = 0; i < calls.size(); ++i) {
    calls[i].operation = sum_of(i * i);
    add_to(booking, calls[i]);
  }
  for (int replay = 0; replay < 3; ++replay) {
    book(booking);
    for (CallSpec call : calls) {
      settle_place(call);
      EXPECT_EQ(fields_of(call.place), fields_of(take_place(next, call.operation)));
    }
  }
}

TEST(Bookings, TheHistoryTellsTheOrderOfEarlierCalls) {
  const Stretch one = Stretch::of(sum_of(16));
  const Stretch other = Stretch::of(sum_of(32));
  Stretch between;
  for (int calls = 0; calls < 1000; ++calls, between = between.then(Stretch::of(sum_of(48)))) {
    EXPECT_NE(one.then(between).then(other).history, other.then(between).then(one).history);
  }
}

}  // namespace
}  // namespace unjam::core

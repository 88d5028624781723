#pragma once

// Answers peers' surveys, and carries back the answers of ranks that were asked through this one.
// For the monitor's thread, under Rank::mutex.

#include "host_api/monitor/observer.hpp"

namespace unjam::core {

// The key of a kSurvey, and of its kSnapshots.
struct Question {
  u32 round;
  u16 origin;
  u8 wave;
  u8 is_for_reports;  // Only then do snapshots have sites. Healthy programs are surveyed too.

  static Question in(const Message& message) { return std::bit_cast<Question>(message.key); }
  u64 key() const { return std::bit_cast<u64>(*this); }
};

class Witness {
 public:
  Witness(Rank& rank, const Observer& observer) : rank_(rank), observer_(observer) {}

  void answer(int peer, const Message& question);
  void pass_back(const Message& piece);

 private:
  Rank& rank_;
  const Observer& observer_;
  std::map<u64, int> askers_;  // By the key of its last question, without the round.
};

}  // namespace unjam::core

#pragma once

// Asks all peers for their snapshots, one round at a time. For the monitor's thread, under
// Rank::mutex.

#include "host_api/monitor/observer.hpp"
#include "host_api/monitor/scene.hpp"

namespace unjam::core {

class Survey {
 public:
  // `channel` keeps this survey's answers apart from those of the rank's others.
  Survey(Rank& rank, const Observer& observer, u8 channel)
      : rank_(rank), observer_(observer), round_(channel) {}

  static void answer(Rank& rank, const Observer& observer, int peer, const Message& question);
  void deliver(int peer, const Message& piece);
  void note_gone(int peer) { gone_ |= only(peer); }
  void note_goodbye(int peer) { departed_ |= only(peer); }

  bool is_open() const { return !answers_.empty(); }
  void open();
  // Ends the round, once all have answered or its time is up.
  std::optional<Scene> try_close();

 private:
  Rank& rank_;
  const Observer& observer_;
  u64 round_;
  u64 gone_ = 0;  // Ranks, like the next two.
  u64 departed_ = 0;
  u64 unanswered_ = 0;
  std::vector<std::string> answers_;  // By rank.
  Clock::time_point end_;
};

}  // namespace unjam::core

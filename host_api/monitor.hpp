#pragma once

// The thread that hears from peers and keeps time. It makes no CUDA call, so it goes on working
// while the driver's lock is held, and no healthy collective waits for it.

#include <atomic>
#include <thread>

#include "host_api/rescuer.hpp"

namespace unjam::core {

class Monitor {
 public:
  Monitor(Rank& rank, Groups& groups, JobTable& jobs, Launcher& launcher, Rescuer& rescuer)
      : rank_(rank), groups_(groups), jobs_(jobs), launcher_(launcher), rescuer_(rescuer) {}
  ~Monitor() { stop(); }

  void start();
  void stop();

 private:
  void serve();
  void handle(int peer, Message message);
  void mourn();

  Rank& rank_;
  Groups& groups_;
  JobTable& jobs_;
  Launcher& launcher_;
  Rescuer& rescuer_;
  std::thread thread_;
  std::atomic<bool> stopping_ = false;
  u64 said_goodbye_ = 0;
  std::vector<std::pair<int, Clock::time_point>> gone_;  // And when their groups fail.
};

}  // namespace unjam::core

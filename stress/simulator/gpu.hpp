#pragma once

// A model of what makes GPUs hang: streams, hardware queues, SM slots and the driver's lock.
//
// A kernel waits in its stream's hardware queue until it is at the head and all that it follows has
// ended, so a parked one holds up every stream of that queue. Then each of its blocks needs an SM.

#include <map>
#include <set>

#include "stress/simulator/program.hpp"
#include "stress/simulator/world.hpp"

namespace unjam::simulator {

class Gpu {
 public:
  struct Kernel {
    int stream;
    u32 blocks;
    std::function<void(u32 block)> body;
    std::optional<int> leader = {};  // It also follows what this stream has been given so far.
  };

  Gpu(World& world, int rank, const Hardware& hardware);

  // For host threads. A launch returns its kernel's number.
  u64 launch(Kernel kernel);
  void wait_for(u64 kernel);
  void sync_stream(int stream) { wait_for(last_on_[stream]); }
  void sync_device();
  // As cudaFree or a kernel's first launch: a device sync that holds the driver's lock.
  void sync_with_lock();

 private:
  struct Launched {
    Kernel kernel;
    u64 number;
    std::array<u64, 2> follows;
    u32 started = 0;
    u32 ended = 0;
  };
  using Pointer = std::shared_ptr<Launched>;

  void dispatch();
  void start_block(const Pointer& launched);

  World& world_;
  const int rank_;
  const Hardware hardware_;
  std::vector<std::deque<Pointer>> queues_;
  std::vector<Pointer> wanting_sms_;
  std::map<int, u64> last_on_;  // By stream.
  std::set<u64> unfinished_;
  u64 launches_ = 0;
  u64 idle_moments_ = 0;
  int free_sms_;
  bool locked_ = false;
};

}  // namespace unjam::simulator

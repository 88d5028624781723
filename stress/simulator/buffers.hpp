#pragma once

// One rank's buffers for one call, and what they must hold afterwards.

#include "stress/simulator/program.hpp"
#include "unjam/call.hpp"

namespace unjam::simulator {

class Buffers {
 public:
  Buffers(const Program& program, int call, int rank);

  Call call();
  // Until then the input is wrong, so a call that starts too early shows.
  void fill();
  bool is_right() const;
  bool has_guards() const;

 private:
  u32 factor(int member) const;
  u32 value(int member, u64 index) const;
  u32 sum(u64 index) const;
  u32 expected(u64 index) const;
  int group_rank(int member) const;

  const Program& program_;
  const Exchange& exchange_;
  const int index_;
  const int self_;  // Among the members.
  u64 count_;
  u32 sum_of_factors_ = 0;
  std::vector<Split> splits_;
  std::vector<u32> input_;
  std::vector<u32> output_;  // With a guard at each end.
};

}  // namespace unjam::simulator

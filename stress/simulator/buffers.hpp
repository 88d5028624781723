#pragma once

// One rank's buffers for one call, and what they must hold afterwards.

#include <memory_resource>

#include "stress/simulator/program.hpp"
#include "unjam/call.hpp"

namespace unjam::simulator {

class Buffers {
 public:
  Buffers(const Program& program, int call, int rank, std::pmr::memory_resource* memory);

  Call call();
  // The input is wrong until this runs, so a call that starts too early gives wrong values.
  void fill();
  // Overwrites the input, as a program may once the call has succeeded or failed.
  void reuse_input();
  bool is_right() const;
  bool canaries_are_intact() const;
  // Records the output when the program first learns that the call has ended, however it ended.
  void note_end();
  bool has_changed_since_end() const;

 private:
  u32 factor(int member) const;
  u32 value(int member, u64 index) const;
  u32 sum(u64 index) const;
  u32 expected(u64 index) const;
  int group_rank(int member) const;

  const Program& program_;
  const CallSpec& spec_;
  const int call_index_;
  const int self_;  // This rank's index among the members.
  u64 count_;
  u32 sum_of_factors_ = 0;
  std::vector<Split> splits_;
  const u64 canary_words_;  // 4 keeps the output aligned, and 1 shifts it.
  std::pmr::vector<u32> input_;
  std::pmr::vector<u32> output_;  // With canary words at each end, to detect stray writes.
  std::vector<u32> output_at_end_;
};

}  // namespace unjam::simulator

#pragma once

// What the program's own files say about an address of its code.

#include "host_api/sites/site.hpp"

struct backtrace_state;

namespace unjam::core {

// "train+0x1a2b", as addr2line takes it. It reads no file and takes no lock.
std::string object_and_offset(std::uintptr_t code);

// For one thread at a time. What it has read stays in memory for good.
class LineTables {
 public:
  // A file and line, or else the function, object and offset. The first call can take seconds.
  Location find(std::uintptr_t code);

 private:
  void read_again_if_stale();

  backtrace_state* state_ = nullptr;
  u64 objects_loaded_ = 0;  // By the process, when `state_` was made.
  u32 readings_ = 0;
};

}  // namespace unjam::core

#pragma once

#include <array>
#include <cstddef>
#include <string>

#include "host_api/command/rank.hpp"

namespace unjam::bench {

/// One rank's NCCL communicator. The library is loaded at run time, and its few functions are
/// declared here from its documented API, so that building needs no NCCL. Failures are exceptions.
class Nccl {
 public:
  /// Loads the library, which takes nothing of the GPU yet.
  explicit Nccl(const std::string& path);
  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;
  Nccl(Nccl&&) = delete;
  Nccl& operator=(Nccl&&) = delete;
  ~Nccl();

  /// "2.32.3"
  [[nodiscard]] std::string version() const;

  /// Makes the communicator, together with the other ranks.
  void join(command::Rank& rank);

  /// Queues a sum of `count` floats.
  void all_reduce(const void* input, void* output, std::size_t count, Stream stream) const;

 private:
  struct Communicator;
  struct Id {
    std::array<char, 128> bytes;
  };

  void check(int result, const char* function) const;

  void* library_;  // Never unloaded: its threads may outlive the communicator.
  int (*get_version_)(int* version);
  const char* (*get_error_string_)(int result);
  int (*get_unique_id_)(Id* id);
  int (*comm_init_rank_)(Communicator** communicator, int ranks, Id id, int rank);
  int (*comm_destroy_)(Communicator* communicator);
  int (*comm_abort_)(Communicator* communicator);
  int (*all_reduce_)(const void* input, void* output, std::size_t count, int type, int op,
                     Communicator* communicator, Stream stream);
  Communicator* communicator_ = nullptr;
};

}  // namespace unjam::bench

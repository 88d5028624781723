#pragma once

// The contexts that a process group shares with its subgroups. With one daemon for all of them, a
// wait on any group serves the others, and the monitor sees the order of all calls.

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <unjam/unjam.hpp>
#include <vector>

namespace unjam::pytorch {

// One process group on each of the job's devices.
struct Groups {
  explicit Groups(Group on_cpu) : cpu(std::move(on_cpu)) {}

  Group cpu;
  std::optional<Group> cuda;
  int gpu = -1;
  std::atomic<bool> has_raised = false;  // The program has heard of a failure. It orders nothing.

  // Raises unless `status` is a success.
  void check(const Status& status);
  Status status() const;
  bool has_calls() const;
  void abort(std::string_view reason) const;
};

class Job {
 public:
  // Blocks until all ranks have joined. It uses GPUs only if every rank names one.
  static std::shared_ptr<Job> join(const UniqueId& cpu_id, const UniqueId& cuda_id, int rank,
                                   int size, std::optional<int> gpu,
                                   std::chrono::milliseconds timeout);
  // The jobs that a process group still uses.
  static std::vector<std::shared_ptr<Job>> all();
  // Closes every job of the process, after giving its calls this long, and waits for callbacks.
  static void close_all(std::chrono::milliseconds patience);

  Job(Context cpu, std::optional<Context> cuda);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job() { close(); }

  // Blocks until all members have called it.
  std::shared_ptr<Groups> make_groups(std::span<const int> members) const;
  // Empty if the job has no such device.
  std::optional<Counters> counters(DeviceKind device) const;
  // Waits until no call is pending, or for `limit`.
  void drain(std::chrono::milliseconds limit) const;

 private:
  struct Contexts {
    Context cpu;
    std::optional<Context> cuda;
  };

  std::shared_ptr<const Contexts> contexts() const;
  void close();

  mutable std::mutex mutex_;
  std::shared_ptr<const Contexts> contexts_;
};

}  // namespace unjam::pytorch

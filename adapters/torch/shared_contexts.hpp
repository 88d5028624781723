#pragma once

// The contexts that a process group shares with its subgroups. With one daemon for all of them, a
// wait on any group serves the others, and the monitor sees the order of all calls.

#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <unjam/unjam.hpp>
#include <vector>

#include "groups.hpp"

namespace unjam::pytorch {

class SharedContexts : public std::enable_shared_from_this<SharedContexts> {
 public:
  // Blocks until all ranks have joined. It uses GPUs only if every rank names one.
  static std::shared_ptr<SharedContexts> join(const UniqueId& id, int rank, int size,
                                              std::optional<int> gpu,
                                              std::chrono::milliseconds timeout);
  // All instances that are still alive in this process.
  static std::vector<std::shared_ptr<SharedContexts>> all();
  // Closes all instances, and waits for callbacks. Returns any failure that the program has not
  // seen.
  static Status close_all(bool lets_calls_finish);

  SharedContexts(Context cpu, std::optional<Context> cuda);
  SharedContexts(const SharedContexts&) = delete;
  SharedContexts& operator=(const SharedContexts&) = delete;
  ~SharedContexts() { close(); }

  // Blocks until all members have called it.
  std::shared_ptr<Groups> make_groups(std::span<const int> members,
                                      std::chrono::milliseconds timeout,
                                      const std::shared_ptr<const Hooks>& hooks);
  // Ends a process group; its pending calls go on. For the last group it waits for the calls of all
  // groups. Returns any failure that the program has not seen, which the caller must raise.
  Status destroy(const std::shared_ptr<Groups>& groups);

  // These are empty if there is no context on that device.
  std::optional<Counters> counters(DeviceKind device) const;
  ProtocolCounters protocol_counters(DeviceKind device) const;
  std::vector<GroupCounters> group_counters(DeviceKind device) const;

 private:
  struct Contexts {
    Context cpu;
    std::optional<Context> cuda;
  };

  std::shared_ptr<const Contexts> contexts() const;
  static void release_those_without_graphs();
  void keep_if_it_has_graphs();
  std::vector<std::shared_ptr<Groups>> all_groups() const;
  void leave(const std::shared_ptr<Groups>& groups);
  Status forget_finished(bool gives_up_receives, bool caller_raises);
  Status drain(bool caller_raises);
  void close();

  mutable std::mutex mutex_;  // Guards the members below.
  std::shared_ptr<const Contexts> contexts_;
  std::vector<std::weak_ptr<Groups>> groups_;
  // Destroyed groups that still have calls, graphs or an unseen failure.
  std::vector<std::shared_ptr<Groups>> destroyed_;
};

}  // namespace unjam::pytorch

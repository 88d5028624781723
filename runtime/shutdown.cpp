// How a rank leaves its job. Every wait here is bounded, and none is for the whole device.

#include <fmt/core.h>

#include "runtime/runtime.hpp"

namespace unjam::core {
namespace {

using namespace std::chrono_literals;

constexpr auto kTimeToFinishCalls = 500ms;
constexpr auto kTimeToCancelCalls = 300ms;
constexpr auto kTimeForDaemonToExit = 100ms;

// Closed contexts that a queued kernel or a live graph may still use. Each later close() frees
// those that have drained. The list is never destroyed: at exit, CUDA may be gone already.
struct Undrained {
  std::mutex mutex;
  std::vector<std::shared_ptr<Runtime>> runtimes;
};

Undrained& undrained() {
  static auto* list = new Undrained;
  return *list;
}

}  // namespace

void Runtime::close(const std::shared_ptr<Runtime>& runtime) {
  CommState& comm = runtime->comm;
  if (comm.origin.is_foreign()) return;
  const Status status(Code::kAborted, fmt::format("rank {}'s context was destroyed", comm.rank));
  ExitDelay::wait_for_all();  // A post-mortem may need this rank's snapshot.
  runtime->stop_everything(status);
  const bool drained = runtime->has_drained();
  RankSet contacts;
  {
    const std::lock_guard lock(comm.mutex);
    contacts = runtime->groups.contacts();
  }
  for (const int peer : comm.local_ranks() | contacts) comm.oob.send(peer, msg::Goodbye{drained});
  comm.oob.close();
  {
    const std::lock_guard lock(comm.mutex);
    runtime->submissions.abandon(status);
  }
  runtime->submissions.callbacks().close();
  ExitDelay::wait_for_all();  // For its files.

  const std::lock_guard lock(undrained().mutex);
  std::erase_if(undrained().runtimes, [](const auto& closed) {
    return closed->comm.origin.is_foreign() || closed->has_drained();
  });
  if (!drained) undrained().runtimes.push_back(runtime);
}

// Lets pending calls finish for a moment, cancels the rest, and stops the context's threads.
void Runtime::stop_everything(const Status& status) {
  {
    const std::lock_guard lock(comm.mutex);
    submissions.refuse_calls(status);
    for (const auto& [key, group] : groups.all()) departures.leave(*group);
  }
  comm.oob_gather.close();
  wait_for_submissions(kTimeToFinishCalls);
  {
    const std::lock_guard lock(comm.mutex);
    for (const auto& [key, group] : groups.all()) {
      if (!group->internal) departures.cancel(*group, status);
    }
    monitor_.held_streams().release_all();
  }
  wait_for_submissions(kTimeToCancelCalls);
  exporter.revoke_all();
  launcher.stop();
  mapper_.stop();
  const auto deadline = Clock::now() + kTimeForDaemonToExit;
  while (launcher.statistics().running != 0 && Clock::now() < deadline) sleep_for(100us);
  tracer_.reset();
  stop_service();
}

void Runtime::wait_for_submissions(std::chrono::milliseconds limit) {
  std::unique_lock lock(comm.mutex);
  submissions.reap();
  submissions.finished().wait_until(lock, Clock::now() + limit,
                                    [&] { return submissions.pending() == 0; });
}

// Whether no kernel can run for this context any more.
bool Runtime::has_drained() {
  const std::lock_guard lock(comm.mutex);
  submissions.reap();
  submissions.check_graphs();
  return submissions.empty() && launcher.statistics().running == 0;
}

}  // namespace unjam::core

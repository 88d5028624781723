#pragma once

// Waits for async submissions, on the host or on a stream. A stream waits by running the daemon
// until the submission has ended, so it never depends on another kernel getting to run. Any thread
// may call it, without CommState::mutex.

#include "base/interrupt.hpp"
#include "runtime/submit/path.hpp"
#include "runtime/submit/stream_launcher.hpp"
#include "runtime/submit/submission_table.hpp"

namespace unjam::core {

class Waiter {
 public:
  // While it lives, an interrupt of the daemon that this thread runs aborts the awaited calls.
  class Interruptible final : public InterruptibleWait {
   public:
    Interruptible(Waiter& waiter, const CompletionState& awaited)
        : waiter_(waiter), awaited_(awaited) {}

   private:
    void interrupt() override { waiter_.interrupt(awaited_); }

    Waiter& waiter_;
    const CompletionState& awaited_;
  };

  Waiter(CommState& comm, SubmissionTable& submissions, DaemonLauncher& launcher,
         StreamLauncher& streams)
      : comm_(comm), submissions_(submissions), launcher_(launcher), streams_(streams) {}

  // Whether it has ended.
  bool test(const CompletionState& completion);
  Status wait(const CompletionState& completion);
  // Returns whether it has ended. It makes no CUDA call, which could overrun the deadline.
  bool wait_until(const CompletionState& completion, Clock::time_point deadline) {
    return poll_then_sleep(completion, deadline, false);
  }
  // See Work::wait_or_time_out.
  Status wait_or_time_out(const CompletionState& completion, Nanoseconds limit);
  Status stream_wait(const CompletionState& completion, Stream stream);

  // Commits `record` as a launch of the daemon that stays until `awaited` has ended, and fills in
  // that launch's arguments. For this one, the caller holds CommState::mutex.
  void commit_wait(SubmissionRecord& record, const CompletionState& awaited, Role role,
                   LaunchArgs& args);

 private:
  Waiting waiting() const { return comm_.device->traits().waiting; }
  bool poll_then_sleep(const CompletionState& completion, Clock::time_point deadline,
                       bool may_launch);
  void interrupt(const CompletionState& completion);
  void note_sleeper(const CompletionState& completion);
  bool launch_wait(const CompletionState& completion, Stream stream, u64 capture);

  CommState& comm_;
  SubmissionTable& submissions_;
  DaemonLauncher& launcher_;
  StreamLauncher& streams_;
  const PathLimits limits_ = PathLimits::of(comm_);
};

}  // namespace unjam::core

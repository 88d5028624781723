#pragma once

// Hands a call or a batch to the daemon, in three steps:
// 1. prepare: allocate what it needs. This may call CUDA, so it runs outside CommState::mutex.
// 2. commit: under the mutex, number the calls, choose their path and write their queue entry.
// 3. launch: queue kernels on the program's stream, outside the mutex again.
// Whatever can be refused is refused before a lane is touched. Any thread may call it.

#include <span>

#include "runtime/groups/buffer_exporter.hpp"
#include "runtime/groups/staging_manager.hpp"
#include "runtime/submit/sequencer.hpp"
#include "runtime/submit/waiter.hpp"

namespace unjam::core {

class Submitter {
 public:
  Submitter(CommState& comm, FailureRouter& failures, Departures& departures,
            StagingManager& staging, BufferExporter& exporter, SubmissionTable& submissions,
            DaemonLauncher& launcher, StreamLauncher& streams, Waiter& waiter)
      : comm_(comm),
        failures_(failures),
        staging_(staging),
        exporter_(exporter),
        submissions_(submissions),
        launcher_(launcher),
        streams_(streams),
        waiter_(waiter),
        sequencer_(comm.settings, departures) {}

  // Starts async calls. With a stream, their buffers are ready in its order; without, now.
  std::shared_ptr<CompletionState> start(std::span<const Request> requests,
                                         std::optional<Stream> stream);
  // For the CPU. The calls are numbered now, but their buffers are ready only at set_ready().
  std::shared_ptr<CompletionState> start_deferred(std::span<const Request> requests);
  void set_ready(const CompletionState& completion);
  // Runs blocking calls in the stream's order.
  Status run(std::span<const Request> requests, Stream stream);

 private:
  using Requests = std::span<const Request>;
  struct Prepared;
  struct Kernels;

  SubmitMode mode_for(bool async, std::optional<Stream> stream) const;
  std::shared_ptr<CompletionState> start(Requests requests, const SubmitMode& mode);
  std::shared_ptr<CompletionState> submit(Requests requests, const SubmitMode& mode);

  Prepared prepare(Requests requests, const SubmitMode& mode);
  Kernels commit(Requests requests, const SubmitMode& mode, Prepared& prepared);
  void launch(Requests requests, const SubmitMode& mode, const Prepared& prepared,
              Kernels& kernels);

  // The parts of commit().
  SubmissionRecord& reserve(Requests requests, const SubmitMode& mode);
  void set_path(Requests requests, const SubmitMode& mode, Kernels& kernels,
                SubmissionRef& submission);
  void fill_record(Requests requests, const SubmitMode& mode, Prepared& prepared,
                   SubmissionRecord& record);
  void add_sync_guard(Requests requests, const SubmissionRecord& guarded, Kernels& kernels);
  void push_to_host_queue(const SubmissionRef& submission);

  CommState& comm_;
  FailureRouter& failures_;
  StagingManager& staging_;
  BufferExporter& exporter_;
  SubmissionTable& submissions_;
  DaemonLauncher& launcher_;
  StreamLauncher& streams_;
  Waiter& waiter_;
  Sequencer sequencer_;
  const PathLimits limits_ = PathLimits::of(comm_);
};

}  // namespace unjam::core

#include "runtime/submit/submitter.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/thread.hpp"
#include "daemon_kernel/submission_ops.hpp"
#include "runtime/submit/descriptor_memory.hpp"

namespace unjam::core {
namespace {

template <class T>
void keep_distinct(std::vector<T>& values) {
  std::sort(values.begin(), values.end());
  values.erase(std::unique(values.begin(), values.end()), values.end());
}

}  // namespace

// What prepare() has allocated.
struct Submitter::Prepared {
  DescriptorMemory descriptors;
  BufferExporter::Holds exports;
  // StreamLauncher::settled_reservations by request, up to the last that has a value.
  std::vector<std::optional<u64>> settled;
  Nanoseconds timeout;                               // The shortest of the calls'.
  std::shared_ptr<CompletionState> completion = {};  // Null if only the stream waits for it.
  GraphEnd graph_end = {};
  std::shared_ptr<Chain> start = {};  // See SubmissionRecord::start.
};

// What commit() leaves for launch() to queue.
struct Submitter::Kernels {
  std::optional<Stream> stream;  // Empty if there is nothing to queue.
  StreamEnqueue enqueue = {};
  SubmissionRef submission = {};
  // Its own launch or its sync guard. A batch has one launch: a second would hold a hardware queue.
  LaunchArgs daemon = {};
  u32 guard_stream = 0;
};

SubmitMode Submitter::mode_for(bool async, std::optional<Stream> stream) const {
  if (!stream) return {async, stream};
  return {async, stream, streams_.if_shared(*stream), streams_.capture_of(*stream)};
}

std::shared_ptr<CompletionState> Submitter::start(Requests requests, std::optional<Stream> stream) {
  SubmitMode mode = mode_for(true, stream);
  mode.has_sync_guard = comm_.settings.holds_syncs && stream && mode.capture == 0;
  return start(requests, mode);
}

std::shared_ptr<CompletionState> Submitter::start(Requests requests, const SubmitMode& mode) {
  std::shared_ptr<CompletionState> completion = submit(requests, mode);
  // Where a launch blocks its thread, only the launcher thread may make a background one.
  if (mode.capture == 0 && comm_.device->traits().waiting != Waiting::kOnHostOnly) {
    launcher_.launch_if_needed();
  }
  return completion;
}

std::shared_ptr<CompletionState> Submitter::start_deferred(Requests requests) {
  if (comm_.device->traits().waiting != Waiting::kInCaller) {
    fail(Code::kInvalidArgument, "on a GPU, start the calls on a stream that waits instead");
  }
  return submit(requests, {.async = true, .stream = std::nullopt, .is_deferred = true});
}

void Submitter::set_ready(const CompletionState& completion) {
  {
    const std::lock_guard lock(comm_.mutex);
    push_to_host_queue(completion.submission);
  }
  launcher_.launch_if_needed();
}

Status Submitter::run(Requests requests, Stream stream) {
  SubmitMode mode = mode_for(false, stream);
  if (comm_.device->traits().waiting == Waiting::kOnHostOnly && mode.capture == 0) {
    mode.async = true;
    return waiter_.wait(*start(requests, mode));
  }
  const std::shared_ptr<CompletionState> completion = submit(requests, mode);
  if (!completion) return {};
  waiter_.wait_until(*completion, Clock::time_point::max());
  return completion->status;
}

std::shared_ptr<CompletionState> Submitter::submit(Requests requests, const SubmitMode& mode) {
  Prepared prepared = prepare(requests, mode);
  const StreamLocks::Guard stream_lock(streams_.locks(), mode.shared_stream);
  Kernels kernels = commit(requests, mode, prepared);
  if (kernels.stream) launch(requests, mode, prepared, kernels);
  return std::move(prepared.completion);
}

Submitter::Prepared Submitter::prepare(Requests requests, const SubmitMode& mode) {
  GraphEnd graph_end =
      mode.capture != 0 ? comm_.device->graphs()->watch_capture(*mode.stream) : nullptr;
  BufferExporter::Holds exports;
  std::vector<std::optional<u64>> settled;
  Nanoseconds timeout = Nanoseconds::max();
  for (const Request& request : requests) {
    timeout = std::min(timeout, request.timeout);
    if (request.operation.large) staging_.request(*request.group, *request.lane);
    request.direct_plan = exporter_.direct_plan_for(request, graph_end, exports);
    if (mode.capture != 0) continue;
    if (const std::optional<u64> reservations = streams_.settled_reservations(*request.lane)) {
      settled.resize(&request - requests.data());
      settled.push_back(reservations);
    }
  }
  Prepared prepared{{comm_, requests, fits_inline(limits_, requests, mode)},
                    std::move(exports),
                    std::move(settled),
                    timeout,
                    nullptr,
                    std::move(graph_end)};
  if (mode.async || comm_.device->traits().waiting == Waiting::kInCaller) {
    prepared.completion = std::make_shared<CompletionState>();
  }
  if (mode.capture != 0 && prepared.completion)
    prepared.start = comm_.device->graphs()->make_chain(false);
  return prepared;
}

Submitter::Kernels Submitter::commit(Requests requests, const SubmitMode& mode,
                                     Prepared& prepared) {
  Kernels kernels{mode.stream};
  const std::lock_guard lock(comm_.mutex);
  SubmissionRecord& record = reserve(requests, mode);
  SubmissionRef& submission = record.submission;
  SqEntry& sq_entry = comm_.daemon.view().sq_entries[submission.slot];

  const std::span<CallSpec> calls =
      prepared.descriptors.lay_out(submission.slot, kernels.enqueue.args);
  for (u64 i = 0; i < calls.size(); ++i) {
    CallSpec call = prepared.descriptors.describe(requests[i]);
    sequencer_.number({mode, record, kernels.enqueue}, requests[i],
                      i < prepared.settled.size() ? prepared.settled[i] : std::nullopt,
                      sq_entry.tasks[i], call);
    calls[i] = call;
  }
  keep_distinct(kernels.enqueue.chains);
  if (!kernels.stream && !kernels.enqueue.chains.empty()) {
    kernels.stream = comm_.device->graphs()->spare_stream();
  }

  set_path(requests, mode, kernels, submission);
  if (submission.inline_args) prepared.descriptors.list_work_items(limits_, calls, kernels.daemon);
  sq_entry.submission = submission;

  fill_record(requests, mode, prepared, record);
  if (mode.has_sync_guard) submissions_.note_guarded(record, mode.shared_stream);
  submissions_.commit(record);
  if (mode.has_sync_guard) add_sync_guard(requests, record, kernels);
  if (!kernels.stream && !mode.is_deferred) push_to_host_queue(submission);
  return kernels;
}

// Throws if the calls cannot be taken.
SubmissionRecord& Submitter::reserve(Requests requests, const SubmitMode& mode) {
  submissions_.refusal().check();
  for (const Request& request : requests) {
    request.group->status.check();
    if (request.group->has_left) fail(Code::kAborted, "rank {} has left the group", comm_.rank);
  }
  SubmissionRecord* const record =
      submissions_.reserve(!requests.front().group->internal, mode.has_sync_guard ? 1 : 0);
  if (record == nullptr) {
    fail(Code::kQueueFull,
         "rank {}'s queue is full: {} calls or batches are pending, which is UNJAM_MAX_PENDING",
         comm_.rank, comm_.settings.max_pending);
  }
  return *record;
}

// Chooses the path, and completes `submission` and the kernels' copies of it.
void Submitter::set_path(Requests requests, const SubmitMode& mode, Kernels& kernels,
                         SubmissionRef& submission) {
  const bool reserves_seqs = kernels.enqueue.args.reservation_count != 0;
  const Path path = choose_path(limits_, requests, mode,
                                {submission.slot, submissions_.pending() == 0, reserves_seqs});
  submission.async = mode.async;
  submission.enqueued = mode.async ? kernels.stream.has_value() : kernels.enqueue.has_chained_tag;
  submission.captured = mode.capture != 0;
  submission.reserves_seqs = reserves_seqs;
  submission.urgent = is_urgent(requests);
  submission.inline_args = path == Path::kInline;
  submission.fast_path = path == Path::kAsyncFastPath;
  if (submission.fast_path) {
    requests.front().write_fast_plan(
        comm_.daemon.view().control_block->fast_plans[submission.slot]);
  }
  const u64 work_items = work_items_of(requests);
  kernels.daemon.blocks = mode.async ? 0 : limits_.blocks_for(work_items);
  submission.total = completion_count_of(work_items, kernels.daemon.blocks);
  kernels.submission = kernels.daemon.submission = kernels.enqueue.args.submission = submission;
  kernels.enqueue.args.calls = low_half(requests.size());
}

void Submitter::fill_record(Requests requests, const SubmitMode& mode, Prepared& prepared,
                            SubmissionRecord& record) {
  const Request& first = requests.front();
  record.calls = first.group->internal ? 0 : requests.size();
  keep_distinct(record.groups);
  prepared.descriptors.move_to(record);
  record.exports.swap(prepared.exports);
  record.graph_end = std::move(prepared.graph_end);
  record.awaited = !mode.async;
  record.order = submissions_.next_order();
  record.since = Clock::now();
  record.stream = mode.shared_stream;
  if (!mode.async && comm_.device->traits().waiting == Waiting::kInCaller) {
    record.sleepers.push_back(this_thread_id());
  }
  record.timeout = prepared.timeout;
  record.first = {first.group, first.operation, first.tag, first.site};
  if (mode.capture == 0) record.deadline = deadline_in(prepared.timeout, record.since);
  if (!prepared.completion) return;
  CompletionState& completion = *prepared.completion;
  completion.submission = record.submission;
  completion.timeout = prepared.timeout;
  completion.capture = mode.capture;
  completion.calls = requests.size();
  completion.first_kind = first.operation.collective;
  completion.has_sync_guard = mode.has_sync_guard;
  completion.start = record.start = prepared.start;
  record.completion = prepared.completion;
}

void Submitter::add_sync_guard(Requests requests, const SubmissionRecord& guarded,
                               Kernels& kernels) {
  const Request& first = requests.front();
  const bool is_send_or_receive = requests.size() == 1 && first.lane->peer >= 0;
  SubmissionRecord& record = *submissions_.reserve(false);  // Submitter::reserve left room for it.
  kernels.guard_stream = submissions_.assign_guard_stream(
      record, is_send_or_receive ? static_cast<const void*>(first.lane) : first.group);
  if (guarded.submission.inline_args) {
    record.host_memory = guarded.host_memory;
    record.touched_groups = guarded.groups;
  }
  waiter_.commit_wait(record, *guarded.completion, Role::kSyncGuard, kernels.daemon);
}

void Submitter::push_to_host_queue(const SubmissionRef& submission) {
  comm_.daemon.submit(submission.slot);
  if (submission.urgent) SubmissionOps(comm_.daemon.view()).signal_preemption(submission);
}

void Submitter::launch(Requests requests, const SubmitMode& mode, const Prepared& prepared,
                       Kernels& kernels) {
  Stream stream = *kernels.stream;
  LaunchArgs& args = kernels.daemon;
  const SubmissionRef& submission = kernels.submission;
  bool has_queued_enqueue = false;
  try {
    if (submission.enqueued || submission.reserves_seqs) {
      streams_.enqueue(kernels.enqueue, stream, prepared.start.get(), has_queued_enqueue);
    }
    if (mode.has_sync_guard) {
      // Read by SnapshotBuilder.
      prepared.completion->order.store(submissions_.next_order(), std::memory_order_relaxed);
      streams_.launch_sync_guard(args, kernels.guard_stream, stream);
    }
    if (mode.async) return;
    args.rank = launcher_.view();
    args.role = Role::kRun;
    args.timeout_ns = mode.capture != 0 ? prepared.timeout.count() : 0;
    // A blocking call has a completion only where this thread runs the daemon.
    std::optional<Waiter::Interruptible> interruptible;
    if (prepared.completion) interruptible.emplace(waiter_, *prepared.completion);
    streams_.launch_daemon(args, stream);
  } catch (const Error& error) {
    const std::lock_guard lock(comm_.mutex);
    // The calls' sequence numbers may stay unused, and then no later call on their lanes could run.
    for (const Request& request : requests) {
      failures_.fail(*request.group, error.status(), Tell::kPeers);
    }
    if (mode.has_sync_guard) {
      submissions_.cancel(args.submission, error.status());
      submissions_.distrust_sync_guards();
    }
    const bool reaches_daemon = has_queued_enqueue && submission.enqueued;
    if (!reaches_daemon) submissions_.cancel(submission, error.status());
    throw;
  }
}

}  // namespace unjam::core

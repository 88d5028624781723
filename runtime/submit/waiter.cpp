#include "runtime/submit/waiter.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/thread.hpp"
#include "daemon_kernel/submission_ops.hpp"

namespace unjam::core {
namespace {

// A waiting thread polls for this long, and then sleeps until the launcher thread wakes it.
constexpr std::chrono::microseconds kPollingTime{500};
constexpr std::chrono::milliseconds kFailurePollPeriod{5};

}  // namespace

bool Waiter::test(const CompletionState& completion) {
  if (!completion.is_done() && comm_.daemon.has_completion()) {
    const std::lock_guard lock(comm_.mutex);
    submissions_.reap();
  }
  return completion.is_done();
}

Status Waiter::wait(const CompletionState& completion) {
  if (waiting() == Waiting::kInCaller && !test(completion)) {
    const Interruptible interruptible(*this, completion);
    launch_wait(completion, nullptr, 0);
  }
  poll_then_sleep(completion, Clock::time_point::max(), waiting() == Waiting::kOnStream);
  return completion.status;
}

// It does not wait for the daemon to end a failed call, since its stream may never reach it.
Status Waiter::wait_or_time_out(const CompletionState& completion, Nanoseconds limit) {
  if (wait_until(completion, deadline_in(limit))) return completion.status;
  std::unique_lock lock(comm_.mutex);
  while (!completion.is_done()) {
    if (Status failure = submissions_.failure_of(completion.submission); !failure.ok())
      return failure;
    submissions_.expire(completion.submission, limit);  // Again, in case of a restart_timeout.
    submissions_.finished().wait_until(lock, deadline_in(kFailurePollPeriod));
  }
  return completion.status;
}

// With `may_launch`, this thread starts a background launch sooner than the launcher thread would.
// But it may then have to wait for the driver's lock.
bool Waiter::poll_then_sleep(const CompletionState& completion, Clock::time_point deadline,
                             bool may_launch) {
  const auto stop_polling = std::min(deadline, Clock::now() + kPollingTime);
  while (!test(completion) && Clock::now() < stop_polling) {
    if (may_launch) launcher_.launch_if_needed();
    yield_thread();
  }
  if (completion.is_done()) return true;
  std::unique_lock lock(comm_.mutex);
  if (deadline == Clock::time_point::max()) note_sleeper(completion);
  completion.has_had_waiter = true;
  const Clock::time_point end = std::min(deadline, deadline_in(Nanoseconds::max()));
  for (InterruptTimer interrupts;; lock.lock()) {
    const Clock::time_point wake = std::min(end, interrupts.next_check());
    const bool is_done =
        submissions_.finished().wait_until(lock, wake, [&] { return completion.is_done(); });
    if (is_done || wake == end) return is_done;
    lock.unlock();
    if (interrupts.is_interrupted()) interrupt(completion);
  }
}

void Waiter::interrupt(const CompletionState& completion) {
  const std::lock_guard lock(comm_.mutex);
  submissions_.interrupt(completion.submission);
}

// For deadlock proofs. The caller holds CommState::mutex, and will not return before the end.
void Waiter::note_sleeper(const CompletionState& completion) {
  if (SubmissionRecord* record = submissions_.find(completion.submission)) {
    record->sleepers.push_back(this_thread_id());
  }
}

Status Waiter::stream_wait(const CompletionState& completion, Stream stream) {
  if (completion.capture != 0) {
    const u64 before = streams_.capture_of(stream);
    const std::shared_ptr<Chain> start = completion.start.lock();
    if (start && (before == 0 || before == completion.capture)) {
      streams_.follow(*start, stream);  // This draws an idle stream into the capture.
    }
    if (streams_.capture_of(stream) != completion.capture) {
      fail(Code::kInvalidArgument,
           "work started in a graph capture must be waited for in that one");
    }
  } else if (test(completion)) {
    // A call that has already failed must hold the stream too; see
    // runtime/monitor/held_streams.hpp.
    const bool holds = completion.notice && !completion.notice->releases_streams() &&
                       comm_.daemon.view().holds_on_failure && waiting() == Waiting::kOnStream;
    if (holds) launch_wait(completion, stream, streams_.capture_of(stream));
    return completion.status;
  }
  const u64 capture = streams_.capture_of(stream);
  const bool on_stream = waiting() == Waiting::kOnStream || capture != 0;
  if (on_stream && launch_wait(completion, stream, capture)) return {};
  if (completion.capture != 0) fail(Code::kQueueFull, "rank {}'s queue is full", comm_.rank);
  return wait(completion);
}

void Waiter::commit_wait(SubmissionRecord& record, const CompletionState& awaited, Role role,
                         LaunchArgs& args) {
  args.rank = launcher_.view();
  args.role = role;
  // An inline submission's sync guard has the blocks for it.
  const bool only_watches = role == Role::kWait && awaited.submission.inline_args;
  args.blocks = only_watches ? 1 : limits_.blocks_for(low_half(awaited.submission.total));
  args.awaited = awaited.submission;
  record.submission.total = completion_count_of(0, args.blocks);
  record.awaited = true;
  record.awaited_completion = awaited.shared_from_this();
  record.order = submissions_.next_order();
  record.since = Clock::now();
  args.submission = record.submission;
  submissions_.commit(record);
}

// Returns false if the queue has no room, or the context is closing.
bool Waiter::launch_wait(const CompletionState& completion, Stream stream, u64 capture) {
  LaunchArgs args{};
  GraphEnd graph_end = capture != 0 ? comm_.device->graphs()->watch_capture(stream) : nullptr;
  const std::optional<Stream> shared_stream = streams_.if_shared(stream);
  // The monitor assumes that submissions lie on a stream in the order of their records.
  const StreamLocks::Guard stream_lock(streams_.locks(), shared_stream);
  {
    const std::lock_guard lock(comm_.mutex);
    if (completion.capture != 0) submissions_.refusal().check();
    SubmissionRecord* record = submissions_.refusal().ok() ? submissions_.reserve(false) : nullptr;
    if (record == nullptr) return false;
    record->submission.captured = capture != 0;
    record->graph_end = std::move(graph_end);
    record->stream = shared_stream;
    if (waiting() == Waiting::kInCaller) note_sleeper(completion);
    commit_wait(*record, completion, Role::kWait, args);
    args.timeout_ns = completion.capture != 0 ? completion.timeout.count() : 0;
    if (SubmissionRecord* awaited = submissions_.find(completion.submission)) {
      awaited->awaited = true;
    }
  }
  try {
    streams_.launch_daemon(args, stream);
  } catch (const Error& error) {
    const std::lock_guard lock(comm_.mutex);
    submissions_.cancel(args.submission, error.status());
    throw;
  }
  return true;
}

}  // namespace unjam::core

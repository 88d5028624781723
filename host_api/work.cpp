#include "base/fail.hpp"
#include "host_api/guarded.hpp"
#include "host_api/handles.hpp"
#include "host_api/nvtx.hpp"

namespace unjam {
namespace {

void refuse_captured(const core::Outcome& outcome) {
  if (outcome.capture == 0) return;
  core::fail(Code::kInvalidArgument,
             "work started in a graph capture runs with each replay, so only stream_wait applies");
}

// In a forked child it has ended, with the error that wait() gives.
bool needs_no_look(const core::WorkState& work) {
  return !work.runtime || work.runtime->rank.origin.is_foreign();
}

void call_when_done(const core::WorkState& work, std::function<void(const Status&)>& callback) {
  if (work.runtime) {
    work.runtime->rank.origin.check();
    refuse_captured(*work.outcome);
    const std::lock_guard lock(work.runtime->rank.mutex);
    if (work.runtime->jobs.add_callback(work.outcome, callback)) return;
  }
  // It has finished, and there is no context left to run the callback.
  callback(work.runtime ? work.outcome->status : Status());
}

bool note_if(bool finished, core::Outcome& outcome) {
  if (finished) core::Rescuer::note_wait(outcome);
  return finished;
}

core::NvtxRange range_for(const char* verb, const core::Outcome& outcome) {
  return {verb, outcome.first_kind, outcome.calls};
}

}  // namespace

bool Work::test() const {
  if (needs_no_look(*state_)) return true;
  core::Outcome& outcome = *state_->outcome;
  return outcome.capture == 0 && note_if(state_->runtime->submitter.test(outcome), outcome);
}

Status Work::wait() const {
  if (!state_->runtime) return {};
  const core::NvtxRange range = range_for("wait", *state_->outcome);
  return core::guarded(
      [&] {
        state_->runtime->rank.origin.check();
        refuse_captured(*state_->outcome);
        core::Rescuer::note_wait(*state_->outcome);
        return state_->runtime->submitter.wait(*state_->outcome);
      },
      core::kPatienceOfAWait);
}

bool Work::wait_for(std::chrono::nanoseconds limit) const {
  if (needs_no_look(*state_)) return true;
  core::Outcome& outcome = *state_->outcome;
  const core::NvtxRange range = range_for("wait", outcome);
  return outcome.capture == 0 &&
         note_if(state_->runtime->submitter.wait_until(outcome, core::deadline_in(limit)), outcome);
}

Status Work::stream_wait(Stream stream) const {
  if (!state_->runtime) return {};
  const core::NvtxRange range = range_for("stream_wait", *state_->outcome);
  return core::guarded([&] {
    state_->runtime->rank.origin.check();
    Status status = state_->runtime->submitter.stream_wait(*state_->outcome, stream);
    core::Rescuer::note_wait(*state_->outcome);
    return status;
  });
}

Status Work::on_done(std::function<void(const Status&)> callback) const {
  return core::guarded([&] {
    if (!callback) core::fail(Code::kInvalidArgument, "the callback is empty");
    call_when_done(*state_, callback);
    if (state_->runtime) core::Rescuer::note_wait(*state_->outcome);
    return Status();
  });
}

Status Work::keep_alive(std::shared_ptr<const void> owner) const {
  return core::guarded([&] {
    std::function<void(const Status&)> drop = [kept = std::move(owner)](const Status&) {};
    call_when_done(*state_, drop);
    return Status();
  });
}

}  // namespace unjam

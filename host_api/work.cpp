#include "base/fail.hpp"
#include "host_api/guarded.hpp"
#include "host_api/handles.hpp"

namespace unjam {
namespace {

void refuse_captured(const core::Outcome& outcome) {
  if (outcome.capture == 0) return;
  core::fail(Code::kInvalidArgument,
             "work started in a graph capture runs with each replay, so only stream_wait applies");
}

// Whether this process can ever see it finish.
bool is_observable(const core::WorkState& work) {
  return work.outcome->capture == 0 && !work.runtime->rank.origin.is_foreign();
}

bool note_if(bool finished, core::Outcome& outcome) {
  if (finished) core::Rescuer::note_wait(outcome);
  return finished;
}

}  // namespace

bool Work::test() const {
  if (!state_->runtime) return true;
  core::Outcome& outcome = *state_->outcome;
  return is_observable(*state_) && note_if(state_->runtime->submitter.test(outcome), outcome);
}

Status Work::wait() const {
  if (!state_->runtime) return {};
  return core::guarded([&] {
    state_->runtime->rank.origin.check();
    refuse_captured(*state_->outcome);
    core::Rescuer::note_wait(*state_->outcome);
    return state_->runtime->submitter.wait(*state_->outcome);
  });
}

bool Work::wait_for(std::chrono::nanoseconds limit) const {
  if (!state_->runtime) return true;
  core::Outcome& outcome = *state_->outcome;
  return is_observable(*state_) &&
         note_if(state_->runtime->submitter.wait_until(outcome, core::deadline_in(limit)), outcome);
}

Status Work::stream_wait(Stream stream) const {
  if (!state_->runtime) return {};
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
    if (state_->runtime) {
      state_->runtime->rank.origin.check();
      refuse_captured(*state_->outcome);
      const std::lock_guard lock(state_->runtime->rank.mutex);
      if (state_->runtime->jobs.add_callback(state_->outcome, callback)) return Status();
    }
    // It has finished, and there is no context left to run the callback.
    callback(state_->runtime ? state_->outcome->status : Status());
    return Status();
  });
}

}  // namespace unjam

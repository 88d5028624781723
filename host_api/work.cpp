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

}  // namespace

bool Work::test() const {
  if (!state_->runtime) return true;
  return state_->outcome->capture == 0 && state_->runtime->submitter.test(*state_->outcome);
}

Status Work::wait() const {
  if (!state_->runtime) return {};
  return core::guarded([&] {
    refuse_captured(*state_->outcome);
    return state_->runtime->submitter.wait(*state_->outcome);
  });
}

bool Work::wait_for(std::chrono::nanoseconds limit) const {
  if (!state_->runtime) return true;
  return state_->outcome->capture == 0 &&
         state_->runtime->submitter.wait_until(*state_->outcome, core::deadline_in(limit));
}

Status Work::stream_wait(Stream stream) const {
  if (!state_->runtime) return {};
  return core::guarded(
      [&] { return state_->runtime->submitter.stream_wait(*state_->outcome, stream); });
}

Status Work::on_done(std::function<void(const Status&)> callback) const {
  return core::guarded([&] {
    if (!callback) core::fail(Code::kInvalidArgument, "the callback is empty");
    if (state_->runtime) {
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

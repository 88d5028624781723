#include "host_api/nccl/communicator.hpp"

#include <algorithm>
#include <deque>
#include <thread>

#include "host_api/nccl/log.hpp"

namespace unjam::nccl {
namespace {

// Starts and ends take milliseconds, and the library has no way to wait for a group to go idle.
constexpr std::chrono::microseconds kPollPeriod{200};

void log_start(const Member& member) {
  const int gpu = member.context->cuda_device();
  log(Level::kInfo,
      fmt::format("Unjam: rank {} of {} is ready on {}", member.group.rank(), member.group.size(),
                  gpu < 0 ? "the CPU" : fmt::format("GPU {}", gpu)));
}

}  // namespace

Comm Communicator::make(bool blocking) {
  static std::mutex mutex;
  static auto& all = *new std::deque<Communicator>;
  const std::lock_guard lock(mutex);
  return &all.emplace_back(blocking);
}

Communicator& Communicator::of(Comm comm) {
  if (comm == nullptr) fail(Answer::kInvalidArgument, "the communicator is null");
  if (comm->magic_ != kMagic) fail(Answer::kInvalidArgument, "the handle is not a communicator");
  return *comm;
}

Comm Communicator::join(const UniqueId& id, int rank, int size, const Options& options,
                        bool blocking) {
  Comm comm = make(blocking);
  const auto join_job = [=] {
    auto context = std::make_shared<const Context>(Context::join(id, rank, size, options).value());
    return std::make_shared<Member>(context, context->world());
  };
  comm->start(join_job, nullptr);
  return comm;
}

Comm Communicator::split(int color, int key, bool child_blocking) {
  const std::shared_ptr<Member> parent = open_member();
  Comm child = make(child_blocking);
  const auto done = std::make_shared<std::promise<void>>();
  std::shared_future<void> next = done->get_future();
  const std::lock_guard lock(mutex_);
  // Ranks match their splits by order, which the threads would not keep by themselves.
  const auto split_group = [parent, color, key, done, previous = last_split_] {
    if (previous.valid()) previous.wait();
    Result<std::optional<Group>> made = parent->group.split(color, key);
    done->set_value();
    const std::optional<Group>& group = made.value();
    return group ? std::make_shared<Member>(parent->context, *group) : nullptr;
  };
  child->start(split_group, this);
  last_split_ = std::move(next);
  ++splits_;
  return child;
}

// The thread is detached: a join cannot be interrupted, and neither abort nor exit may wait for it.
void Communicator::start(Start start, Comm parent) {
  std::thread([this, start = std::move(start), parent]() mutable {
    std::shared_ptr<Member> member;
    std::optional<Failure> failure;
    try {
      member = start();
      if (member) log_start(*member);
    } catch (...) {
      failure = current_failure();
    }
    start = nullptr;  // Lets go of a parent before the program can destroy it and exit.
    if (parent == nullptr) return publish(std::move(member), std::move(failure));
    // The program may poll either of the two, so they become ready in one step.
    const std::lock_guard lock(parent->mutex_);
    publish(std::move(member), std::move(failure));
    --parent->splits_;
  }).detach();
}

void Communicator::publish(std::shared_ptr<Member> member, std::optional<Failure> failure) {
  const std::lock_guard lock(mutex_);
  if (stage_ != Stage::kStarting) {
    if (member) member->group.abort("its communicator was aborted while it started");
    return;
  }
  stage_ = failure ? Stage::kFailed : Stage::kOpen;
  member_ = std::move(member);
  failure_ = std::move(failure);
}

void Communicator::await(std::span<const Comm> comms) {
  const auto is_starting = [](Comm comm) {
    const std::lock_guard lock(comm->mutex_);
    if (comm->stage_ == Stage::kStarting) return true;
    comm->check_ready();
    return false;
  };
  try {
    while (std::count_if(comms.begin(), comms.end(), is_starting) != 0) {
      std::this_thread::sleep_for(kPollPeriod);
    }
  } catch (const Failure& failure) {
    for (Comm comm : comms) comm->cancel(failure);
    throw;
  }
}

void Communicator::check_ready() const {
  if (stage_ == Stage::kStarting) {
    fail(Answer::kInvalidArgument,
         "the communicator is still starting: end the group call, and wait until "
         "ncclCommGetAsyncError gives ncclSuccess");
  }
  if (stage_ == Stage::kReleased) {
    fail(Answer::kInvalidArgument, "the communicator has been destroyed or aborted");
  }
  if (failure_) throw Failure(*failure_);
}

void Communicator::check_open() const {
  check_ready();
  if (stage_ == Stage::kFinalized) fail(Answer::kInvalidUsage, "the communicator is finalized");
}

void Communicator::check_alive() const {
  const std::lock_guard lock(mutex_);
  if (stage_ == Stage::kReleased) check_ready();
}

std::shared_ptr<Member> Communicator::member() const {
  const std::lock_guard lock(mutex_);
  check_ready();
  return member_;
}

std::shared_ptr<Member> Communicator::open_member() const {
  const std::lock_guard lock(mutex_);
  check_open();
  return member_;
}

bool Communicator::is_busy() const {
  return splits_ != 0 || (stage_ == Stage::kFinalized && member_->group.pending().plain != 0);
}

Answer Communicator::state() const {
  const std::lock_guard lock(mutex_);
  if (stage_ == Stage::kStarting) return Answer::kInProgress;
  check_ready();
  const bool busy = !blocking && is_busy();  // First, so that the status covers the last call.
  member_->group.status().check();
  return busy ? Answer::kInProgress : Answer::kSuccess;
}

// An abort from another thread ends this wait, and so does a failure of the group.
void Communicator::drain(std::unique_lock<std::mutex>& lock) const {
  while (stage_ == Stage::kFinalized && member_->group.status().ok() && is_busy()) {
    lock.unlock();
    std::this_thread::sleep_for(kPollPeriod);
    lock.lock();
  }
}

void Communicator::finalize() {
  std::unique_lock lock(mutex_);
  check_open();
  stage_ = Stage::kFinalized;
  if (blocking) drain(lock);
}

void Communicator::destroy() {
  {
    std::unique_lock lock(mutex_);
    if (stage_ != Stage::kFailed) check_ready();
    if (stage_ == Stage::kOpen) stage_ = Stage::kFinalized;
    drain(lock);
  }
  release();
}

void Communicator::abort() {
  check_alive();
  const std::shared_ptr<Member> member = release();
  // NCCL's abort is local, and PyTorch ends with one. So a rank with nothing pending just leaves,
  // and peers that are still finishing its last calls see no error.
  if (!member) return;
  const Group::Pending pending = member->group.pending();
  if (member.use_count() > 1 || pending.plain + pending.captured != 0) {
    member->group.abort("ncclCommAbort");
  }
}

void Communicator::cancel(const Failure& why) {
  std::shared_ptr<Member> member;  // Outlives the lock, since a context takes long to destroy.
  const std::lock_guard lock(mutex_);
  if (stage_ == Stage::kReleased || stage_ == Stage::kFailed) return;
  stage_ = Stage::kFailed;
  failure_ = why;
  member = std::move(member_);
  if (member) member->group.abort(why.what());
}

// Returns the member, so that its context is not destroyed under the mutex.
std::shared_ptr<Member> Communicator::release() {
  const std::lock_guard lock(mutex_);
  stage_ = Stage::kReleased;
  return std::move(member_);
}

}  // namespace unjam::nccl

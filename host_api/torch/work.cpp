#include "work.hpp"

#include <c10/core/StreamGuard.h>

#include "callbacks.hpp"
#include "errors.hpp"

namespace unjam::pytorch {
namespace {

std::exception_ptr exception_of(const Status& status) {
  try {
    check(status);
    return nullptr;
  } catch (const c10::Error&) {
    return std::current_exception();
  }
}

FuturePointer make_future(std::vector<c10::Device> devices = {}) {
  return c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), std::move(devices));
}

void when_finished(const unjam::Work& work, std::function<void(const Status&)> callback) {
  check(work.on_done([callback = std::move(callback)](const Status& status) mutable {
    run_callback([callback = std::move(callback), status] { callback(status); });
  }));
}

// It fails for a call of a graph or of another process, and then nothing need be kept.
void keep_until_done(const unjam::Work& work, std::shared_ptr<const void> kept) {
  static_cast<void>(work.keep_alive(std::move(kept)));
}

}  // namespace

StartedWork::StartedWork(c10d::OpType type, Request& request, unjam::Work work)
    : c10d::Work(request.groups()->cpu.rank(), type),
      work_(std::move(work)),
      peer_(request.peer()),
      results_(request.tensors().results()),
      groups_(request.groups()) {}

std::exception_ptr StartedWork::exception() const {
  return work_.test() ? exception_of(work_.wait()) : nullptr;
}

int StartedWork::sourceRank() const {
  TORCH_CHECK(opType_ == c10d::OpType::RECV && peer_, "unjam: only a receive has a source");
  return *peer_;
}

void StartedWork::abort() {
  if (const auto groups = groups_.lock()) groups->abort("a call's Work was aborted");
}

FuturePointer StartedWork::getFutureResult() {
  auto future = c10::make_intrusive<c10::ivalue::Future>(c10::AnyEnumType::get());
  when_done([future](const Status& status) {
    const auto result = status.ok()                       ? c10d::WorkResult::SUCCESS
                        : status.code() == Code::kTimeout ? c10d::WorkResult::TIMEOUT
                                                          : c10d::WorkResult::COMM_ERROR;
    future->markCompleted(static_cast<std::int64_t>(result));
  });
  return future;
}

void StartedWork::when_done(Callback callback) const {
  if (work_.test()) return callback(work_.wait());
  when_finished(work_, std::move(callback));
}

void StartedWork::check(const Status& status) const {
  if (status.ok()) return;
  if (const auto groups = groups_.lock()) groups->check(status);
  pytorch::check(status);
}

void StartedWork::wait_on_host(const unjam::Work& work, std::chrono::milliseconds timeout) const {
  const auto limit = std::min<std::chrono::milliseconds>(timeout, std::chrono::years(100));
  if (timeout > kNoTimeout && !work.wait_for(limit)) {
    const std::string what = c10::str("its wait for ", c10d::opTypeToString(opType_),
                                      " timed out after ", timeout.count(), " ms");
    if (const auto groups = groups_.lock()) groups->abort(what);
    check({Code::kTimeout, c10::str("rank ", rank_, " gave up: ", what)});
  }
  check(work.wait());
}

Status Ending::finish() {
  Status status = work.wait();
  if (status.ok() && on_gpu) status = on_gpu->wait();
  if (!status.ok()) return status;
  for (const std::weak_ptr<Ending>& entry : earlier) {
    if (const auto ending = entry.lock()) static_cast<void>(ending->finish());
  }
  std::call_once(once, [this] { tensors.copy_results(); });
  return status;
}

CpuWork::CpuWork(c10d::OpType type, Request& request, std::shared_ptr<Ending> ending)
    : StartedWork(type, request, ending->work), ending_(std::move(ending)) {
  ending_->tensors = std::move(request.tensors());
  if (!ending_->tensors.has_copies_to_make()) return;
  check(work_.on_done(
      [ending = ending_](const Status& /*status*/) { static_cast<void>(ending->finish()); }));
}

CpuWork::~CpuWork() {
  if (!work_.test()) keep_until_done(work_, ending_);
}

bool CpuWork::isCompleted() {
  if (!ending_->has_come()) return false;
  static_cast<void>(ending_->finish());
  const FuturePointer future = future_so_far();
  return !future || future->completed();
}

std::exception_ptr CpuWork::exception() const {
  return ending_->has_come() ? exception_of(ending_->finish()) : nullptr;
}

bool CpuWork::wait(std::chrono::milliseconds timeout) {
  wait_on_host(work_, timeout);
  if (ending_->on_gpu) wait_on_host(*ending_->on_gpu, timeout);
  check(ending_->finish());
  if (const FuturePointer future = future_so_far()) future->wait();
  c10d::Work::synchronize();
  return true;
}

FuturePointer CpuWork::getFuture() {
  FuturePointer future;
  {
    const std::lock_guard lock(mutex_);
    if (future_) return future_;
    future = future_ = make_future();
  }
  when_done([future, ending = ending_](const Status& status) {
    if (status.ok()) {
      future->markCompleted(ending->tensors.results());
    } else {
      future->setError(exception_of(status));
    }
  });
  return future;
}

FuturePointer CpuWork::future_so_far() const {
  const std::lock_guard lock(mutex_);
  return future_;
}

void CpuWork::when_done(Callback callback) const {
  if (ending_->has_come()) return callback(ending_->finish());
  when_finished(work_, [callback = std::move(callback), ending = ending_](
                           const Status& /*on_cpu*/) { callback(ending->finish()); });
}

CudaWork::CudaWork(c10d::OpType type, Request& request, unjam::Work work, c10::Stream stream,
                   std::shared_ptr<SideStreams> side_streams)
    : StartedWork(type, request, std::move(work)),
      stream_(stream),
      side_streams_(std::move(side_streams)),
      side_key_(request.precedes_barriers() ? SideStreams::kBeforeBarriers
                                            : peer_.value_or(SideStreams::kOthers)),
      tensors_(std::move(request.tensors())) {
  if (!tensors_.has_copies_to_make()) return;
  // Now, not in wait(): a program may rely on a device sync instead.
  const c10::StreamGuard guard(finish_aside());
  tensors_.copy_results();
  copied_.emplace(stream_.device_type()).record(guard.current_stream());
}

// PyTorch hands freed memory out again in the order of the stream that it was allocated on.
CudaWork::~CudaWork() {
  if (stream_waits_) return;
  if (!side_stream_) {
    keep_until_done(work_, std::make_shared<Tensors>(std::move(tensors_)));
    return;
  }
  const c10::impl::VirtualGuardImpl cuda(stream_.device_type());
  for (const at::Tensor& tensor : tensors_.in_use()) {
    cuda.recordDataPtrOnStream(tensor.storage().data_ptr(), *side_stream_);
  }
}

// Returns a stream that waits for the call.
c10::Stream CudaWork::finish_aside() {
  if (side_stream_) return *side_stream_;
  const bool any_will_do =
      side_key_ == SideStreams::kBeforeBarriers && !tensors_.has_copies_to_make();
  const c10::Stream side = any_will_do ? side_streams_->next_in_turn(stream_.device())
                                       : side_streams_->get(stream_.device(), side_key_);
  // Without this, the wait would take an SM while the inputs are still being computed.
  follow(side, stream_);
  check(work_.stream_wait(handle_of(side)));
  return side_stream_.emplace(side);
}

bool CudaWork::isCompleted() { return work_.test() && (!copied_ || copied_->query()); }

bool CudaWork::wait(std::chrono::milliseconds timeout) {
  if (timeout > kNoTimeout) wait_on_host(work_, timeout);
  const c10::Stream current = current_stream(stream_.device());
  if (copied_) {
    if (work_.test()) check(work_.wait());
    copied_->block(current);
  } else {
    check(work_.stream_wait(handle_of(current)));
  }
  c10d::Work::synchronize();
  if (current != stream_) return true;
  Tensors finished;  // Goes after the lock, since it may take the GIL.
  const std::lock_guard lock(mutex_);
  std::swap(finished, tensors_);
  stream_waits_ = true;
  return true;
}

FuturePointer CudaWork::getFuture() {
  const std::lock_guard lock(mutex_);
  if (future_) return future_;
  const c10::StreamGuard guard(finish_aside());
  future_ = make_future({stream_.device()});
  future_->markCompleted(results_);
  return future_;
}

}  // namespace unjam::pytorch

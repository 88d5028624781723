#pragma once

// An async call as PyTorch sees it. Any thread may use one.

#include <c10/core/Event.h>

#include <torch/csrc/distributed/c10d/Work.hpp>

#include "request.hpp"
#include "streams.hpp"

namespace unjam::pytorch {

using FuturePointer = c10::intrusive_ptr<c10::ivalue::Future>;

// What is alike on both devices. It keeps the call's tensors until the call has no use for them.
class StartedWork : public c10d::Work {
 public:
  bool isCompleted() override { return work_.test(); }
  bool isSuccess() const override { return exception() == nullptr; }
  std::exception_ptr exception() const override;
  int sourceRank() const override;
  std::vector<at::Tensor> result() override { return results_; }
  void abort() override;
  FuturePointer getFutureResult() override;

 protected:
  using Callback = std::function<void(const Status&)>;

  StartedWork(c10d::OpType type, Request& request, unjam::Work work);

  // Runs `callback` now if the call has finished, and otherwise on a thread where it may block.
  virtual void when_done(Callback callback) const;
  void check(const Status& status) const;
  // Ends the group and raises if `work` has not finished within `timeout`, which may be kNoTimeout.
  void wait_on_host(const unjam::Work& work, std::chrono::milliseconds timeout) const;

  const unjam::Work work_;
  const std::optional<int> peer_;
  const std::vector<at::Tensor> results_;

 private:
  // Weak, so that peers learn at once when the process group is destroyed.
  const std::weak_ptr<Groups> groups_;
};

// What must happen before a call on the CPU counts as complete. Its Work and callbacks share it.
struct Ending {
  explicit Ending(unjam::Work on_cpu, std::optional<unjam::Work> second = {},
                  std::vector<std::weak_ptr<Ending>> before = {})
      : work(std::move(on_cpu)), on_gpu(std::move(second)), earlier(std::move(before)) {}

  unjam::Work work;
  // A barrier has a second part on the GPU, and follows the copies of earlier calls.
  std::optional<unjam::Work> on_gpu;
  std::vector<std::weak_ptr<Ending>> earlier;
  Tensors tensors;
  std::once_flag once;

  bool has_come() const { return work.test() && (!on_gpu || on_gpu->test()); }
  // Blocks until the results are in the program's tensors, or the call has failed.
  Status finish();
};

// wait() blocks the thread, and a future completes when the call has. DDP counts on the future
// being complete after wait().
class CpuWork final : public StartedWork {
 public:
  CpuWork(c10d::OpType type, Request& request, std::shared_ptr<Ending> ending);
  ~CpuWork() override;

  bool isCompleted() override;
  std::exception_ptr exception() const override;
  bool wait(std::chrono::milliseconds timeout) override;
  void synchronize() override { wait(kNoTimeout); }
  FuturePointer getFuture() override;

 private:
  FuturePointer future_so_far() const;
  void when_done(Callback callback) const override;

  const std::shared_ptr<Ending> ending_;
  FuturePointer future_;  // Under mutex_.
};

// As on NCCL, wait() blocks the current stream, and a future is complete from the start but makes
// the streams that use it wait.
class CudaWork final : public StartedWork {
 public:
  // `stream` is the one that it was started on.
  CudaWork(c10d::OpType type, Request& request, unjam::Work work, c10::Stream stream,
           std::shared_ptr<SideStreams> side_streams);
  ~CudaWork() override;

  bool isCompleted() override;
  bool wait(std::chrono::milliseconds timeout) override;
  void synchronize() override { wait(kNoTimeout); }
  void blockCurrentStream() override { wait(kNoTimeout); }
  FuturePointer getFuture() override;

 private:
  c10::Stream finish_aside();

  const c10::Stream stream_;
  const std::shared_ptr<SideStreams> side_streams_;
  const int side_key_;
  // The rest is under mutex_.
  Tensors tensors_;
  std::optional<c10::Stream> side_stream_;  // It waits for the call, and then has the results.
  std::optional<c10::Event> copied_;
  bool stream_waits_ = false;
  FuturePointer future_;
};

// Stands for each call of a coalescing block, which starts only as the block ends.
class CoalescedWork final : public c10d::Work {
 public:
  explicit CoalescedWork(int rank) : c10d::Work(rank, c10d::OpType::COALESCED) {}

  void begin(c10::intrusive_ptr<c10d::Work> work) { started_ = std::move(work); }

  bool isCompleted() override { return started_ && started_->isCompleted(); }
  bool isSuccess() const override { return started().isSuccess(); }
  std::exception_ptr exception() const override { return started().exception(); }
  std::vector<at::Tensor> result() override { return started().result(); }
  bool wait(std::chrono::milliseconds timeout) override { return started().wait(timeout); }
  void synchronize() override { started().synchronize(); }
  FuturePointer getFuture() override { return started().getFuture(); }

 private:
  c10d::Work& started() const {
    TORCH_CHECK(started_, "unjam: a coalesced call starts only when its block ends");
    return *started_;
  }

  c10::intrusive_ptr<c10d::Work> started_;
};

}  // namespace unjam::pytorch

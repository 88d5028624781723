#include "backend.hpp"

#include <ATen/record_function.h>

#include <algorithm>
#include <numeric>

#include "errors.hpp"
#include "frames.hpp"

namespace unjam::pytorch {
namespace {

constexpr int kShrinkAbort = 1;  // torch.distributed.SHRINK_ABORT, which C++ has only from NCCL.

// Whether a result may be wrong although no call raised. A peer that has left, or has aborted the
// group, shows no more than that the job is ending.
bool must_be_told(const Status& status) {
  if (status.code() == Code::kAborted) return status.message().find("rescued") != std::string::npos;
  return status.code() == Code::kMismatch || status.code() == Code::kTimeout;
}

// On a thread without Python frames, such as autograd's, it names nothing.
CallSite python_site() {
  const PythonLine caller = calling_line();
  return CallSite(caller.file, caller.line);
}

}  // namespace

c10::intrusive_ptr<Backend> Backend::make(std::shared_ptr<Job> job, const std::vector<int>& members,
                                          std::chrono::milliseconds timeout) {
  std::shared_ptr<Groups> groups = job->make_groups(members);
  return c10::make_intrusive<Backend>(std::move(job), std::move(groups), timeout);
}

Backend::Backend(std::shared_ptr<Job> job, std::shared_ptr<Groups> groups,
                 std::chrono::milliseconds timeout)
    : c10d::Backend(groups->cpu.rank(), groups->cpu.size()),
      job_(std::move(job)),
      groups_(std::move(groups)),
      timeout_(timeout) {
  init();
}

std::shared_ptr<Job> Backend::job() const {
  const std::lock_guard lock(mutex_);
  return job_;
}

std::shared_ptr<Groups> Backend::groups() const {
  const std::lock_guard lock(mutex_);
  TORCH_CHECK_WITH(DistBackendError, groups_, "unjam: the process group has been destroyed");
  return groups_;
}

std::chrono::milliseconds Backend::timeout() const {
  const std::lock_guard lock(mutex_);
  return timeout_;
}

std::chrono::milliseconds Backend::timeout_or_default(std::chrono::milliseconds given) const {
  return given == c10d::kUnsetTimeout ? timeout() : given;
}

void Backend::setTimeout(std::chrono::milliseconds timeout) {
  const std::lock_guard lock(mutex_);
  timeout_ = timeout;
}

c10::intrusive_ptr<c10d::Backend::Options> Backend::getBackendOptions() {
  return c10::make_intrusive<Options>(getBackendName(), timeout());
}

std::uint64_t Backend::getSequenceNumberForGroup() {
  return calls_.load(std::memory_order_relaxed);
}

c10d::ErrorType Backend::getError() {
  const Code code = groups()->status().code();
  if (code == Code::kOk) return c10d::ErrorType::SUCCESS;
  return code == Code::kTimeout ? c10d::ErrorType::TIMEOUT : c10d::ErrorType::COMM_ERROR;
}

void Backend::abort() {
  std::shared_ptr<Job> job;
  std::shared_ptr<Groups> groups;
  {
    const std::lock_guard lock(mutex_);
    job.swap(job_), groups.swap(groups_);
  }
  if (groups) groups->abort("the process group was aborted");
}

void Backend::shutdown() {
  std::shared_ptr<Job> job;
  std::shared_ptr<Groups> groups;
  {
    const std::lock_guard lock(mutex_);
    job.swap(job_), groups.swap(groups_);
  }
  if (!groups) return;
  const Status status = groups->status();
  const bool is_news = must_be_told(status) && !groups->has_raised.load(std::memory_order_relaxed);
  // Peers now learn which of their calls will never be matched, so nobody waits for those.
  groups.reset();
  // Calls go on without their group, but not without their job. Each has a timeout of its own.
  if (job.use_count() == 1 && status.ok()) job->drain(std::chrono::milliseconds::max());
  if (is_news) check(status);
}

c10::intrusive_ptr<c10d::Backend> Backend::split(const c10::intrusive_ptr<c10d::Store>& /*store*/,
                                                 const std::vector<int>& ranks,
                                                 const c10::intrusive_ptr<Options>& options) {
  return subgroup(ranks, options ? options->timeout : timeout());
}

c10::intrusive_ptr<c10d::Backend> Backend::shrink(const std::vector<std::int64_t>& excluded,
                                                  int flags,
                                                  const c10::intrusive_ptr<Options>& options) {
  TORCH_CHECK_VALUE(flags == 0 || flags == kShrinkAbort, "unjam: the flags are ", flags,
                    ", but must be SHRINK_DEFAULT or SHRINK_ABORT");
  std::vector<int> survivors(size_);
  std::iota(survivors.begin(), survivors.end(), 0);
  for (const std::int64_t rank : excluded) {
    TORCH_CHECK_VALUE(rank != rank_, "unjam: rank ", rank, " is excluded, and so must not shrink");
    TORCH_CHECK_VALUE(std::erase(survivors, rank) != 0, "unjam: there is no rank ", rank,
                      " left to exclude");
  }
  // NCCL's abort is local, so a rank with nothing to end spares peers that are finishing a call.
  const std::shared_ptr<Groups> parent = groups();
  if (flags == kShrinkAbort && parent->has_calls()) parent->abort("the process group was shrunk");
  return subgroup(survivors, options ? options->timeout : timeout());
}

c10::intrusive_ptr<Backend> Backend::subgroup(const std::vector<int>& ranks,
                                              std::chrono::milliseconds timeout) const {
  const std::shared_ptr<Job> shared = job();
  const std::shared_ptr<Groups> parent = groups();
  std::vector<int> members;
  for (const int rank : ranks) {
    TORCH_CHECK_VALUE(rank >= 0 && rank < size_, "unjam: a split cannot have rank ", rank,
                      ": the group has ranks 0 to ", size_ - 1);
    members.push_back(parent->cpu.ranks()[rank]);
  }
  if (std::ranges::count(ranks, rank_) == 0) return nullptr;
  return make(shared, members, timeout);
}

void Backend::startCoalescing() {
  coalescing_.emplace(Coalescing{Request(groups()), c10::make_intrusive<CoalescedWork>(rank_)});
}

Backend::WorkPointer Backend::endCoalescing() {
  std::optional<Coalescing> block = std::exchange(coalescing_, std::nullopt);
  TORCH_CHECK(block, "unjam: no coalescing block is open");
  WorkPointer work = launch({"unjam:coalesced", c10d::OpType::COALESCED}, block->request);
  block->work->begin(work);
  return work;
}

Backend::WorkPointer Backend::submit(const Manner& manner, c10::function_ref<void(Request&)> fill) {
  const CallSite site = python_site();
  if (!coalescing_) {
    Request request(groups());
    request.set_timeout(timeout_or_default(manner.timeout));
    fill(request);
    return launch(manner, request);
  }
  try {
    coalescing_->request.set_timeout(timeout_or_default(manner.timeout));
    fill(coalescing_->request);
  } catch (...) {
    coalescing_.reset();  // PyTorch does not end a block that an exception leaves.
    throw;
  }
  return manner.async ? coalescing_->work : nullptr;
}

// PyTorch describes a group only after making it, and through no virtual function.
void Backend::count_call(const Groups& groups) {
  if (calls_.fetch_add(1, std::memory_order_relaxed) != 0 || getGroupDesc() == "undefined") return;
  groups.cpu.set_name(getGroupDesc());
  if (groups.cuda) groups.cuda->set_name(getGroupDesc());
}

Backend::WorkPointer Backend::launch(const Manner& manner, Request& request) {
  RECORD_USER_SCOPE(manner.name);
  Groups& groups = *request.groups();
  count_call(groups);
  const c10::Device device = request.tensors().device().value_or(c10::kCPU);
  const std::optional<c10::Stream> stream =
      device.is_cuda() ? std::optional(current_stream(device)) : std::nullopt;
  if (!manner.async) {
    groups.check(request.batch().run(stream ? handle_of(*stream) : nullptr));
    request.tensors().copy_results();
    return nullptr;
  }
  Result<unjam::Work> work =
      stream ? request.batch().start(handle_of(*stream)) : request.batch().start();
  groups.check(work.status());
  if (stream) {
    return c10::make_intrusive<CudaWork>(manner.type, request, std::move(work).value(), *stream,
                                         side_streams_);
  }
  auto ending = std::make_shared<Ending>(std::move(work).value());
  const bool copies = request.tensors().has_copies_to_make();
  WorkPointer started = c10::make_intrusive<CpuWork>(manner.type, request, ending);
  if (copies && request.precedes_barriers()) {
    const std::lock_guard lock(mutex_);
    std::erase_if(copying_, [](const auto& other) { return other.expired(); });
    copying_.push_back(ending);
  }
  return started;
}

std::vector<std::weak_ptr<Ending>> Backend::copying() const {
  const std::lock_guard lock(mutex_);
  return copying_;
}

// On both devices, since it follows the group's earlier collectives on either, with the copies that
// deliver their results, and the work on the current stream.
Backend::WorkPointer Backend::barrier(const c10d::BarrierOptions& options) {
  RECORD_USER_SCOPE("unjam:barrier");
  const CallSite site = python_site();
  TORCH_CHECK(!coalescing_, "unjam: a barrier cannot be coalesced");
  Request request(groups());
  count_call(*request.groups());
  request.set_timeout(timeout_or_default(options.timeout));
  Groups& both = *request.groups();
  const bool follows = !request.barrier().tag;
  auto earlier = follows ? copying() : std::vector<std::weak_ptr<Ending>>();
  std::optional<unjam::Work> on_gpu;
  if (both.cuda) {
    const c10::Stream current =
        current_stream({c10::kCUDA, static_cast<c10::DeviceIndex>(both.gpu)});
    const auto side = follows ? side_streams_->find(SideStreams::kBeforeBarriers) : std::nullopt;
    if (side) follow(*side, current);
    Result<unjam::Work> work =
        both.cuda->start(request.barrier(), handle_of(side.value_or(current)));
    both.check(work.status());
    on_gpu = std::move(work).value();
  }
  Result<unjam::Work> work = both.cpu.start(request.barrier());
  both.check(work.status());
  return c10::make_intrusive<CpuWork>(
      c10d::OpType::BARRIER, request,
      std::make_shared<Ending>(std::move(work).value(), std::move(on_gpu), std::move(earlier)));
}

}  // namespace unjam::pytorch

#include "job.hpp"

#include <pybind11/pybind11.h>

#include <algorithm>
#include <string>
#include <thread>
#include <vector>

#include "callbacks.hpp"
#include "errors.hpp"

namespace unjam::pytorch {
namespace {

struct OpenJobs {
  std::mutex mutex;
  std::vector<std::weak_ptr<Job>> jobs;
};

OpenJobs& open_jobs() {
  static OpenJobs all;
  return all;
}

bool all_ranks_agree(const Context& context, bool own) {
  const Call call = all_reduce(&own, &own, 1, DataType::kBool, ReduceOp::kLogicalAnd);
  check(context.world().run(call));
  return own;
}

}  // namespace

void Groups::check(const Status& status) {
  if (status.code() > Code::kOutOfMemory) has_raised.store(true, std::memory_order_relaxed);
  pytorch::check(status);
}

Status Groups::status() const {
  Status first = cpu.status();
  return first.ok() && cuda ? cuda->status() : first;
}

bool Groups::has_calls() const {
  const Group::Pending on_gpu = cuda ? cuda->pending() : Group::Pending();
  return cpu.pending().plain + on_gpu.plain + on_gpu.captured != 0;
}

void Groups::abort(std::string_view reason) const {
  cpu.abort(reason);
  if (cuda) cuda->abort(reason);
}

std::shared_ptr<Job> Job::join(const UniqueId& cpu_id, const UniqueId& cuda_id, int rank, int size,
                               std::optional<int> gpu, std::chrono::milliseconds timeout) {
  const std::int64_t seconds = std::clamp<std::int64_t>((timeout.count() + 999) / 1000, 1, 1e9);
  Options options{DeviceKind::kCpu, {}, {{"UNJAM_TIMEOUT_S", std::to_string(seconds)}}};
  Options cpu_options = options;
  // Beside a GPU, the variable is meant for that.
  if (gpu) cpu_options.settings["UNJAM_MAX_BLOCKS"] = "1";
  Context cpu = unwrap(Context::join(cpu_id, rank, size, cpu_options));

  std::optional<Context> cuda;
  if (all_ranks_agree(cpu, gpu.has_value())) {
    options.device = DeviceKind::kCuda;
    options.cuda_device = gpu;
    options.settings["UNJAM_HOLD_SYNCS"] = "1";
    cuda = unwrap(Context::join(cuda_id, rank, size, options));
  }
  auto job = std::make_shared<Job>(std::move(cpu), std::move(cuda));
  const std::lock_guard lock(open_jobs().mutex);
  std::erase_if(open_jobs().jobs, [](const auto& other) { return other.expired(); });
  open_jobs().jobs.push_back(job);
  return job;
}

std::vector<std::shared_ptr<Job>> Job::all() {
  std::vector<std::shared_ptr<Job>> jobs;
  const std::lock_guard lock(open_jobs().mutex);
  for (const std::weak_ptr<Job>& entry : open_jobs().jobs) {
    if (std::shared_ptr<Job> job = entry.lock()) jobs.push_back(std::move(job));
  }
  return jobs;
}

void Job::close_all(std::chrono::milliseconds patience) {
  std::vector<std::weak_ptr<Job>> jobs;
  {
    const std::lock_guard lock(open_jobs().mutex);
    jobs.swap(open_jobs().jobs);
  }
  for (const std::weak_ptr<Job>& entry : jobs) {
    const std::shared_ptr<Job> job = entry.lock();
    if (!job) continue;
    job->drain(patience);
    job->close();
  }
  finish_callbacks();
}

Job::Job(Context cpu, std::optional<Context> cuda)
    : contexts_(std::make_shared<Contexts>(Contexts{std::move(cpu), std::move(cuda)})) {}

std::shared_ptr<const Job::Contexts> Job::contexts() const {
  const std::lock_guard lock(mutex_);
  return contexts_;
}

void Job::close() {
  // A context waits for its callbacks, and those take the GIL to let go of tensors.
  const bool has_gil = Py_IsInitialized() != 0 && PyGILState_Check() != 0;
  PyThreadState* const state = has_gil ? PyEval_SaveThread() : nullptr;
  {
    std::shared_ptr<const Contexts> last;
    const std::lock_guard lock(mutex_);
    last.swap(contexts_);
  }
  if (state != nullptr) PyEval_RestoreThread(state);
}

std::shared_ptr<Groups> Job::make_groups(std::span<const int> members) const {
  const std::shared_ptr<const Contexts> open = contexts();
  TORCH_CHECK(open, "unjam: the process is exiting");
  auto groups = std::make_shared<Groups>(unwrap(open->cpu.make_group(members)));
  if (open->cuda) {
    groups->cuda = unwrap(open->cuda->make_group(members));
    groups->gpu = open->cuda->cuda_device();
  }
  return groups;
}

std::optional<Counters> Job::counters(DeviceKind device) const {
  const std::shared_ptr<const Contexts> open = contexts();
  if (open && device == DeviceKind::kCpu) return open->cpu.counters();
  if (open && open->cuda) return open->cuda->counters();
  return {};
}

void Job::drain(std::chrono::milliseconds limit) const {
  const auto start = std::chrono::steady_clock::now();
  for (const DeviceKind device : {DeviceKind::kCuda, DeviceKind::kCpu}) {
    for (;;) {
      const Counters now = counters(device).value_or(Counters());
      const auto waited = std::chrono::steady_clock::now() - start;
      if (now.calls_finished == now.calls_started) break;
      if (std::chrono::duration_cast<std::chrono::milliseconds>(waited) >= limit) return;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
}

}  // namespace unjam::pytorch

#include "daemon_kernel/gpu/cuda_graphs.hpp"

#include "base/fail.hpp"

namespace unjam::core {

// A Chain made of two events. Within one capture, `within_` becomes an edge of the graph. Between
// graphs and plain launches it uses `between_`, which graphs record and wait for through external
// event nodes.
class CudaGraphs::EventChain final : public Chain {
 public:
  EventChain(CudaGraphs& graphs, bool across_graphs) : graphs_(graphs), across_(across_graphs) {}
  ~EventChain() override {
    graphs_.discard(within_);
    graphs_.discard(between_);
  }

  void follow(Stream stream) override {
    const CudaScope scope(graphs_.context_);
    const u64 capture = graphs_.capture_of(stream);
    if (!across_ || (capture != 0 && capture == last_capture_)) {
      check_cuda(cudaStreamWaitEvent(stream, event(within_), 0), "order two streams in a graph");
    } else {
      const unsigned flags = capture != 0 ? cudaEventWaitExternal : cudaEventWaitDefault;
      check_cuda(cudaStreamWaitEvent(stream, event(between_), flags), "order two streams");
    }
  }

  void extend(Stream stream) override {
    const CudaScope scope(graphs_.context_);
    const u64 capture = graphs_.capture_of(stream);
    if (across_) {
      const unsigned flags = capture != 0 ? cudaEventRecordExternal : cudaEventRecordDefault;
      check_cuda(cudaEventRecordWithFlags(event(between_), stream, flags), "record an event");
    }
    if (capture == 0) return;
    check_cuda(cudaEventRecord(event(within_), stream), "record an event in a graph");
    last_capture_ = capture;
  }

  bool has_run() override {
    const CudaScope scope(graphs_.context_);
    return between_ == nullptr || cudaEventQuery(between_) == cudaSuccess;
  }

 private:
  static cudaEvent_t event(cudaEvent_t& slot) {
    if (slot == nullptr) {
      check_cuda(cudaEventCreateWithFlags(&slot, cudaEventDisableTiming), "create an event");
    }
    return slot;
  }

  CudaGraphs& graphs_;
  bool across_;
  cudaEvent_t within_ = nullptr;
  cudaEvent_t between_ = nullptr;
  u64 last_capture_ = 0;
};

CudaGraphs::~CudaGraphs() { destroy_discarded(); }

u64 CudaGraphs::capture_of(Stream stream) {
  const CudaScope scope(context_);
  auto status = cudaStreamCaptureStatusNone;
  unsigned long long id = 0;
  check_cuda(cudaStreamGetCaptureInfo(stream, &status, &id), "use the stream");
  if (status == cudaStreamCaptureStatusInvalidated) {
    fail(Code::kInvalidArgument, "the stream's graph capture has been invalidated");
  }
  return status == cudaStreamCaptureStatusActive ? id + 1 : 0;
}

GraphEnd CudaGraphs::watch_capture(Stream stream) {
  const CudaScope scope(context_);
  auto status = cudaStreamCaptureStatusNone;
  cudaGraph_t graph = nullptr;
  check_cuda(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph), "use the stream");

  GraphEnd end = std::make_shared<std::atomic<bool>>(false);
  auto held = std::make_unique<GraphEnd>(end);
  const cudaHostFn_t mark = [](void* pointer) {
    // Pairs with the acquire in SubmissionTable::check_graphs.
    (*std::unique_ptr<GraphEnd>(static_cast<GraphEnd*>(pointer)))
        ->store(true, std::memory_order_release);
  };
  cudaUserObject_t object = nullptr;
  check_cuda(cudaUserObjectCreate(&object, held.get(), mark, 1, cudaUserObjectNoDestructorSync),
             "follow a graph's lifetime");
  static_cast<void>(held.release());
  const cudaError_t retained = cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove);
  if (retained != cudaSuccess) cudaUserObjectRelease(object);
  check_cuda(retained, "follow a graph's lifetime");
  return end;
}

std::unique_ptr<Chain> CudaGraphs::make_chain(bool across_graphs) {
  destroy_discarded();
  return std::make_unique<EventChain>(*this, across_graphs);
}

void CudaGraphs::discard(cudaEvent_t event) {
  const std::lock_guard lock(mutex_);
  if (event != nullptr) discarded_.push_back(event);
}

void CudaGraphs::destroy_discarded() {
  std::vector<cudaEvent_t> events;
  {
    const std::lock_guard lock(mutex_);
    events.swap(discarded_);
  }
  if (events.empty() || id_of(context_) != context_id_) return;  // A reset has destroyed them.
  const CudaScope scope(context_);
  for (cudaEvent_t event : events) cudaEventDestroy(event);
}

}  // namespace unjam::core

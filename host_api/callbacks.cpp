#include "host_api/callbacks.hpp"

#include "base/thread.hpp"

namespace unjam::core {

bool Callbacks::try_add(std::function<void()>& callback) {
  const std::lock_guard lock(queue_->mutex);
  if (queue_->closed) return false;
  if (!thread_.joinable()) thread_ = std::thread(serve, queue_);
  queue_->callbacks.push_back(std::move(callback));
  queue_->changed.notify_one();
  return true;
}

void Callbacks::close() {
  {
    const std::lock_guard lock(queue_->mutex);
    queue_->closed = true;
    queue_->changed.notify_one();
  }
  if (!thread_.joinable()) return;
  if (thread_.get_id() == std::this_thread::get_id()) {
    thread_.detach();
  } else {
    thread_.join();
  }
}

void Callbacks::serve(const std::shared_ptr<Queue>& queue) {
  name_this_thread("unjam callbacks");  // It does run the program's code.
  for (;;) {
    std::function<void()> callback;
    {
      std::unique_lock lock(queue->mutex);
      queue->changed.wait(lock, [&] { return queue->closed || !queue->callbacks.empty(); });
      if (queue->callbacks.empty()) return;
      callback = std::move(queue->callbacks.front());
      queue->callbacks.pop_front();
    }
    callback();
  }
}

}  // namespace unjam::core

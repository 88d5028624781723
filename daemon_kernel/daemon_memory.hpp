#pragma once

#include <atomic>
#include <optional>

#include "daemon_kernel/device.hpp"

namespace unjam::core {

// An entry of the completion queue: the submission in `slot` has finished.
struct Completion {
  u32 slot;
  bool failed;
};

// Tells whether the daemon has signalled through a word of the control block.
class FlagWatcher {
 public:
  explicit FlagWatcher(u64& word) : word_(word) {}

  // Pairs with the release in RankView::signal.
  u64 read() const { return system_atomic(word_).load(kAcquire); }
  bool changed() const { return read() != seen_; }
  // Returns whether it had changed.
  bool consume() { return std::exchange(seen_, read()) != seen_; }
  u64 seen() const { return seen_; }

 private:
  u64& word_;
  u64 seen_ = 0;
};

// Owns the memory that a rank's daemon works on, and is the host's end of its queues. Apart from
// has_completion(), one thread uses it at a time.
class DaemonMemory {
 public:
  DaemonMemory(Device& device, u32 slots, u32 max_blocks, Policy policy, bool traces);

  const RankView& view() const { return view_; }
  u64 device_bytes() const { return device_bytes_; }
  // Room for a submission that has only one call.
  Task* task_of(u32 slot) const { return tasks_ + slot; }
  SeqReservation* reservation_of(u32 slot) const { return reservations_ + slot; }

  void submit(u32 slot) { view_.host_sq.write(submitted_++, slot); }
  bool has_completion() const;
  std::optional<Completion> take_completion();

  // Tells the daemon to read its lanes' LaneControls again, after one has been marked.
  void announce_failure();
  // Call this after a group's last submission has retired. Its lanes' memory may be reused once
  // is_quiescent() holds for the returned number.
  u32 announce_release();
  bool is_quiescent(u32 release) const;

  // Tells the sync guards of all submissions up to this one to exit.
  void announce_rescue(u64 submission_id);
  // See ControlBlock::mapping_epoch. It is never 0.
  u64 mapping_epoch() const;
  void begin_mapping_epoch();
  // Whether the submission's stream has reached it. The answer may lag. For a blocking submission,
  // it is true only once the submission has stalled.
  bool has_reached(const SubmissionRef& submission) const;

  // Whether the submission's launch is holding its stream after a failure. release() lets it exit.
  bool is_held(const SubmissionRef& submission) const;
  void release(const SubmissionRef& submission);
  // Sets RankView::holds_on_failure. Call it before the first launch.
  void hold_on_failure() { view_.holds_on_failure = true; }
  u64 counter(Counter which);

 private:
  void write_control();

  std::shared_ptr<void> device_memory_;
  std::shared_ptr<void> host_memory_;
  RankView view_{};
  Task* tasks_ = nullptr;
  SeqReservation* reservations_ = nullptr;
  u64 device_bytes_ = 0;
  u32 submitted_ = 0;
  std::atomic<u32> completed_ = 0;
  u32 failures_ = 0;
  u32 releases_ = 0;
  std::array<u64, kCounters> counters_{};
};

}  // namespace unjam::core

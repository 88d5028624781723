#include "host_api/trace/tracer.hpp"

#include "base/log.hpp"
#include "host_api/wording.hpp"

namespace unjam::core {
namespace {

constexpr std::chrono::milliseconds kCollectingPeriod{5};
// For another rank to finish its write, when this one is closing.
constexpr std::chrono::milliseconds kLongestFileWait{100};

}  // namespace

Tracer::Tracer(Rank& rank, const Groups& groups)
    : rank_(rank), groups_(groups), file_(rank.settings.trace, rank.job), timeline_(rank.rank) {
  thread_.start("unjam-tracer", [this] {
    try {
      serve();
    } catch (const Error& error) {
      log("rank {} stops tracing: {}", rank_.rank, error.what());
    }
  });
}

Tracer::~Tracer() {
  {
    const std::lock_guard lock(rank_.mutex);
    stopping_ = true;
  }
  woken_.notify_all();
  thread_.join();
}

void Tracer::serve() {
  std::string& items = timeline_.items();
  for (bool last = false; !last;) {
    {
      std::unique_lock lock(rank_.mutex);
      last = woken_.wait_until(lock, Clock::now() + kCollectingPeriod, [&] { return stopping_; });
      learn_labels();
    }
    collect();
    if (!items.empty() && file_.try_append(items)) items.clear();
  }
  const auto end = Clock::now() + kLongestFileWait;
  while (!items.empty() && !file_.try_append(items) && Clock::now() < end) yield_thread();
}

void Tracer::learn_labels() {
  for (const auto& [key, group] : groups_.all()) {
    const auto known = names_.find(key);
    const bool has_lanes = group->boards != nullptr;
    if (!has_lanes || (known != names_.end() && known->second == group->name)) continue;
    names_[key] = group->name;
    const std::string label = describe_group(group->ranks, group->name);
    for (const HostLane& lane : group->lanes) {
      labels_[high_half(lane.key)] =
          group->internal ? std::nullopt : std::optional(LaneLabel{label, lane.shape.tagged});
    }
  }
}

void Tracer::collect() {
  TraceRing& ring = *rank_.daemon.view().trace;
  u64 lost = 0;
  TraceEvent event{};
  for (u32 left = TraceRing::kEvents; left != 0; --left, ++position_) {
    const TraceRing::Found found = ring.read(position_, event);
    if (found == TraceRing::Found::kNothingYet) break;
    if (found == TraceRing::Found::kOverwritten) {
      ++lost;
    } else if (event.kind == TraceEvent::kInstance) {
      timeline_.add_instance(event);
    } else {
      if (!labels_.contains(event.lane_key)) {
        const std::lock_guard lock(rank_.mutex);
        learn_labels();
      }
      const auto& label =
          labels_.try_emplace(event.lane_key, LaneLabel{"a dropped group", false}).first->second;
      if (label) timeline_.add_stint(event, *label);
    }
  }
  if (lost != 0) timeline_.add_loss(lost);
}

}  // namespace unjam::core

#include "transport/memory/heaps.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/thread.hpp"
#include "transport/control/join_failure.hpp"
#include "transport/link/link.hpp"

namespace unjam::core {
namespace {

// The first segment has room for the first groups and a few Simple lanes, which are then usable at
// once. Later ones are kept near what is asked for.
constexpr u64 kFirstSegmentBytes = 36 * kMiB;
constexpr u64 kSegmentBytes = 6 * kMiB;

constexpr std::chrono::seconds kLongestAnnouncement{10};
constexpr std::chrono::microseconds kAnnouncementNap{200};

}  // namespace

Heaps::Heap::Heap(Heaps& heaps, Where where)
    : arena([&heaps, where](u64 bytes) { return heaps.grow(where, bytes); }) {}

Heaps::Heaps(Memory& memory, OobChannel& oob, int rank, int size)
    : memory_(memory),
      oob_(oob),
      rank_(rank),
      size_(size),
      device_(*this, Where::kDevice),
      host_(std::in_place, *this, Where::kHost) {}

void Heaps::open(u64 job_key, RankSet device_peers) {
  job_key_ = job_key;
  host_peers_ = RankSet::range(0, size_) - oob_.remote_ranks();
  device_peers_ = std::move(device_peers);
}

void Heaps::keep_device_peers(RankSet device_peers) {
  const std::lock_guard mapping(mapping_);
  device_peers_ = std::move(device_peers);
  std::erase_if(device_.views,
                [&](const auto& view) { return !device_peers_.contains(view.first); });
}

void Heaps::use_registered_host_memory() {
  memory_.prepare_registered();
  const std::lock_guard mapping(mapping_);
  registers_host_memory_ = true;
  host_->views.clear();  // It takes CUDA calls, so it comes before the other lock.
  const std::lock_guard lock(mutex_);
  host_.emplace(*this, Where::kHost);
}

Heaps::View& Heaps::view_of(int rank, Where where) {
  View& view = heap(where).views[rank];
  if (!view.space) {
    const u64 heap_id = mix(mix(job_key_, rank), static_cast<u64>(where));
    view.space = where == Where::kHost && registers_host_memory_
                     ? memory_.reserve_registered(heap_id)
                     : memory_.reserve(where, heap_id);
  }
  return view;
}

std::span<std::byte> Heaps::grow(Where where, u64 wanted) {
  const std::lock_guard mapping(mapping_);
  View& own = view_of(rank_, where);
  const u64 offset = own.mapped;
  const u64 bytes =
      round_up(std::max(wanted, offset == 0 ? kFirstSegmentBytes : kSegmentBytes), kSegmentGrain);
  if (bytes > kHeapSpan - offset) {
    fail_naming_rank(Code::kOutOfMemory, "rank {}'s lanes would take more than {} MiB of memory",
                     rank_, kHeapSpan / kMiB);
  }
  const auto segment = std::make_shared<File>(own.space->create(offset, bytes));
  own.mapped += bytes;
  {
    const std::lock_guard lock(mutex_);
    heap(where).base = own.space->base();
    heap(where).accepted[rank_] = own.mapped;
    if (where == Where::kDevice) device_bytes_ = own.mapped;
  }
  for (const int peer : where == Where::kDevice ? device_peers_ : host_peers_) {
    oob_.send(peer, msg::Segment{where, offset, bytes, segment});
  }
  return {own.space->base() + offset, bytes};
}

u64 Heaps::offset_of(Where where, const std::byte* block) {
  const std::lock_guard lock(mutex_);
  return static_cast<u64>(block - heap(where).base);
}

u64 Heaps::device_bytes() const {
  const std::lock_guard lock(mutex_);
  return device_bytes_;
}

bool Heaps::is_mapped_by(Where where, const RankSet& ranks, u64 end) {
  const std::lock_guard lock(mutex_);
  return std::ranges::all_of(ranks, [&](int rank) { return heap(where).accepted[rank] >= end; });
}

std::byte* Heaps::base_of(int rank, Where where, u64 end) {
  // The rank has announced the segment, but an exchange over other ranks may have been faster.
  for (const auto deadline = Clock::now() + kLongestAnnouncement;; sleep_for(kAnnouncementNap)) {
    map_delivered();
    const std::lock_guard mapping(mapping_);
    const View& view = heap(where).views[rank];
    if (view.mapped >= end) return view.space->base();
    if (!view.failure.ok()) {
      fail(view.failure.code(), "rank {} cannot map rank {}'s memory: {}", rank_, rank,
           view.failure.message());
    }
    if (Clock::now() >= deadline) {
      fail_naming_rank(Code::kPeerLost, "rank {} has not passed its memory to rank {}", rank,
                       rank_);
    }
  }
}

Status Heaps::mapping_failure(int rank, Where where) {
  const std::lock_guard mapping(mapping_);
  return heap(where).views[rank].failure;
}

void Heaps::handle(int peer, msg::Segment segment) {
  const std::lock_guard lock(mutex_);
  delivered_.emplace_back(peer, std::move(segment));
}

void Heaps::handle(int peer, const msg::SegmentMapped& mapped) {
  const std::lock_guard lock(mutex_);
  heap(mapped.where).accepted[peer] = mapped.end;
}

void Heaps::map_delivered() {
  const std::lock_guard mapping(mapping_);
  std::deque<std::pair<int, msg::Segment>> segments;
  {
    const std::lock_guard lock(mutex_);
    if (delivered_.empty()) return;
    segments.swap(delivered_);
  }
  for (const auto& [peer, segment] : segments) {
    const Where where = segment.where;
    // Past a segment that failed, lanes stay LL and new groups report the cause.
    if (segment.offset != heap(where).views[peer].mapped) continue;
    try {
      if (!segment.file) fail(Code::kSystem, "cannot receive a peer's memory: too many open files");
      View& view = view_of(peer, where);
      view.space->import(segment.offset, segment.bytes, *segment.file);
      view.mapped += segment.bytes;
      release_peer_memory();
      oob_.send(peer, msg::SegmentMapped{where, view.mapped});
    } catch (const Error& error) {
      heap(where).views[peer].failure = error.status();
    }
  }
}

}  // namespace unjam::core

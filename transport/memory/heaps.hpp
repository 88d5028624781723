#pragma once

// The memory that ranks share. Each rank has a heap on its device and one on the host, and maps
// those of its peers whole, so an offset is all that it takes to name a block to a peer.

#include <deque>
#include <map>
#include <optional>

#include "transport/control/oob_channel.hpp"
#include "transport/memory/arena.hpp"
#include "transport/memory/memory.hpp"

namespace unjam::core {

namespace msg {

// The sender's heap has grown by a segment, which the receiver is to map.
struct Segment {
  static constexpr Topic kTopic = Topic::kSegment;
  Where where;
  u64 offset;
  u64 bytes;
  std::shared_ptr<File> file;  // Null if the receiver had no descriptor left.
  auto fields() { return std::tie(where, offset, bytes); }
};

// The sender has mapped the receiver's heap up to `end`.
struct SegmentMapped {
  static constexpr Topic kTopic = Topic::kSegmentMapped;
  Where where;
  u64 end;
  auto fields() { return std::tie(where, end); }
};

}  // namespace msg

class Heaps {
 public:
  Heaps(Memory& memory, OobChannel& oob, int rank, int size);

  // Before anything is allocated or mapped. Only `device_peers` get the device heap.
  void open(u64 job_key, RankSet device_peers);

  // While the rank joins, for what fails its proof. The first drops the other peers from the device
  // heap. The second starts the host heap anew, which must have no block in use: all ranks of the
  // host call it, after each has mapped all that the others have sent.
  void keep_device_peers(RankSet device_peers);
  void use_registered_host_memory();

  // May grow the heap, which peers then map when they get round to it.
  Arena::Allocation allocate(Where where, u64 bytes, Arena::Extent extent = Arena::Extent::kAny) {
    return heap(where).arena.allocate(bytes, extent);
  }
  u64 offset_of(Where where, const std::byte* block);
  u64 device_bytes() const;

  // Whether all of `ranks` have mapped this rank's heap up to `end`.
  bool is_mapped_by(Where where, const RankSet& ranks, u64 end);

  // Where `rank`'s heap starts here. It waits until that is mapped up to `end`, or throws.
  std::byte* base_of(int rank, Where where, u64 end);
  // Why `rank`'s heap could not be mapped here, if it could not.
  Status mapping_failure(int rank, Where where);

  // For the service thread. They make no CUDA call.
  void handle(int peer, msg::Segment segment);
  void handle(int peer, const msg::SegmentMapped& mapped);

  // Maps the segments that have been delivered, and tells their owners.
  void map_delivered();

 private:
  struct View {
    std::shared_ptr<AddressSpace> space;
    u64 mapped = 0;
    Status failure;
  };

  struct Heap {
    Heap(Heaps& heaps, Where where);

    Arena arena;
    std::map<int, View> views;    // Of each local rank's heap; under mapping_.
    std::map<int, u64> accepted;  // How far each rank has mapped this one's; under mutex_.
    std::byte* base = nullptr;    // Under mutex_.
  };

  Heap& heap(Where where) { return where == Where::kDevice ? device_ : *host_; }
  View& view_of(int rank, Where where);
  std::span<std::byte> grow(Where where, u64 wanted);

  Memory& memory_;
  OobChannel& oob_;
  u64 job_key_ = 0;
  int rank_;
  int size_;
  RankSet host_peers_;
  RankSet device_peers_;
  std::mutex mapping_;  // Held across CUDA calls, so the monitor never takes it.
  mutable std::mutex mutex_;
  std::deque<std::pair<int, msg::Segment>> delivered_;
  u64 device_bytes_ = 0;
  Heap device_;
  std::optional<Heap> host_;            // Never empty.
  bool registers_host_memory_ = false;  // Under mapping_.
};

}  // namespace unjam::core

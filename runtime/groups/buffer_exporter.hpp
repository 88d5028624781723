#pragma once

// Has the peers on this host map the buffers that this rank's calls use, so that later calls can
// take the direct protocol. It is only a speed-up: whatever fails here leaves a call staged. Any
// thread may call it.
//
// A program may free its memory at any time, and then peers keep that memory alive. So the exporter
// checks each piece's id before every use, looks for freed pieces now and then, and limits the
// bytes that it exports. Buffers from Context::allocate do not count toward that limit.

#include <map>
#include <mutex>

#include "runtime/groups/export_budget.hpp"
#include "runtime/groups/registered_buffers.hpp"
#include "runtime/groups/request.hpp"

namespace unjam::core {
namespace msg {

// In these four, `key` names one export of the owner's.

// The receiver is to map the sender's piece.
struct Export {
  static constexpr Topic kTopic = Topic::kExport;
  u64 key;
  SharedPiece shared;
  bool has_file;
  std::shared_ptr<File> file;  // Null all the same if the receiver had no descriptor left.
  auto fields() { return std::tie(key, shared, has_file); }
};

// The sender has mapped the piece at `address`, or has failed to if that is 0.
struct Imported {
  static constexpr Topic kTopic = Topic::kImported;
  u64 key;
  u64 address;
  auto fields() { return std::tie(key, address); }
};

// No call of the sender's uses the piece any more, so neither does any of the receiver's.
struct Revoke {
  static constexpr Topic kTopic = Topic::kRevoke;
  u64 key;
  auto fields() { return std::tie(key); }
};

// The sender has unmapped the piece.
struct Unimported {
  static constexpr Topic kTopic = Topic::kUnimported;
  u64 key;
  auto fields() { return std::tie(key); }
};

}  // namespace msg

class BufferExporter {
 public:
  // While one of these is kept, its export is not revoked.
  using Holds = std::vector<std::shared_ptr<void>>;

  explicit BufferExporter(CommState& comm)
      : comm_(comm), budget_(ExportBudget::of(comm.device->traits().ordinal)) {}

  // The call's plan, if the peers have mapped all that they need of its buffers. Otherwise it asks
  // them to. A call that is captured in `graph` waits a moment for them. It calls CUDA.
  std::optional<FastPlan> direct_plan_for(const Request& request, const GraphEnd& graph,
                                          Holds& holds);
  // Revokes the pieces that have been freed, and those over the limit, if that is due. It calls
  // CUDA.
  void check_pieces();

  bool is_check_due();
  void handle(int peer, const msg::Imported& imported);
  void handle(int peer, const msg::Unimported& unimported);
  void forget(const RankSet& ended_peers);
  // For a context that closes. It spares the exports that calls or graphs still use.
  void revoke_all();
  u64 exported_bytes();

 private:
  // A piece that calls have used.
  struct Entry {
    MemoryPiece piece;
    std::weak_ptr<RegisteredBuffer> registered;
    bool is_registered = false;
    u64 key = 0;                   // 0 unless it is exported.
    std::map<int, u64> addresses;  // By the rank that was asked: 0 until it has mapped the piece.
    RankSet answered;
    ExportBudget::Share share;
    std::shared_ptr<void> hold = std::make_shared<bool>();
    std::vector<GraphEnd> graphs;
    u64 last_use = 0;      // In calls.
    u64 wanted_since = 0;  // The first of its `misses`.
    u32 misses = 0;        // Calls that found no room for it.
    u32 evictions = 0;
    bool is_refused = false;

    bool is_in_graph() const;
    // The count only grows under the mutex.
    bool is_held() const { return hold.use_count() > 1; }
  };
  // An export that peers have yet to unmap.
  struct Revoked {
    RankSet users;
    u64 bytes;
    ExportBudget::Share share;
  };
  class CallMapper;

  bool may_offer(const Request& request) const;
  Entry* entry_of(const MemoryPiece& piece, const std::shared_ptr<RegisteredBuffer>& registered);
  bool make_room(Entry& entry, bool is_captured);
  void evict_down_to(u64 bytes, u64 used_before);
  void share(u64 start, const RankSet& peers);
  void revoke(Entry& entry);
  void drop_unmapped();
  void retire(std::map<u64, Entry>::iterator entry);
  void update_limit();

  CommState& comm_;
  ExportBudget& budget_;
  std::mutex mutex_;  // Guards the rest. It is never held across a CUDA call.
  Condition answered_;
  std::map<u64, Entry> entries_;  // By their starts. They do not overlap.
  std::vector<Entry> freed_;      // Those that calls still hold.
  std::map<u64, u64> starts_;     // By key.
  std::map<u64, Revoked> revoked_;
  RankSet ended_peers_;
  u64 last_key_ = 0;
  u64 calls_ = 0;
  u64 exported_bytes_ = 0;
  u64 limit_bytes_ = 0;
  Clock::time_point limit_updated_;
  Clock::time_point next_check_;
};

}  // namespace unjam::core

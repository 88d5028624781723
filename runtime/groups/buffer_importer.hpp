#pragma once

// Maps the pieces that local peers export, for as long as a call of this rank could use them. The
// service thread may not call CUDA, so it queues the work, and the launcher thread does it. The
// caller holds CommState::mutex, except for apply().

#include <map>

#include "runtime/groups/buffer_exporter.hpp"
#include "runtime/groups/group_registry.hpp"

namespace unjam::core {

class BufferImporter {
 public:
  struct MappingChange {
    int exporter;
    u64 key;                                 // 0 stands for all of the exporter's pieces.
    std::optional<msg::Export> to_map = {};  // Empty for an unmapping.
  };

  BufferImporter(CommState& comm, const GroupRegistry& groups) : comm_(comm), groups_(groups) {}

  void handle(int peer, msg::Export exported);
  void handle(int peer, const msg::Revoke& revoke);
  // Unmaps the pieces of the peers that have ended, once no call can come across their last offers.
  void tick(const RankSet& ended_peers);

  bool has_changes() const { return !changes_.empty(); }
  std::vector<MappingChange> take_changes() { return std::exchange(changes_, {}); }
  // It calls CUDA, and is for one thread.
  void apply(const std::vector<MappingChange>& changes);

 private:
  void map(int exporter, const msg::Export& exported);

  CommState& comm_;
  const GroupRegistry& groups_;
  RankSet exporters_;
  std::vector<MappingChange> changes_;
  std::map<std::pair<int, u64>, std::shared_ptr<void>> imports_;  // For apply() alone.
};

}  // namespace unjam::core

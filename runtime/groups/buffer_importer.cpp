#include "runtime/groups/buffer_importer.hpp"

#include <algorithm>

#include "transport/link/link.hpp"

namespace unjam::core {

void BufferImporter::handle(int peer, msg::Export exported) {
  exporters_.insert(peer);
  changes_.push_back({peer, exported.key, std::move(exported)});
}

void BufferImporter::handle(int peer, const msg::Revoke& revoke) {
  changes_.push_back({peer, revoke.key});
}

void BufferImporter::tick(const RankSet& ended_peers) {
  for (const int peer : exporters_& ended_peers) {
    const bool may_be_used = std::ranges::any_of(groups_.all(), [&](const auto& entry) {
      const GroupState& group = *entry.second;
      return group.rank_set.contains(peer) && (group.status.ok() || group.submissions != 0);
    });
    if (may_be_used) continue;
    exporters_.erase(peer);
    changes_.push_back({peer, 0});
  }
}

void BufferImporter::apply(const std::vector<MappingChange>& changes) {
  for (const auto& [exporter, key, to_map] : changes) {
    if (to_map) {
      map(exporter, *to_map);
    } else {
      imports_.erase(imports_.lower_bound({exporter, key}),
                     imports_.upper_bound({exporter, key != 0 ? key : ~u64{0}}));
    }
  }
}

void BufferImporter::map(int exporter, const msg::Export& exported) {
  const u64 key = exported.key;
  // The unmapping may come after this context has gone.
  const std::shared_ptr<void> answer(
      nullptr, [oob = std::weak_ptr(comm_.oob_owner), exporter, key](void* /*nothing*/) {
        if (const auto open = oob.lock()) open->send(exporter, msg::Unimported{key});
      });
  std::shared_ptr<void> mapping = answer;
  try {
    if (exported.has_file == (exported.file != nullptr))
      mapping = comm_.device->memory().import(exported.shared, exported.file.get(), answer);
  } catch (const Error&) {  // The exporter's calls stay staged.
  }
  release_peer_memory();
  comm_.oob.send(exporter, msg::Imported{key, reinterpret_cast<std::uintptr_t>(mapping.get())});
  imports_[{exporter, key}] = std::move(mapping);
}

}  // namespace unjam::core

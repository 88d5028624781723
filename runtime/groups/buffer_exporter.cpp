#include "runtime/groups/buffer_exporter.hpp"

#include <algorithm>
#include <bit>

#include "base/fail.hpp"

namespace unjam::core {
namespace {

using namespace std::chrono_literals;

// What peers may keep alive of the program's own memory: this, or a share of the free memory.
constexpr u64 kMostLimitedBytes = 1024 * kMiB;
constexpr u64 kSharesOfFreeMemory = 8;

constexpr auto kPieceCheckPeriod = 50ms;
// A replay cannot check its pieces itself.
constexpr auto kPieceCheckPeriodWithGraphs = 1ms;
constexpr auto kLongestWaitInCapture = 250ms;

// A piece takes the place of others once so many calls have wanted it, and none of them those. Each
// eviction of its own makes that number four times as large, so a working set over the limit
// settles.
constexpr u32 kMissesToEvict = 2;
constexpr u32 kMostEvictions = 12;

// The bytes that `member` uses from each of its two addresses on.
std::pair<u64, u64> extents_for(const FastPlan& plan, const Operation& operation, u32 member) {
  if (operation.collective == Collective::kAllToAllUneven)
    return {0, plan.peers[member].bytes.output};
  const u64 bytes = operation.count * size_of(operation.type);
  return {plan.scatters ? 0 : bytes, bytes};
}

}  // namespace

bool BufferExporter::Entry::is_in_graph() const {
  // Only a hint that the graph is gone, from CudaGraphs::watch_capture.
  return std::ranges::any_of(
      graphs, [](const GraphEnd& end) { return !end->load(std::memory_order_relaxed); });
}

// Finds where each peer has mapped its parts of one call's buffers.
class BufferExporter::CallMapper {
 public:
  CallMapper(BufferExporter& exporter, const Request& request, FastPlan& plan)
      : exporter_(exporter), request_(request), plan_(plan) {}

  // Looks up the pieces, and returns whether peers can map them all. It calls CUDA.
  bool find_pieces() {
    return for_parts([&](int /*rank*/, u64 start, u64 bytes, u64& /*address*/) {
      for (u64 at = start; at < start + bytes;) {
        const Found* const found = find(at);
        if (found == nullptr) return false;
        at = found->piece.start + found->piece.bytes;
      }
      return true;
    });
  }

  // After find_pieces. It calls CUDA too.
  bool has_replaceable_piece() const {
    const Memory& memory = exporter_.comm_.device->memory();
    return std::ranges::any_of(pieces_, [&](const Found& found) {
      return !found.registered && memory.is_replaceable(found.piece);
    });
  }

  // The caller of the others holds the exporter's mutex.

  // Counts the call as a use of its pieces. Returns those that have room, with the peers to ask.
  std::vector<std::pair<u64, RankSet>> note_use(bool is_captured) {
    std::vector<std::pair<u64, RankSet>> wanted;
    ++exporter_.calls_;
    for (Found& found : pieces_) {
      found.entry = exporter_.entry_of(found.piece, found.registered);
      found.entry->last_use = exporter_.calls_;
    }
    for (Found& found : pieces_) {
      RankSet peers;
      for_parts([&](int rank, u64 start, u64 bytes, u64& /*address*/) {
        if (found.overlaps(start, bytes) && !found.entry->addresses.contains(rank))
          peers.insert(rank);
        return true;
      });
      if (peers.empty() || found.entry->is_refused) continue;
      if (found.entry->key != 0 || exporter_.make_room(*found.entry, is_captured))
        wanted.emplace_back(found.piece.start, std::move(peers));
    }
    return wanted;
  }

  // After the mutex has been released. Returns whether the pieces' entries are still there.
  bool find_entries() {
    return std::ranges::all_of(pieces_, [&](Found& found) {
      const auto entry = exporter_.entries_.find(found.piece.start);
      if (entry == exporter_.entries_.end() || entry->second.piece != found.piece) return false;
      return found.entry = &entry->second, true;
    });
  }

  bool awaits_answers() const {
    return std::ranges::any_of(pieces_, [&](const Found& found) {
      return std::ranges::any_of(found.entry->addresses, [&](const auto& asked) {
        return !found.entry->answered.contains(asked.first) &&
               !exporter_.ended_peers_.contains(asked.first);
      });
    });
  }

  // Puts the peers' addresses in the plan, and returns whether it has them all.
  bool translate() {
    return for_parts([&](int rank, u64 start, u64 bytes, u64& address) {
      std::optional<u64> shift;  // It must be the same for all of the part's pieces.
      for (const Found& found : pieces_) {
        if (!found.overlaps(start, bytes)) continue;
        const auto mapped = found.entry->addresses.find(rank);
        if (mapped == found.entry->addresses.end() || mapped->second == 0) return false;
        const u64 own_shift = mapped->second - found.piece.start;
        if (std::exchange(shift, own_shift).value_or(own_shift) != own_shift) return false;
      }
      address += shift.value_or(0);
      return true;
    });
  }

  void hold(const GraphEnd& graph, Holds& holds) const {
    for (const Found& found : pieces_) {
      if (graph) {
        std::erase_if(found.entry->graphs,
                      [](const GraphEnd& end) { return end->load(std::memory_order_relaxed); });
        found.entry->graphs.push_back(graph);
      } else {
        holds.push_back(found.entry->hold);
      }
    }
  }

 private:
  struct Found {
    MemoryPiece piece;
    std::shared_ptr<RegisteredBuffer> registered;
    Entry* entry = nullptr;

    bool overlaps(u64 start, u64 bytes) const {
      return start < piece.start + piece.bytes && piece.start < start + bytes;
    }
  };

  // Visits each range of memory that a peer uses, with its address in the plan, while `visit`
  // returns true. A part of the whole count stands for whichever piece of it the peer takes.
  template <class Visit>
  bool for_parts(Visit visit) const {
    const HostLane& lane = *request_.lane;
    const Footprint& footprint = request_.footprint;
    for (u32 index = 0; index < lane.shape.members; ++index) {
      const int rank = request_.group->rank_in(lane, index);
      if (!contains(plan_.awaited, index) || rank == exporter_.comm_.rank) continue;
      FastPeer& buffers = plan_.peers[index];
      const auto [input_bytes, output_bytes] = extents_for(plan_, request_.operation, index);
      const auto part = [&](u64& address, u64 bytes, const Range& buffer) {
        if (address == 0 || bytes == 0 || address >= buffer.end) return true;
        return visit(rank, address, std::min(bytes, buffer.end - address), address);
      };
      if (!part(buffers.input, input_bytes, footprint.read) ||
          !part(buffers.output, output_bytes, footprint.written)) {
        return false;
      }
    }
    return true;
  }

  const Found* find(u64 address) {
    const auto known = std::ranges::find_if(
        pieces_, [&](const Found& found) { return found.overlaps(address, 1); });
    if (known != pieces_.end()) return &*known;
    Memory& memory = exporter_.comm_.device->memory();
    if (auto registered = find_registered({std::bit_cast<void*>(address), 1})) {
      if (registered->device != memory.id()) return nullptr;
      const auto start = reinterpret_cast<std::uintptr_t>(registered->block.memory.get());
      const u64 bytes = registered->block.bytes;
      return &pieces_.emplace_back(
          Found{{~registered->id, start, bytes, start, bytes}, std::move(registered)});
    }
    const std::optional<MemoryPiece> piece = memory.piece_at(address);
    return piece ? &pieces_.emplace_back(Found{*piece, nullptr}) : nullptr;
  }

  BufferExporter& exporter_;
  const Request& request_;
  FastPlan& plan_;
  std::vector<Found> pieces_;
};

bool BufferExporter::may_offer(const Request& request) const {
  const Operation& operation = request.operation;
  const ExportMode mode = comm_.settings.export_mode;
  const bool is_wanted = mode == ExportMode::kAlways ||
                         (mode == ExportMode::kOnGpus && comm_.device->traits().ordinal >= 0);
  // In place, a peer would overwrite what this member has yet to send.
  const bool overwrites_input = is_all_to_all(operation.collective) && request.is_in_place;
  return request.plan->fast_plan.protocol == Protocol::kDirect && is_wanted &&
         request.group->rates.direct != DirectUse::kNever && !operation.scale_is_address &&
         !overwrites_input;
}

std::optional<FastPlan> BufferExporter::direct_plan_for(const Request& request,
                                                        const GraphEnd& graph, Holds& holds) {
  if (!may_offer(request)) return std::nullopt;
  // A captured tag takes no reservation, so it would not learn of a new mapping epoch.
  const GraphExports exports = graph ? comm_.settings.graph_exports : GraphExports::kAll;
  if ((graph && request.tag) || exports == GraphExports::kNone) return std::nullopt;
  FastPlan plan;
  request.write_fast_plan(plan);
  CallMapper mapper(*this, request, plan);
  if (!mapper.find_pieces()) return std::nullopt;
  if (exports == GraphExports::kIrreplaceable && mapper.has_replaceable_piece())
    return std::nullopt;

  std::unique_lock lock(mutex_);
  if (limit_updated_ == Clock::time_point{} ||
      (entries_.empty() && Clock::now() > limit_updated_ + kPieceCheckPeriod)) {
    lock.unlock();
    update_limit();
    lock.lock();
  }
  if (const auto wanted = mapper.note_use(graph != nullptr); !wanted.empty()) {
    lock.unlock();
    for (const auto& [start, peers] : wanted) share(start, peers);
    lock.lock();
    if (!graph || !mapper.find_entries()) return std::nullopt;
  }
  if (graph) {
    bool has_entries = true;
    answered_.wait_until(lock, Clock::now() + kLongestWaitInCapture, [&] {
      has_entries = mapper.find_entries();
      return !has_entries || !mapper.awaits_answers();
    });
    if (!has_entries) return std::nullopt;
    plan.mapping_epoch = comm_.daemon.mapping_epoch();
  }
  if (!mapper.translate()) return std::nullopt;
  mapper.hold(graph, holds);
  return plan;
}

// Entries that the piece overlaps are of memory that has been freed.
BufferExporter::Entry* BufferExporter::entry_of(
    const MemoryPiece& piece, const std::shared_ptr<RegisteredBuffer>& registered) {
  const u64 address = piece.start;
  for (;;) {
    const auto after = entries_.lower_bound(address + piece.bytes);
    if (after == entries_.begin()) break;
    const auto before = std::prev(after);
    if (before->second.piece == piece) return &before->second;
    if (before->first + before->second.piece.bytes <= address) break;
    retire(before);
  }
  Entry& entry = entries_[address];
  entry.piece = piece;
  entry.registered = registered;
  entry.is_registered = registered != nullptr;
  return &entry;
}

// Gives the entry a key, and counts its bytes.
bool BufferExporter::make_room(Entry& entry, bool is_captured) {
  // Peers would find the place taken.
  if (std::ranges::any_of(freed_, [&](const Entry& freed) {
        return freed.piece.range_start == entry.piece.range_start;
      }))
    return false;
  if (!entry.is_registered) entry.share = budget_.take(entry.piece, limit_bytes_);
  if (!entry.is_registered && !entry.share) {
    const u64 bytes = ExportBudget::bytes_of(entry.piece);
    if (entry.misses++ == 0) entry.wanted_since = calls_;
    const u64 patience = u64{kMissesToEvict} << 2 * std::min(entry.evictions, kMostEvictions);
    if (bytes <= limit_bytes_ && (is_captured || entry.misses >= patience)) {
      evict_down_to(limit_bytes_ - bytes, entry.wanted_since);
      entry.misses = 0;
    }
    return false;
  }
  entry.key = ++last_key_;
  entry.misses = 0;
  starts_[entry.key] = entry.piece.start;
  exported_bytes_ += entry.piece.bytes;
  return true;
}

// Revokes the least recently used pieces, if that will bring the limited bytes down to `bytes`, or
// if `used_before` is the largest value.
void BufferExporter::evict_down_to(u64 bytes, u64 used_before) {
  u64 staying = budget_.used_bytes();
  for (const auto& [key, revoked] : revoked_)
    staying -= std::min(staying, revoked.share ? round_up(revoked.bytes, kSegmentGrain) : 0);
  std::vector<Entry*> unused;
  u64 unused_bytes = 0;
  for (auto& [start, entry] : entries_) {
    if (entry.key == 0 || entry.is_registered || entry.last_use >= used_before || entry.is_held() ||
        entry.is_in_graph())
      continue;
    unused.push_back(&entry);
    unused_bytes += ExportBudget::bytes_of(entry.piece);
  }
  if (staying > bytes + unused_bytes && used_before != ~u64{0}) return;
  std::ranges::sort(unused, {}, &Entry::last_use);
  for (Entry* const entry : unused) {
    if (staying <= bytes) return;
    staying -= std::min(staying, ExportBudget::bytes_of(entry->piece));
    ++entry->evictions;
    revoke(*entry);
  }
}

void BufferExporter::share(u64 start, const RankSet& peers) {
  std::unique_lock lock(mutex_);
  auto entry = entries_.find(start);
  if (entry == entries_.end() || entry->second.key == 0) return;
  Memory& memory = comm_.device->memory();
  msg::Export message{entry->second.key,
                      {entry->second.piece, memory_owner_key(), memory.id(), {}},
                      false,
                      nullptr};
  std::shared_ptr<RegisteredBuffer> registered = entry->second.registered.lock();
  lock.unlock();
  bool is_refused = false;
  try {
    // Read when it is freed.
    if (registered) registered->was_exported.store(true, std::memory_order_relaxed);
    if (File file = registered ? registered->block.open() : memory.share(message.shared))
      message.file = std::make_shared<File>(std::move(file));
    message.has_file = message.file != nullptr;
  } catch (const Error&) {
    is_refused = true;
  }
  registered.reset();

  lock.lock();
  entry = entries_.find(start);
  if (entry == entries_.end() || entry->second.key != message.key) return;
  entry->second.is_refused = is_refused;
  if (is_refused) return;
  for (const int peer : peers) {
    if (entry->second.addresses.try_emplace(peer, 0).second) comm_.oob.send(peer, message);
  }
}

void BufferExporter::revoke(Entry& entry) {
  if (entry.key == 0) return;
  Revoked revoked{{}, entry.piece.bytes, std::move(entry.share)};
  for (const auto& [peer, address] : std::exchange(entry.addresses, {})) {
    if (ended_peers_.contains(peer)) continue;
    revoked.users.insert(peer);
    comm_.oob.send(peer, msg::Revoke{entry.key});
  }
  entry.answered = {};
  starts_.erase(entry.key);
  revoked_.emplace(std::exchange(entry.key, 0), std::move(revoked));
  drop_unmapped();
}

void BufferExporter::drop_unmapped() {
  std::erase_if(revoked_, [&](const auto& entry) {
    const Revoked& revoked = entry.second;
    if (!(revoked.users - ended_peers_).empty()) return false;
    exported_bytes_ -= revoked.bytes;
    return true;
  });
}

// For an entry whose memory has been freed.
void BufferExporter::retire(std::map<u64, Entry>::iterator entry) {
  if (entry->second.is_in_graph()) comm_.daemon.begin_mapping_epoch();
  if (entry->second.is_held()) {
    starts_.erase(entry->second.key);
    freed_.push_back(std::move(entry->second));
  } else {
    revoke(entry->second);
  }
  entries_.erase(entry);
}

void BufferExporter::update_limit() {
  const u64 free_bytes = comm_.device->memory().free_bytes();
  const std::lock_guard lock(mutex_);
  limit_bytes_ = std::min(kMostLimitedBytes, free_bytes / kSharesOfFreeMemory);
  limit_updated_ = Clock::now();
}

bool BufferExporter::is_check_due() {
  const std::lock_guard lock(mutex_);
  return (!entries_.empty() || !freed_.empty()) && Clock::now() >= next_check_;
}

void BufferExporter::check_pieces() {
  if (!is_check_due()) return;
  std::vector<MemoryPiece> pieces;
  std::unique_lock lock(mutex_);
  bool has_graphs = false;
  for (const auto& [start, entry] : entries_) {
    if (!entry.is_registered) pieces.push_back(entry.piece);
    has_graphs |= entry.is_in_graph();
  }
  const bool updates_limit = !pieces.empty() && Clock::now() >= limit_updated_ + kPieceCheckPeriod;
  lock.unlock();
  const Memory& memory = comm_.device->memory();
  std::erase_if(pieces,
                [&](const MemoryPiece& piece) { return memory.piece_at(piece.start) == piece; });
  if (updates_limit) update_limit();

  lock.lock();
  for (auto next = entries_.begin(); next != entries_.end();) {
    const auto entry = next++;
    const bool is_freed = entry->second.is_registered
                              ? entry->second.registered.expired()
                              : std::ranges::count(pieces, entry->second.piece) != 0;
    if (is_freed) retire(entry);
  }
  std::erase_if(freed_, [&](Entry& entry) { return !entry.is_held() && (revoke(entry), true); });
  if (budget_.used_bytes() > limit_bytes_) evict_down_to(limit_bytes_, ~u64{0});
  next_check_ =
      Clock::now() + (has_graphs ? Nanoseconds(kPieceCheckPeriodWithGraphs) : kPieceCheckPeriod);
}

void BufferExporter::handle(int peer, const msg::Imported& imported) {
  const std::lock_guard lock(mutex_);
  const auto start = starts_.find(imported.key);
  if (start == starts_.end()) return;
  Entry& entry = entries_.at(start->second);
  entry.addresses[peer] = imported.address;
  entry.answered.insert(peer);
  answered_.notify_all();
}

void BufferExporter::handle(int peer, const msg::Unimported& unimported) {
  const std::lock_guard lock(mutex_);
  const auto revoked = revoked_.find(unimported.key);
  if (revoked == revoked_.end()) return;
  revoked->second.users.erase(peer);
  drop_unmapped();
}

void BufferExporter::forget(const RankSet& ended_peers) {
  const std::lock_guard lock(mutex_);
  if (ended_peers == ended_peers_) return;
  ended_peers_ = ended_peers;
  for (auto& [start, entry] : entries_) {
    const bool has_users = std::ranges::any_of(
        entry.addresses, [&](const auto& user) { return !ended_peers.contains(user.first); });
    if (!has_users && !entry.addresses.empty()) revoke(entry);
  }
  drop_unmapped();
  answered_.notify_all();
}

void BufferExporter::revoke_all() {
  const std::lock_guard lock(mutex_);
  for (auto& [start, entry] : entries_) {
    if (!entry.is_held() && !entry.is_in_graph()) revoke(entry);
  }
}

u64 BufferExporter::exported_bytes() {
  const std::lock_guard lock(mutex_);
  return exported_bytes_;
}

}  // namespace unjam::core

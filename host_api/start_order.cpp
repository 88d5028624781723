#include "host_api/start_order.hpp"

#include <algorithm>
#include <cstring>
#include <unordered_map>
#include <unordered_set>

namespace unjam::core {
namespace {

using PendingCall = OrderReport::PendingCall;
using Reach = OrderReport::Reach;

template <class T>
void put(std::string& bytes, const std::vector<T>& values) {
  static_assert(std::has_unique_object_representations_v<T>);
  const u64 count = values.size();
  bytes.append(reinterpret_cast<const char*>(&count), sizeof count);
  if (count != 0) bytes.append(reinterpret_cast<const char*>(values.data()), count * sizeof(T));
}

template <class T>
bool take(std::string_view& bytes, std::vector<T>& values) {
  u64 count = 0;
  if (bytes.size() < sizeof count) return false;
  std::memcpy(&count, bytes.data(), sizeof count);
  bytes.remove_prefix(sizeof count);
  if (count > bytes.size() / sizeof(T)) return false;
  values.resize(count);
  if (count != 0) std::memcpy(values.data(), bytes.data(), count * sizeof(T));
  bytes.remove_prefix(count * sizeof(T));
  return true;
}

class Graph {
 public:
  u32 add_node() {
    out_.emplace_back();
    in_.emplace_back();
    return static_cast<u32>(out_.size() - 1);
  }
  void add_edge(u32 from, u32 to) {
    out_[from].push_back(to);
    in_[to].push_back(from);
  }

  // By node, whether it is on a cycle or on a path between two.
  std::vector<bool> tangled() const {
    std::vector<bool> left(out_.size(), true);
    peel(in_, out_, left);
    peel(out_, in_, left);
    return left;
  }

 private:
  using Edges = std::vector<std::vector<u32>>;

  // Takes away nodes that have no edge in `needed`, until there is none.
  static void peel(const Edges& needed, const Edges& reverse, std::vector<bool>& left) {
    std::vector<std::size_t> degrees;
    std::vector<u32> bare;
    for (u32 node = 0; node < needed.size(); ++node) {
      degrees.push_back(needed[node].size());
      if (degrees.back() == 0) bare.push_back(node);
    }
    while (!bare.empty()) {
      const u32 node = bare.back();
      bare.pop_back();
      left[node] = false;
      for (const u32 other : reverse[node]) {
        if (--degrees[other] == 0) bare.push_back(other);
      }
    }
  }

  Edges out_;
  Edges in_;
};

// A report, indexed. A call's name is the same on all ranks whose lane has the same history.
struct Reporter {
  explicit Reporter(const OrderReport& report)
      : groups(report.groups.begin(), report.groups.end()) {
    for (const OrderReport::LaneState& lane : report.lanes) lanes[lane.key] = lane;
    for (const PendingCall& call : report.calls) {
      u64 name = mix(mix(call.lane, state_of(call.lane).history), call.number);
      while (!pending.insert(name).second) name = mix(name, 1);  // A tag's next use.
      names.push_back(name);
    }
  }

  OrderReport::LaneState state_of(u64 lane) const {
    const auto found = lanes.find(lane);
    return found != lanes.end() ? found->second : OrderReport::LaneState{};
  }

  // False if in doubt. A call that is not pending may also have finished.
  bool has_yet_to_start(const PendingCall& call, u64 name, const Reporter& starter) const {
    const OrderReport::LaneState lane = state_of(call.lane);
    return groups.contains(call.group) && lane.history == starter.state_of(call.lane).history &&
           !pending.contains(name) && (call.tagged != 0 || call.number >= lane.calls);
  }

  std::unordered_set<u64> groups;
  std::unordered_map<u64, OrderReport::LaneState> lanes;
  std::unordered_set<u64> pending;
  std::vector<u64> names;  // Of the report's calls.
};

// A path leads from a call X to a call Y if some rank has not got to X, and is at Y, which it
// started first. To keep the graph small, the paths pass through a line of nodes for each rank: one
// stands for "all that it started before this job".
class WaitGraph {
 public:
  explicit WaitGraph(std::span<const OrderReport> reports)
      : reports_(reports), reporters_(reports.begin(), reports.end()), lines_(reports.size()) {
    for (u32 rank = 0; rank < reports.size(); ++rank) add_line(rank);
    for (u32 rank = 0; rank < reports.size(); ++rank) add_absentees(rank);
  }

  bool passes_through(int rank) const {
    const std::vector<bool> tangled = graph_.tangled();
    return std::ranges::any_of(lines_[rank], [&](u32 node) { return tangled[node]; });
  }

 private:
  u32 node_of(u64 name) {
    const auto [entry, is_new] = nodes_.try_emplace(name);
    if (is_new) entry->second = graph_.add_node();
    return entry->second;
  }

  void add_line(u32 rank) {
    const std::vector<PendingCall>& calls = reports_[rank].calls;
    std::vector<u32>& line = lines_[rank];
    line.push_back(graph_.add_node());
    for (std::size_t i = 0; i < calls.size(); ++i) {
      if (i == 0 || calls[i].job != calls[i - 1].job) {
        line.push_back(graph_.add_node());
        graph_.add_edge(line.back(), line.end()[-2]);
      }
      const u32 call = node_of(reporters_[rank].names[i]);
      if (calls[i].reach != Reach::kNotYet) graph_.add_edge(line.back(), call);
      if (calls[i].reach != Reach::kReached) graph_.add_edge(call, line.end()[-2]);
    }
  }

  void add_absentees(u32 rank) {
    const Reporter& starter = reporters_[rank];
    for (std::size_t i = 0; i < starter.names.size(); ++i) {
      const PendingCall& call = reports_[rank].calls[i];
      const u64 name = starter.names[i];
      if (!examined_.insert(name).second) continue;
      for (u32 peer = 0; peer < reports_.size(); ++peer) {
        if (contains(call.members, peer) &&
            reporters_[peer].has_yet_to_start(call, name, starter)) {
          graph_.add_edge(node_of(name), lines_[peer].back());
        }
      }
    }
  }

  std::span<const OrderReport> reports_;
  std::vector<Reporter> reporters_;
  std::vector<std::vector<u32>> lines_;
  std::unordered_map<u64, u32> nodes_;
  std::unordered_set<u64> examined_;
  Graph graph_;
};

}  // namespace

std::string OrderReport::encode() const {
  std::string bytes;
  put(bytes, groups);
  put(bytes, lanes);
  put(bytes, calls);
  return bytes;
}

std::optional<OrderReport> OrderReport::decode(std::string_view bytes) {
  OrderReport report;
  const bool whole = take(bytes, report.groups) && take(bytes, report.lanes) &&
                     take(bytes, report.calls) && bytes.empty();
  return whole ? std::optional(std::move(report)) : std::nullopt;
}

bool is_in_crossed_wait(std::span<const OrderReport> reports, int rank) {
  return WaitGraph(reports).passes_through(rank);
}

}  // namespace unjam::core

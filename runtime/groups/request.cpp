#include "runtime/groups/request.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/fail.hpp"
#include "runtime/base/format.hpp"
#include "runtime/groups/planning.hpp"

namespace unjam::core {
namespace {

// No address space is larger, and sums of a few such sizes cannot overflow.
constexpr u64 kAddressSpaceBytes = u64{1} << 57;
// The limit for one rank's part of a buffer.
constexpr u64 kMaxBlockBytes = u64{1} << 44;

// Turns one Call into a Request, or throws kInvalidArgument with the reason.
class CallChecker {
 public:
  CallChecker(CommState& comm, GroupState& group, const Call& call)
      : comm_(comm), group_(group), call_(call) {}

  Request check() {
    if (call_.collective > kLastCollective) {
      refuse("{} is no kind of collective", static_cast<int>(call_.collective));
    }
    if (call_.priority < -100 || call_.priority > 100) {
      refuse("the priority is {}, but must be from -100 to 100", call_.priority);
    }
    if (call_.timeout && call_.timeout->count() <= 0) refuse("the timeout must be positive");

    check_peer();

    Request request{&group_,
                    nullptr,
                    {},
                    {},
                    {},
                    call_.tag,
                    call_.priority,
                    call_.timeout.value_or(comm_.settings.timeout)};
    // Fields that a call does not use stay zero, so that they cannot cause a mismatch between
    // ranks.
    Operation& operation = request.operation;
    operation.collective = call_.collective;
    if (call_.collective != Collective::kBarrier) {
      check_buffers(request);
    } else {
      // A barrier counts as writing all memory, so it waits for every earlier call on its lane.
      request.footprint.written = Range(nullptr, ~u64{0});
    }
    if (reduces(call_.collective)) check_reduction(operation);
    if (call_.kind) check_kind(operation);
    request.lane = &pick_lane();
    plan_request(comm_, request);
    return request;
  }

 private:
  template <class... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) const {
    fail(Code::kInvalidArgument, "{} on rank {}: {}", name_of(call_.collective), comm_.rank,
         fmt::format(format, std::forward<Args>(args)...));
  }

  bool has_root() const {
    return is_rooted(call_.collective) || (call_.kind && is_rooted(*call_.kind));
  }

  void check_kind(Operation& operation) const {
    const Collective kind = call_.kind.value_or(call_.collective);
    if (kind > kLastCollective || is_pairwise(kind) || is_pairwise(call_.collective)) {
      refuse("it cannot have the kind {}", name_of(kind));
    }
    if (kind != call_.collective) operation.kind = 1 + static_cast<u16>(kind);
  }

  void check_peer() const {
    const bool pairwise = is_pairwise(call_.collective);
    if ((pairwise || has_root()) &&
        (call_.peer < 0 || call_.peer >= static_cast<int>(group_.size()))) {
      refuse("the {} is {}, but the group has ranks 0 to {}", pairwise ? "peer" : "root",
             call_.peer, group_.size() - 1);
    }
  }

  HostLane& pick_lane() const {
    const bool tagged = call_.tag.has_value();
    if (!is_pairwise(call_.collective)) return *group_.initial_lanes[collective_lane_index(tagged)];
    const bool receives = call_.collective == Collective::kReceive;
    HostLane* const lane = group_.initial_lane(call_.peer, receives, tagged);
    return lane != nullptr ? *lane : group_.lazy_maker->pair_lane(call_.peer, receives, tagged);
  }

  void check_buffers(Request& request) const {
    if (call_.type > DataType::kFloat64) refuse("{} is no data type", static_cast<int>(call_.type));
    Operation& operation = request.operation;
    operation.type = call_.type;
    operation.input = static_cast<const std::byte*>(call_.input);
    operation.output = static_cast<std::byte*>(call_.output);
    if (has_root()) operation.root = static_cast<u16>(call_.peer);
    if (call_.collective == Collective::kAllToAllUneven) return check_splits(request);

    operation.count = call_.count;
    const u64 bytes = to_bytes(call_.count, "count");
    const Extent extent = extent_of(call_.collective, group_.size(), call_.peer == group_.self);
    const Range read = checked_buffer(call_.input, 0, bytes * extent.input, "input");
    if (!call_.output_offsets.empty()) return check_offsets(request, read, bytes);
    const Range written = checked_buffer(call_.output, 0, bytes * extent.output, "output");
    request.footprint = {read, written};
    // In place, the smaller buffer is this rank's block of the larger.
    const u64 own_block = extent.input == extent.output ? 0 : group_.self * bytes;
    const bool in_place = extent.input < extent.output ? read.begin == written.begin + own_block
                                                       : written.begin == read.begin + own_block;
    if (read.overlaps(written) && !in_place) refuse_overlap();
    request.is_in_place = read.overlaps(written);
  }

  [[noreturn]] void refuse_overlap() const {
    refuse("the input and the output overlap, but not in the way that is in place");
  }

  void check_offsets(Request& request, const Range& read, u64 bytes) const {
    if (call_.collective != Collective::kAllGather) refuse("only an all_gather takes offsets");
    if (call_.output_offsets.size() != group_.size()) {
      refuse("there are {} output offsets, but the group has {} ranks", call_.output_offsets.size(),
             group_.size());
    }
    std::vector<Range> writes;
    for (const std::size_t offset : call_.output_offsets) {
      const bool is_own = std::cmp_equal(writes.size(), group_.self);
      request.splits.push_back({0, 0, offset_in_bytes(offset), bytes});
      writes.push_back(
          checked_buffer(call_.output, request.splits.back().output_at, bytes, "output"));
      const bool in_place = is_own && writes.back().begin == read.begin;
      if (writes.back().overlaps(read) && !in_place) refuse_overlap();
    }
    check_disjoint(writes);
    request.footprint = {read, bounding_range(writes)};
  }

  void check_disjoint(const std::vector<Range>& writes) const {
    for (u32 p = 0; p < writes.size(); ++p) {
      for (u32 q = 0; q < p; ++q) {
        if (writes[p].overlaps(writes[q])) refuse("output splits {} and {} overlap", q, p);
      }
    }
  }

  void check_splits(Request& request) const {
    const u32 members = group_.size();
    if (call_.input_splits.size() != members || call_.output_splits.size() != members) {
      refuse("there are {} input splits and {} output splits, but the group has {} ranks",
             call_.input_splits.size(), call_.output_splits.size(), members);
    }
    std::vector<Range> reads;
    std::vector<Range> writes;
    bool in_place = call_.input == call_.output;
    for (u32 p = 0; p < members; ++p) {
      const Split in = call_.input_splits[p];
      const Split out = call_.output_splits[p];
      const PeerSplit split{offset_in_bytes(in.offset), to_bytes(in.count, "count"),
                            offset_in_bytes(out.offset), to_bytes(out.count, "count")};
      request.splits.push_back(split);
      reads.push_back(checked_buffer(call_.input, split.input_at, split.input_bytes, "input"));
      writes.push_back(checked_buffer(call_.output, split.output_at, split.output_bytes, "output"));
      in_place &= in.count == out.count && (in.offset == out.offset || in.count == 0);
    }
    if (call_.input_splits[group_.self].count != call_.output_splits[group_.self].count) {
      refuse("its split to itself has a count of {} in the input, but of {} in the output",
             call_.input_splits[group_.self].count, call_.output_splits[group_.self].count);
    }
    check_disjoint(writes);
    for (u32 p = 0; p < members && !in_place; ++p) {
      for (u32 q = 0; q < members; ++q) {
        if (writes[p].overlaps(reads[q])) refuse_overlap();
      }
    }
    request.footprint = {bounding_range(reads), bounding_range(writes)};
    request.is_in_place = in_place;
  }

  // The smallest range that covers them all.
  static Range bounding_range(const std::vector<Range>& ranges) {
    Range all;
    for (const Range& range : ranges) {
      if (range.empty()) continue;
      all.begin = all.empty() ? range.begin : std::min(all.begin, range.begin);
      all.end = std::max(all.end, range.end);
    }
    return all;
  }

  u64 to_bytes(u64 elements, std::string_view what, u64 max_bytes = kMaxBlockBytes) const {
    if (elements > max_bytes / size_of(call_.type)) {
      refuse("the {} {} is too large for any buffer", what, elements);
    }
    return elements * size_of(call_.type);
  }

  // An offset may be far larger than a count, since the parts can be separate allocations.
  u64 offset_in_bytes(u64 elements) const {
    return to_bytes(elements, "offset", kAddressSpaceBytes);
  }

  // Checks a buffer and returns its range. A kernel that touched a bad address would destroy the
  // process's CUDA context, and not just fail the call.
  Range checked_buffer(const void* base, u64 offset, u64 bytes, std::string_view what) const {
    if (bytes == 0) return {};
    if (base == nullptr) refuse("the {} is null", what);
    const std::byte* start = static_cast<const std::byte*>(base) + offset;
    if (!comm_.device->memory().can_access(start)) {
      refuse("the {} is not memory that the GPU can reach; is it plain host memory?", what);
    }
    return {start, bytes};
  }

  void check_reduction(Operation& operation) const {
    operation.scale_is_address = call_.op == kScaledSumAt;
    const ReduceOp op = operation.scale_is_address ? ReduceOp::kScaledSum : call_.op;
    if (op > ReduceOp::kBitwiseXor) refuse("{} is no reduction", static_cast<int>(op));
    const bool scales = op == ReduceOp::kAverage || op == ReduceOp::kScaledSum;
    if (is_floating(call_.type) ? op >= ReduceOp::kLogicalAnd
                                : scales && call_.type == DataType::kBool) {
      refuse("the reduction {} is not defined for the type {}", name_of(op), name_of(call_.type));
    }
    if (group_.is_sparse && comm_.settings.reproducible) {
      refuse("UNJAM_REPRODUCIBLE=1 reduces over at most {} ranks, but the group has {}", kMaxRanks,
             group_.size());
    }
    operation.op = op;
    if (op != ReduceOp::kScaledSum) return;

    const auto* integer = std::get_if<std::int64_t>(&call_.scale);
    if (operation.scale_is_address) {
      // Call::with_scale_at keeps the address in the integer scale.
      const auto* address = std::bit_cast<const void*>(integer != nullptr ? *integer : 0);
      operation.scale = checked_buffer(address, 0, size_of(call_.type), "scale").begin;
      return;
    }
    const double real =
        integer != nullptr ? static_cast<double>(*integer) : std::get<double>(call_.scale);
    if (is_floating(call_.type)) {
      operation.scale = std::bit_cast<u64>(real);
    } else if (integer != nullptr) {
      operation.scale = static_cast<u64>(*integer);
    } else if (std::abs(real) < 0x1p63 && real == std::trunc(real)) {
      operation.scale = static_cast<u64>(static_cast<std::int64_t>(real));
    } else {
      refuse("the scale is {}, but the type {} needs a whole number", real, name_of(call_.type));
    }
  }

  CommState& comm_;
  GroupState& group_;
  const Call& call_;
};

}  // namespace

Request make_request(CommState& comm, GroupState& group, const Call& call, Site site) {
  comm.origin.check();
  Request request = CallChecker(comm, group, call).check();
  request.site = site;
  return request;
}

}  // namespace unjam::core

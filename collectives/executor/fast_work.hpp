#pragma once

// What the LL and direct protocols share: the description of a work item, its headers, and the
// bounded wait. The headers are those that the Interpreter sends, so members need not use the same
// code.
//
// A short call's time is that of its longest chain of instructions. So each thread works out only
// the addresses of its own peer, from a FastPlan, and keeps them in registers.

#include "collectives/executor/interpreter.hpp"
#include "collectives/planner/fast_plan.hpp"

namespace unjam::core {

// One thread's bounded waits, which together last for at most a budget.
template <class Block>
class Spin {
 public:
  UNJAM_PORTABLE Spin(Block& block, u64 budget_ns) : block_(block), budget_ns_(budget_ns) {}

  // Repeats `poll` until it returns true, and returns its last result.
  template <class Poll>
  UNJAM_PORTABLE bool until(Poll poll) {
    UNJAM_NO_UNROLL
    for (u32 polls = 1; !poll(); ++polls) {
      if (polls % Block::kPollsForAClockRead != 0) continue;
      const u64 now_ns = block_.now_ns();
      if (since_ns_ == 0) since_ns_ = now_ns;
      if (now_ns - since_ns_ >= budget_ns_) return false;
      block_.pause(now_ns - since_ns_);
    }
    return true;
  }

 private:
  Block& block_;
  u64 budget_ns_;
  u64 since_ns_ = 0;
};

// A Header travels as so many values of eight bytes, each in the form of an LL word.
constexpr u32 kHeaderValues = kHeaderWords / 2;
enum HeaderValue : u32 {
  kSizesValue,
  kKindsValue,
  kScaleValue,
  kHistoryValue,
  kInputValue,
  kOutputValue
};
static_assert(offsetof(Header, scale) == sizeof(u64) * kScaleValue &&
              offsetof(Header, history) == sizeof(u64) * kHistoryValue &&
              offsetof(Header, input) == sizeof(u64) * kInputValue &&
              offsetof(Header, output) == sizeof(u64) * kOutputValue);
constexpr u64 kOffersDirect = u64{1} << 63;  // In kHistoryValue; see also Header::input.

// One call's share of one channel.
struct FastWork {
  const Operation& operation;
  const FastPlan& plan;
  const LaneShape& shape;
  std::byte* inbox;
  EdgeCounts* counts;  // The channel's.
  u64 channel_seq;
  u32 channel;
  u32 index;  // Among the call's work items.
  u32 ordinal;
  u32 history;

  UNJAM_PORTABLE EdgeControl& control_from(u32 peer) const {
    return shape.control(inbox, channel, peer);
  }
  UNJAM_PORTABLE EdgeControl& control_to(u32 peer) const {
    return plan.peers[peer].control_out[u64{channel} * shape.members];
  }

  UNJAM_PORTABLE LlSlot header_in(EdgeControl& control) const {
    return {control.header[channel_seq % kSlots].data(), low_half(channel_seq)};
  }

  // A value of this member's header, without what depends on its reader.
  UNJAM_PORTABLE u64 header_value(u32 value) const {
    const u64 signature = plan.signature[value % 2] | (value == kKindsValue ? pack(ordinal, 0) : 0);
    return value < kScaleValue      ? signature
           : value == kScaleValue   ? operation.scale
           : value == kHistoryValue ? history
                                    : 0;
  }

  // The bits of a value that must be equal: the signature, but for its plan version, and the
  // history.
  UNJAM_PORTABLE static u64 compared_bits(u32 value) {
    return pack(value < kScaleValue ? ~0U : 0, value == kKindsValue ? 0xff'ffff
                                               : value == kSizesValue || value == kHistoryValue
                                                   ? ~0U
                                                   : 0);
  }

  UNJAM_PORTABLE u64 progress_of(u32 peer) const {
    return system_atomic(control_from(peer).ll_progress).load(kRelaxed);  // Pairs with report_end.
  }

  // As Link::report_progress.
  UNJAM_PORTABLE void report_end(u32 peer, u32 ll_taken) const {
    system_atomic(control_to(peer).ll_progress)
        .store(pack(low_half(channel_seq) + 1, ll_taken), kRelaxed);
  }
};

}  // namespace unjam::core

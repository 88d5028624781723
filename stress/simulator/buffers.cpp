#include "stress/simulator/buffers.hpp"

#include <algorithm>

namespace unjam::simulator {
namespace {

constexpr u32 kUntouched = 0xdeadbeef;

u32 pattern(u64 index) { return core::high_half(core::mix(1, index << 16)) | 1; }

}  // namespace

Buffers::Buffers(const Program& program, int call, int rank, std::pmr::memory_resource* memory)
    : program_(program),
      spec_(program.calls[call]),
      call_index_(call),
      self_(spec_.member_index(rank)),
      count_(spec_.count),
      canary_words_(program.uses_registered_buffers && (call + rank) % 3 != 0 ? 4 : 1),
      input_(memory),
      output_(memory) {
  const Fault& fault = program.fault;
  if (fault.kind == Fault::kMismatch && fault.call == call && fault.rank == rank) ++count_;
  const auto members = static_cast<u32>(spec_.members.size());
  Collective kind = spec_.kind;
  if (kind == Collective::kSend && self_ == 1) kind = Collective::kReceive;
  if (kind == Collective::kAllToAllUneven) kind = Collective::kAllToAll;
  const core::Extent extent = core::extent_of(kind, members, self_ == spec_.root);
  // Whole multiples of 16 bytes keep the next buffer aligned.
  input_.reserve(core::round_up(extent.input * count_, 4));
  output_.reserve(core::round_up(extent.output * count_ + 2 * canary_words_, 4));
  input_.assign(extent.input * count_, kUntouched);
  output_.assign(extent.output * count_ + 2 * canary_words_, kUntouched);
  for (u32 i = 0; i < members; ++i) {
    if (kind == Collective::kAllToAll) splits_.push_back({i * count_, count_});
    sum_of_factors_ += factor(static_cast<int>(i));
  }
}

int Buffers::group_rank(int member) const {
  const std::vector<int>& group = program_.groups[spec_.group];
  return static_cast<int>(std::ranges::find(group, spec_.members[member]) - group.begin());
}

Call Buffers::call() {
  Call call{spec_.kind, input_.data(), &output_[canary_words_], count_, DataType::kUint32};
  call.peer = spec_.root;
  if (spec_.kind == Collective::kSend) {
    call.collective = self_ == 0 ? Collective::kSend : Collective::kReceive;
    call.peer = group_rank(1 - self_);
  }
  call.input_splits = call.output_splits = splits_;
  call.tag = spec_.tag;
  call.priority = spec_.priority;
  return call;
}

u32 Buffers::factor(int member) const {
  return core::high_half(core::mix(call_index_ * kMaxSimulatedRanks + member, 1 << 16)) | 1;
}

// A product, so that the expected sum over all members takes one multiplication.
u32 Buffers::value(int member, u64 index) const { return factor(member) * pattern(index); }

u32 Buffers::sum(u64 index) const { return sum_of_factors_ * pattern(index); }

u32 Buffers::expected(u64 index) const {
  const auto sender = static_cast<int>(index / count_);
  const u64 own_part = self_ * count_ + index % count_;
  switch (spec_.kind) {
    case Collective::kAllReduce:
    case Collective::kReduce: return sum(index);
    case Collective::kReduceScatter: return sum(own_part);
    case Collective::kAllGather:
    case Collective::kGather: return value(sender, index % count_);
    case Collective::kScatter: return value(spec_.root, own_part);
    case Collective::kAllToAll:
    case Collective::kAllToAllUneven: return value(sender, own_part);
    default: return value(spec_.root, index);
  }
}

void Buffers::fill() {
  for (u64 i = 0; i < input_.size(); ++i) input_[i] = value(self_, i);
}

void Buffers::reuse_input() { std::ranges::fill(input_, kUntouched); }

bool Buffers::is_right() const {
  for (u64 i = 0; i + 2 * canary_words_ < output_.size(); ++i) {
    if (output_[i + canary_words_] != expected(i)) return false;
  }
  return true;
}

bool Buffers::canaries_are_intact() const {
  return output_[canary_words_ - 1] == kUntouched &&
         output_[output_.size() - canary_words_] == kUntouched;
}

void Buffers::note_end() {
  if (output_at_end_.empty()) output_at_end_.assign(output_.begin(), output_.end());
}

bool Buffers::has_changed_since_end() const {
  return !std::equal(output_at_end_.begin(), output_at_end_.end(), output_.begin());
}

}  // namespace unjam::simulator

#pragma once

// The LL protocol: a short call in one hop. Each member has a share of the block's threads, and
// each of those sends it one word and takes one from it. The first words are the header, which so
// travels beside the data and is checked in the same wait.
//
// These are the messages of the one_shot plan. If a peer is late or anything is unusual, it stops
// and leaves a saved context from which the Interpreter continues.

#include "collectives/executor/fast_work.hpp"
#include "collectives/executor/ll_word.hpp"

namespace unjam::core {

template <class Block>
class LlProtocol {
 public:
  UNJAM_PORTABLE LlProtocol(Block& block, InterpreterSpace& shared, const FastWork& work)
      : block_(block), shared_(shared), work_(work), plan_(work.plan) {
    const u32 stride = low_half(plan_.slicing.stride);
    slice_at_ = work.index * stride;
    slice_bytes_ = min(stride, low_half(plan_.slicing.end) - slice_at_);
  }

  // Returns whether the work item is done. Does nothing if `cannot_start` is set in any thread. The
  // caller syncs the block before it releases the channel.
  UNJAM_PORTABLE bool run(Cursor& saved, bool cannot_start, u64 spin_budget_ns) {
    Spin<Block> spin(block_, spin_budget_ns);
    for_edges([&](Edge& edge, u32 member) {
      const EdgeCounts& counts = work_.counts[member];
      edge.sent = counts.ll_sent, edge.taken = counts.ll_taken;
      u64 progress = work_.progress_of(member);
      block_.await_stream();
      edge.first = word_at(edge, member, position());
      // The rare message that must fill its slot is left to the Interpreter.
      cannot_start |= member != self() && sends_to(member) && fills_whole_slot(edge.sent);
      cannot_start = cannot_start || !(has_room(edge, member, progress) || spin.until([&] {
                       return has_room(edge, member, work_.progress_of(member));
                     }));
    });
    if (block_.any(cannot_start)) return false;

    for_words([&](const Word& word, u32 member, u32 at) { send(word, member, at); });
    bool stops = false;
    for_words([&](const Word& word, u32 member, u32 at) {
      stops = stops || !receive(word, member, at, spin);
    });
    const bool has_all = !block_.any(stops);

    // With remote members, the Interpreter waits for their acknowledgements.
    const bool is_done = has_all && !work_.shape.has_remote_members();
    if (has_all) {
      if (plan_.awaited + (1U << self()) + 1 == 1U << members()) block_.all_peers_arrived();
      plan_.reduces ? reduce() : copy_out();
    }
    for_edges([&](Edge& edge, u32 member) {
      if (position() != threads() - 1 || member == self()) return;
      EdgeCounts& counts = work_.counts[member];
      counts.ll_sent = edge.sent + (sends_to(member) ? 1 : 0);
      counts.ll_taken = edge.taken += has_all && takes_from(member) ? 1 : 0;
      if (is_done) work_.report_end(member, edge.taken);
    });
    if (!is_done && block_.is_leader()) saved.step = has_all ? 3 : plan_.targets != 0 ? 2 : 1;
    return is_done;
  }

 private:
  // Eight bytes of a header or of a slice. Either slot may be null.
  struct Word {
    LlSlot out;
    LlSlot in;
    u64 payload;
  };

  // What a thread knows of its member.
  struct Edge {
    u32 sent;
    u32 taken;
    Word first;
  };

  static constexpr bool kHasOneMember = Block::kSize > 1;

  UNJAM_PORTABLE u32 members() const { return work_.shape.members; }
  UNJAM_PORTABLE u32 self() const { return work_.shape.self; }
  UNJAM_PORTABLE bool sends_to(u32 member) const { return (plan_.targets >> member & 1) != 0; }
  UNJAM_PORTABLE bool takes_from(u32 member) const { return (plan_.sources >> member & 1) != 0; }

  // The threads that a member has, and this one's position among them.
  UNJAM_PORTABLE u32 threads() const { return kHasOneMember ? Block::kSize >> plan_.bits : 1; }
  UNJAM_PORTABLE u32 position() const { return block_.thread_index() & (threads() - 1); }

  template <class Visit>
  UNJAM_PORTABLE void for_edges(Visit visit) {
    if constexpr (kHasOneMember) {
      const u32 member = (block_.thread_index() << plan_.bits) / Block::kSize;
      if (member < members()) visit(edges_[0], member);
    } else {
      for (u32 member = 0; member < members(); ++member) visit(edges_[member], member);
    }
  }

  // Visits this thread's words, with their members and positions.
  template <class Visit>
  UNJAM_PORTABLE void for_words(Visit visit) {
    for_edges([&](const Edge& edge, u32 member) {
      Word word = edge.first;
      UNJAM_NO_UNROLL
      for (u32 at = position();; word = word_at(edge, member, at)) {
        visit(word, member, at);
        at += threads();
        if (8 * at >= slice_bytes_ + 8 * kLlHeaderThreads) return;
      }
    });
  }

  UNJAM_PORTABLE static u32 offset_of(u32 at) { return 8 * (at - kLlHeaderThreads); }
  UNJAM_PORTABLE u32 bytes_at(u32 offset) const { return min(slice_bytes_ - offset, 8U); }
  UNJAM_PORTABLE std::byte* address_of(u64 buffer, u32 offset) const {
    return cuda::std::bit_cast<std::byte*>(buffer + (slice_at_ + offset));
  }
  UNJAM_PORTABLE u64* scratch_of(u32 member) const {
    return &shared_.link.received[member * work_.shape.ll_slot_bytes / 8];
  }

  UNJAM_PORTABLE Word word_at(const Edge& edge, u32 member, u32 at) const {
    const FastPeer& peer = plan_.peers[member];
    const u32 offset = offset_of(at);
    Word word{};
    if (offset < slice_bytes_) {
      const u32 slot_words = work_.shape.ll_slot_bytes / 4;
      const u32 own_at = work_.channel * (members() - 1) * kSlots * slot_words + offset / 4;
      if (sends_to(member))
        word.payload = load_word(address_of(peer.input, offset), bytes_at(offset));
      if (member == self()) return word;
      if (sends_to(member))
        word.out = {peer.slots.out + (own_at + edge.sent % kSlots * slot_words), edge.sent};
      if (takes_from(member))
        word.in = {peer.slots.in + (own_at + edge.taken % kSlots * slot_words), edge.taken};
    } else if (at < kHeaderValues) {
      word = {work_.header_in(work_.control_to(member)),
              work_.header_in(work_.control_from(member)), work_.header_value(at)};
      word.out.words += 2 * at;
      word.in.words = member != self() ? word.in.words + 2 * at : nullptr;
    }
    return word;
  }

  UNJAM_PORTABLE bool has_room(const Edge& edge, u32 member, u64 progress) const {
    return member == self() || (has_header_room(progress, low_half(work_.channel_seq)) &&
                                (!sends_to(member) || has_ll_room(progress, edge.sent)));
  }

  UNJAM_PORTABLE void send(const Word& word, u32 member, u32 at) const {
    if (word.out.words != nullptr)
      word.out.store(0, word.payload, kFencedRelease);  // Pairs with receive.
    // A copy to itself belongs to the step that sends.
    const u32 offset = offset_of(at);
    if (member == self() && !plan_.reduces && sends_to(member) && offset < slice_bytes_)
      store_word(address_of(plan_.peers[member].output, offset), bytes_at(offset), word.payload);
  }

  // Returns false if the word is late, or is of a header that differs. A header that is not needed
  // is checked only if it has come.
  UNJAM_PORTABLE bool receive(const Word& word, u32 member, u32 at, Spin<Block>& spin) const {
    u64 payload = word.payload;
    if (word.in.words != nullptr) {
      const bool is_needed = (plan_.awaited >> member & 1) != 0;
      WordPair pair{};
      const bool has_ended = spin.until([&] {
        pair = word.in.load(0, kFencedAcquire);  // Pairs with send and Link::write_header.
        return word.in.is_complete(pair) || !is_needed;
      });
      if (!has_ended || !word.in.is_complete(pair)) return has_ended;
      payload = LlSlot::payload_of(pair);
    }
    if (offset_of(at) < slice_bytes_)
      return scratch_of(member)[at - kLlHeaderThreads] = payload, true;
    if (at == kScaleValue) shared_.scale[member] = payload;
    return ((payload ^ word.payload) & FastWork::compared_bits(at)) == 0;
  }

  UNJAM_PORTABLE void reduce() const {
    const Operation& operation = work_.operation;
    UNJAM_NO_UNROLL
    for (u32 offset = 8 * block_.thread_index(); offset < slice_bytes_;
         offset += 8 * Block::kSize) {
      const u64 result =
          reduce_words({operation.type, operation.op, work_.shape.members, shared_.scale.data()},
                       {scratch_of(0) + offset / 8, work_.shape.ll_slot_bytes / 8});
      store_word(address_of(plan_.peers[0].output, offset), bytes_at(offset), result);
    }
  }

  UNJAM_PORTABLE void copy_out() {
    for_edges([&](const Edge& /*edge*/, u32 member) {
      if (member == self() || !takes_from(member)) return;
      UNJAM_NO_UNROLL
      for (u32 offset = 8 * position(); offset < slice_bytes_; offset += 8 * threads()) {
        store_word(address_of(plan_.peers[member].output, offset), bytes_at(offset),
                   scratch_of(member)[offset / 8]);
      }
    });
  }

  Block& block_;
  InterpreterSpace& shared_;
  const FastWork& work_;
  const FastPlan& plan_;
  u32 slice_at_;
  u32 slice_bytes_;
  std::array<Edge, kHasOneMember ? 1 : kMaxFastMembers> edges_{};
};

}  // namespace unjam::core

#pragma once

// The LL protocol: a short call in one hop. Each thread sends one word to one peer, and takes one
// from it. The headers travel beside the data, and are checked in the same wait.
//
// These are the messages of the one_shot plan. If a peer is late or anything is unusual, it stops
// and leaves a saved context from which the Interpreter continues.

#include "collectives/executor/handshake.hpp"
#include "collectives/executor/ll_word.hpp"

namespace unjam::core {

template <class Block>
class LlProtocol {
 public:
  // For shared.work, whose link has been located.
  UNJAM_PORTABLE LlProtocol(Block& block, InterpreterSpace& shared, FastSpace& space,
                            const FastPlan& plan)
      : block_(block),
        shared_(shared),
        work_(shared.work),
        plan_(plan),
        link_(block, shared.link, shared.work.end),
        handshake_(block, shared, space, plan, link_),
        self_(shared.work.end.shape.self) {
    const u32 stride = low_half(plan.slicing.stride);
    slice_at_ = work_.index * stride;
    slice_bytes_ = min(stride, low_half(plan.slicing.end) - slice_at_);
  }

  // Returns whether the work item is done. Does nothing if `cannot_start` is set in any thread. The
  // caller syncs the block before it releases the channel.
  UNJAM_PORTABLE bool run(Cursor& saved, bool cannot_start, u64 spin_budget_ns) {
    Spin<Block> spin(block_, spin_budget_ns);
    cannot_start |= !await_room(spin);
    block_.await_stream();
    const Word first = word_at(first_index());
    const u64 first_input = read_input(first);  // Its latency overlaps the vote.
    if (block_.any(cannot_start)) return false;

    handshake_.template send<false>();
    for_words(first, [&](const Word& word, bool is_first) {
      send(word, is_first ? first_input : read_input(word));
    });
    Watch watch;
    for_words(first, [&](const Word& word, bool /*is_first*/) {
      if (!watch) watch = receive(word, spin);
    });
    const u32 header_bits = handshake_.template receive<false>(plan_.awaited, spin, watch);
    const bool has_all = !block_.any(watch || header_bits != 0);

    // With remote members, the Interpreter waits for their acknowledgements.
    const bool is_done = has_all && !link_.shape().has_remote_members();
    if (has_all) {
      if (plan_.awaited + bit(self_) == low_bits(members())) block_.all_peers_arrived();
      write_output(first);
    }
    count(has_all, is_done);
    if (!is_done && block_.is_leader()) saved.step = has_all ? 3 : plan_.targets != 0 ? 2 : 1;
    return is_done;
  }

 private:
  // Eight bytes of the work item's slice, and the member that they are exchanged with.
  struct Word {
    u32 member;
    u32 offset;
    u32 bytes;  // 0 past the end of the slice, or of the members.
  };

  UNJAM_PORTABLE u32 members() const { return link_.shape().members; }
  UNJAM_PORTABLE u32 channel_seq() const { return low_half(work_.channel_seq); }
  UNJAM_PORTABLE bool sends_to(u32 peer) const {
    return peer != self_ && (plan_.targets >> peer & 1) != 0;
  }
  UNJAM_PORTABLE bool takes_from(u32 peer) const {
    return peer != self_ && (plan_.sources >> peer & 1) != 0;
  }

  // The first threads look after the link, so they get the last words, which are often unused.
  UNJAM_PORTABLE u32 first_index() const { return Block::kSize - 1 - block_.thread_index(); }

  UNJAM_PORTABLE Word word_at(u32 index) const {
    const u32 member = index >> plan_.bits;
    const u32 offset = 8 * (index - (member << plan_.bits));
    const bool is_used = member < members() && offset < slice_bytes_;
    return {member, offset, is_used ? min(slice_bytes_ - offset, 8U) : 0};
  }

  template <class Visit>
  UNJAM_PORTABLE void for_words(Word word, Visit visit) const {
    UNJAM_NO_UNROLL
    for (u32 index = first_index();; word = word_at(index)) {
      if (word.bytes != 0) visit(word, index < Block::kSize);
      index += Block::kSize;
      if (index >= members() << plan_.bits) return;
    }
  }

  UNJAM_PORTABLE u64& scratch_of(u32 member, u32 offset) const {
    return shared_.link.received[(member << plan_.bits) + offset / 8];
  }
  UNJAM_PORTABLE std::byte* address_of(u64 buffer, const Word& word) const {
    return cuda::std::bit_cast<std::byte*>(buffer + (slice_at_ + word.offset));
  }

  // Loads the channel's counts, and returns whether this thread's peers have room.
  UNJAM_PORTABLE bool await_room(Spin<Block>& spin) {
    link_.load_counts();
    bool has_room = true;
    for (u32 p = block_.thread_index(); p < members() && has_room; p = next_index<Block>(p)) {
      has_room = !spin.until([&] {
        const Watch header = link_.poll_header_room(p, channel_seq());
        return !header && sends_to(p) ? link_.poll_ll_room(p) : header;
      });
      // The rare message that must fill its slot is left to the Interpreter.
      has_room &= !sends_to(p) || !fills_whole_slot(link_.slot_to(p).message);
    }
    return has_room;
  }

  UNJAM_PORTABLE u64 read_input(const Word& word) const {
    if (word.bytes == 0 || (plan_.targets >> word.member & 1) == 0) return 0;
    return load_word(address_of(plan_.peers[word.member].input, word), word.bytes);
  }

  UNJAM_PORTABLE void send(const Word& word, u64 input) const {
    if ((plan_.targets >> word.member & 1) == 0) return;
    if (word.member != self_) return link_.slot_to(word.member).store(word.offset, input);
    scratch_of(self_, word.offset) = input;
    // A copy to itself belongs to the step that sends.
    if (!plan_.reduces) store_word(address_of(plan_.peers[self_].output, word), word.bytes, input);
  }

  UNJAM_PORTABLE Watch receive(const Word& word, Spin<Block>& spin) const {
    if (!takes_from(word.member)) return {};
    const LlSlot slot = link_.slot_from(word.member);
    WordPair pair{};
    const Watch watch = spin.until([&] {
      pair = slot.load(word.offset);
      return slot.is_complete(pair) ? Watch{} : Watch{slot.words, 0};
    });
    scratch_of(word.member, word.offset) = LlSlot::payload_of(pair);
    return watch;
  }

  UNJAM_PORTABLE void write_output(const Word& first) const {
    const Operation& operation = work_.operation;
    for_words(first, [&](const Word& word, bool /*is_first*/) {
      if (plan_.reduces ? word.member != 0 : !takes_from(word.member)) return;
      const u64& own = scratch_of(word.member, word.offset);
      const u64 result = plan_.reduces ? reduce_words({operation.type, operation.op,
                                                       link_.shape().members, shared_.scale.data()},
                                                      {&own, 1U << plan_.bits})
                                       : own;
      store_word(address_of(plan_.peers[word.member].output, word), word.bytes, result);
    });
  }

  // Adds the messages to the link's counts, and saves those.
  UNJAM_PORTABLE void count(bool has_taken, bool is_done) {
    for (u32 p = block_.thread_index(); p < members(); p = next_index<Block>(p))
      link_.count_ll(p, sends_to(p) ? 1 : 0, has_taken && takes_from(p) ? 1 : 0);
    if (is_done) link_.report_progress(channel_seq() + 1);
    link_.save();
  }

  Block& block_;
  InterpreterSpace& shared_;
  const WorkItem& work_;
  const FastPlan& plan_;
  Link<Block> link_;
  Handshake<Block> handshake_;
  u32 self_;
  u32 slice_at_;
  u32 slice_bytes_;
};

}  // namespace unjam::core

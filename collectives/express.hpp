#pragma once

// Runs one ticket of an ExpressPlan with as few instructions as it can: each thread takes one word
// of one move from its sources to its targets, and a step costs a single barrier.
//
// It uses the same messages and the same steps as the Interpreter, so members may mix the two. At
// the first sign of trouble it stops and leaves a context for the Interpreter to go on from.

#include "collectives/express_word.hpp"
#include "collectives/interpreter.hpp"

namespace unjam::core {

struct ExpressSpace {
  // By how many messages the edge has carried in this ticket, and by peer.
  std::array<std::array<NarrowSlot, kExpressMembers>, kSlots> slots_in;
  std::array<std::array<NarrowSlot, kExpressMembers>, kSlots> slots_out;
  bool rehearses;  // Set by the caller if the team will have to wait for its stream.
};

template <class Team>
class Express {
 public:
  UNJAM_PORTABLE Express(Team& team, InterpreterSpace& shared, ExpressSpace& space,
                         const Assignment& work, const ExpressPlan& plan)
      : team_(team),
        space_(space),
        scale_(shared.scale.data()),
        work_(work),
        plan_(plan),
        shape_(work.end.shape),
        link_(team, shared.link, work.end) {}

  // Returns whether the ticket is done, and does nothing if any thread is `hindered`. The caller
  // syncs the team before it lets go of the strand.
  UNJAM_PORTABLE bool run(Cursor& saved, bool hindered, u64 patience_ns) {
    hindered |= !open();
    if (team_.any(hindered)) return false;

    // A kernel starts with nothing in its instruction cache. Where there is time, a step without
    // effects fills that.
    const int steps = plan_.step_count;
    int done = Team::kStartsEarly && space_.rehearses ? -1 : 0;
    UNJAM_NO_UNROLL
    for (; done < steps; ++done) {
      const bool is_real = done >= 0;
      const ExpressStep step = plan_.steps[is_real ? done : least(steps - 1, 1)];
      Item own = kOwnWords == 1 ? item_of(step, 0) : Item{};
      if (done == 0) team_.await_stream();
      if (is_real) own.read_input();
      if (done == 0) greet();
      if (!await(step, own, is_real, patience_ns)) break;
      if (!is_real) own.disarm();
      for_items(step, own, [&](Item& item) {
        if (kOwnWords != 1) item.read_input(), land(step, item);
        return move(step, item);
      });
    }
    // The first threads have few words to move, so they do this meanwhile.
    count(done);
    if (done != steps && team_.leads()) saved.step = 1 + done;
    return done == steps;
  }

 private:
  static constexpr u32 kOwnWords = kExpressWords / Team::kSize;

  // One word of a move.
  struct Item {
    const std::byte* input;  // Or null, like the next.
    std::byte* output;
    u32 offset;  // In the slice.
    u32 bytes;   // 0 past the end of the slice.
    u32 from;
    u32 to;
    bool reduces;
    u64 own_word;
    MemberWords words;

    // Before the step's wait, which hides the time. No plan reads an input that it has overwritten.
    UNJAM_PORTABLE void read_input() {
      if (input != nullptr) own_word = load_word(input, bytes);
    }
    UNJAM_PORTABLE void disarm() { output = nullptr, to = 0; }
  };

  UNJAM_PORTABLE u32 turn() const { return low_half(work_.turn); }

  UNJAM_PORTABLE Header own_header() const {
    return {signature_of(work_.operation, work_.place.ordinal),
            work_.operation.scale,
            work_.place.history,
            0,
            0,
            0,
            0};
  }

  // Returns whether this thread's peers have room for a header.
  UNJAM_PORTABLE bool open() {
    link_.open();
    bool has_room = true;
    for (u32 p = team_.rank(); p < shape_.members; p = next_of_few<Team>(p)) {
      has_room &= !link_.poll_header_room(p, turn());
      for (u32 ahead = 0; ahead < kSlots && p != shape_.self; ++ahead) {
        space_.slots_in[ahead][p] = link_.slot_from(p, ahead);
        space_.slots_out[ahead][p] = link_.slot_to(p, ahead);
      }
    }
    return has_room;
  }

  UNJAM_PORTABLE void greet() {
    for (u32 p = team_.rank(); p < shape_.members; p = next_of_few<Team>(p)) {
      link_.write_header(p, turn(), cuda::std::bit_cast<HeaderWords>(own_header()));
    }
  }

  // Counts the first `steps`. The team has voted on all that they take.
  UNJAM_PORTABLE void count(u32 steps) {
    for (u32 p = team_.rank(); p < shape_.members; p = next_of_few<Team>(p)) {
      u32 sent = 0;
      u32 taken = 0;
      UNJAM_UNROLL
      for (u32 s = 0; s < kExpressSteps; ++s) {
        if (s < steps) sent += plan_.steps[s].to >> p & 1, taken += plan_.steps[s].from >> p & 1;
      }
      link_.count_narrow(p, sent, taken);
    }
    link_.report(turn() + (steps == plan_.step_count ? 1 : 0));
    link_.save();
  }

  // The first threads look after the peers, so they get the last words, which are often unused.
  UNJAM_PORTABLE Item item_of(const ExpressStep& step, u32 index) const {
    const u32 place = 8 * (index * Team::kSize + Team::kSize - 1 - team_.rank());
    const u32 number = place >> first_of(shape_.narrow_bytes);
    Item item{};
    if (number >= step.moves) return item;
    const ExpressMove& move = plan_.moves[step.first_move + number];
    const u32 start = work_.index * move.slice_bytes;
    const u32 slice_bytes = least<u32>(move.slice_bytes, move.bytes - start);
    item.offset = place & (shape_.narrow_bytes - 1);
    item.to = move.to;
    if (item.offset >= slice_bytes) return item;
    item.bytes = least(slice_bytes - item.offset, 8U);
    item.from = move.from;
    item.reduces = move.action != Action::kCopy;
    const u32 at = start + item.offset;
    if (move.input_at != ExpressMove::kNone)
      item.input = work_.operation.input + move.input_at + at;
    if (move.output_at != ExpressMove::kNone)
      item.output = work_.operation.output + move.output_at + at;
    return item;
  }

  // A block's thread has just `own`. A visit returns false if the rest of the move can be skipped.
  template <class Visit>
  UNJAM_PORTABLE void for_items(const ExpressStep& step, Item& own, Visit visit) const {
    if constexpr (kOwnWords == 1) {
      visit(own);
    } else {
      const u32 words = shape_.narrow_bytes / 8;
      for (u32 i = 0; i < step.moves * words; ++i) {
        Item item = item_of(step, i);
        if (!visit(item)) i |= words - 1;
      }
    }
  }

  // Returns false if the step cannot go ahead in time, or a header differs.
  UNJAM_PORTABLE bool await(const ExpressStep& step, Item& own, bool is_real, u64 patience_ns) {
    const bool meets = step.takes && !met_;
    u64 since_ns = 0;
    UNJAM_NO_UNROLL
    for (u32 polls = 0;; ++polls) {
      bool lacks = false;
      bool differs = false;
      for_items(step, own, [&](Item& item) {
        lacks = lacks || !land(step, item);
        return item.from != 0 && !lacks;
      });
      for (u32 p = team_.rank(); p < shape_.members; p = next_of_few<Team>(p)) {
        if ((step.to >> p & 1) != 0) {
          lacks |= static_cast<bool>(link_.poll_narrow_room(p, step.to_before >> p & 1));
        }
        if (meets) lacks |= !check_header(p, differs);
      }
      if (!team_.any((lacks || differs) && is_real)) break;
      if (polls % 4 != 3) continue;
      if (team_.leads()) {
        const u64 now_ns = team_.now_ns();
        if (polls == 3) since_ns = now_ns;
        differs |= now_ns - since_ns >= patience_ns;
        team_.pause(now_ns - since_ns);
      }
      if (team_.any(differs)) return false;
    }
    if (!meets || !is_real) return true;
    if ((plan_.sources | 1U << shape_.self) + 1 == 1U << shape_.members) team_.all_peers_arrived();
    return met_ = true;
  }

  // Returns false if the header is needed and has not come.
  UNJAM_PORTABLE bool check_header(u32 peer, bool& differs) {
    Header header = own_header();
    if (peer != shape_.self) {
      HeaderWords words{};
      if (read_header(link_.control_from(peer), turn(), words))
        return (plan_.sources >> peer & 1) == 0;
      header = cuda::std::bit_cast<Header>(words);
    }
    differs |=
        !(header.signature == own_header().signature) || header.history != work_.place.history;
    scale_[peer] = header.scale;
    return true;
  }

  // Returns whether the item's words have all come. All loads are under way before the first is
  // used.
  UNJAM_PORTABLE bool land(const ExpressStep& step, Item& item) const {
    if (item.from == 0) return true;
    const auto slot_of = [&](u32 peer) {
      return space_.slots_in[step.from_before >> peer & 1][peer];
    };
    std::array<WordPair, kExpressMembers> pairs{};
    UNJAM_UNROLL
    for (u32 p = 0; p < kExpressMembers; ++p) {
      if ((item.from >> p & 1) != 0) pairs[p] = slot_of(p).load(item.offset);
    }
    bool complete = true;
    UNJAM_UNROLL
    for (u32 p = 0; p < kExpressMembers; ++p) {
      if ((item.from >> p & 1) != 0) complete &= slot_of(p).holds(pairs[p]);
      item.words[p] = NarrowSlot::payload_of(pairs[p]);
    }
    return complete;
  }

  // Returns whether the rest of the move may have something to write.
  UNJAM_PORTABLE bool move(const ExpressStep& step, Item& item) const {
    u64 word = item.own_word;
    if (item.reduces) {
      UNJAM_UNROLL
      for (u32 p = 0; p < kExpressMembers; ++p)
        item.words[p] = p == shape_.self ? word : item.words[p];
      const Operation& operation = work_.operation;
      word = reduce_words({operation.type, operation.op, shape_.members, false, scale_},
                          item.from | (item.input != nullptr ? 1U << shape_.self : 0), item.words);
    } else if (item.from != 0) {
      word = word_of(first_of(item.from), item.words);
    }
    bool goes_on = item.bytes != 0;
    UNJAM_NO_UNROLL
    for (u32 rest = item.to; rest != 0; rest = without_first(rest)) {
      const u32 peer = first_of(rest);
      const NarrowSlot slot = space_.slots_out[step.to_before >> peer & 1][peer];
      if (item.bytes == 0 && !refreshes(slot.message)) continue;
      slot.store(item.offset, word);
      goes_on = true;
    }
    if (item.output != nullptr) store_word(item.output, item.bytes, word);
    return goes_on;
  }

  Team& team_;
  ExpressSpace& space_;
  u64* scale_;
  const Assignment& work_;
  const ExpressPlan& plan_;
  const LaneShape& shape_;
  Link<Team> link_;
  bool met_ = false;
};

}  // namespace unjam::core

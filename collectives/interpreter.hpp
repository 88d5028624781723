#pragma once

// Runs one ticket of any plan on one strand. It never waits: advance() does one step or says what
// it lacks, and between any two calls the ticket can be saved and resumed by another team.

#include <array>

#include "collectives/helm.hpp"
#include "collectives/loans.hpp"
#include "collectives/plan.hpp"
#include "collectives/scale.hpp"
#include "collectives/signature.hpp"
#include "collectives/step.hpp"
#include "transport/link.hpp"

namespace unjam::core {

// With the strand's EdgeCounts, the whole of a saved context.
struct Cursor {
  u64 step;   // 0 before the headers have gone out, then 1 + the steps done.
  bool wide;  // Stays set for the strand's later tickets.
  u8 course;  // Of its latest steered ticket, which the next is loaded for until it knows better.
};

// One ticket.
struct Assignment {
  Operation operation;
  Place place;
  Endpoint end;
  u64 turn;
  u32 index;  // Among the call's tickets.
  StagingOffer* offer;
  Loans loans;
};

enum class Progress : u8 {
  kMoved,
  kBlocked,
  kDone,
  kMismatch,
  kSteered,  // The ticket has not started, and must be opened again for Bearing::course.
};

// What a steered ticket needs to find its course.
struct Bearing {
  Tiller* tiller;
  Helm* helm;
  u8 leader;
  u8 course;  // That its moves are for.
  bool is_first;
};

struct InterpreterSpace {
  LinkSpace link;
  Assignment work;
  ListedTicket listed;  // This and the next are for Algorithm::kListed.
  Move* listed_moves;
  Bearing bearing;
  Step step;
  u32 stride;
  u32 wide_chunk_bytes;
  std::array<Move, kMaxMoves> moves;
  std::array<Transfer, kMaxMoves> transfers;
  std::array<PeerSplit, kMaxRanks> splits;
  std::array<u64, kMaxRanks> scale;
  std::array<u32, kMaxRanks> offer;
  std::array<u8, kMaxRanks> is_source;
};

template <class Team>
class Interpreter {
 public:
  UNJAM_PORTABLE Interpreter(Team& team, InterpreterSpace& space)
      : team_(team), space_(space), link_(team, space.link, space.work.end) {}

  // Takes up space.work, which the team has synced on, from where `saved` left it.
  UNJAM_PORTABLE void open(const Cursor& saved) {
    const Assignment& work = space_.work;
    cursor_.step = saved.step, cursor_.wide = saved.wide;
    met_ = selected_ = false;
    link_.open();
    if (work.operation.splits != nullptr) {
      UNJAM_NO_UNROLL
      for (u32 p = 0; p < members(); ++p) {
        fetch_from_host(team_, space_.splits[p], work.operation.splits[p], p);
      }
      team_.sync();
    }
    const Plan plan = plan_of(work);
    const ListedTicket& listed = space_.listed;
    const u32 moves = is_listed() ? listed.move_count : move_count(plan);
    if (team_.leads()) {
      space_.stride = is_listed() ? listed.stride : stride_of(plan);
      space_.step = step_of(moves);
      space_.wide_chunk_bytes = shape().wide_bytes;
    }
    for (u32 i = team_.rank(); i < moves; i = next_of_few<Team>(i)) {
      space_.moves[i] = is_listed() ? cut_to_size(fetch_alone(space_.listed_moves[i]), listed,
                                                  plan.bytes, plan.tickets, plan.ticket)
                                    : move_of(plan, i);
    }
    team_.sync();
    for (u32 p = team_.rank(); p < members(); p = next_of_few<Team>(p)) {
      // All members have a tagged call by now, so hearing from each of them costs a sender little.
      u64 sources = shape().tagged ? all_of(members()) : only(shape().self);
      UNJAM_NO_UNROLL
      for (u32 i = 0; i < space_.step.count; ++i) sources |= space_.moves[i].from;
      space_.is_source[p] = contains(sources, p) ? 1 : 0;
    }
  }

  // The caller syncs the team before it lets go of the strand.
  UNJAM_PORTABLE void save(Cursor& saved) const {
    link_.save();
    if (team_.leads()) saved.step = cursor_.step, saved.wide = cursor_.wide;
  }

  // For a ticket that has failed.
  UNJAM_PORTABLE void recall_loans() const {
    if (lends() && has_started()) link_.recall();
  }

  UNJAM_PORTABLE bool has_started() const { return cursor_.step != 0; }

  // These two are for after kMoved. The second does advance()'s next barrier early.
  UNJAM_PORTABLE bool has_moved_widely() const { return cursor_.step > 1 && uses_wide(); }
  UNJAM_PORTABLE void look_ahead() { select(); }

  // After kBlocked, at least one thread's watch is set.
  UNJAM_PORTABLE Progress advance(Watch& watch) {
    watch = {};
    if (!has_started()) return greet(watch);
    // Where chunks depend on the peers, a negotiation comes first. Otherwise sending starts at
    // once.
    const Operation& operation = space_.work.operation;
    const bool negotiates = !met_ && operation.large && (!cursor_.wide || operation.lends_all);
    if (negotiates) {
      if (const Progress progress = meet(watch, true); progress != Progress::kMoved)
        return progress;
    }
    if (!selected_) select();
    if (!met_ && (takes_ || !unfinished_)) {
      if (const Progress progress = meet(watch, false); progress != Progress::kMoved)
        return progress;
    }
    if (!unfinished_) {
      if (lends()) {
        watch = link_.poll_borrowers();
        if (team_.any(static_cast<bool>(watch))) return Progress::kBlocked;
      }
      link_.report(turn() + 1);
      cursor_.step = 0;
      return Progress::kDone;
    }
    const bool wide = uses_wide();
    watch = link_.poll(wide);
    if (team_.any(static_cast<bool>(watch))) return Progress::kBlocked;
    team_.move(space_.step);
    watch = {};  // It is empty already; saying so frees its registers for the move.
    team_.sync();
    if (space_.step.borrows) {
      watch = link_.poll_recalls();
      if (team_.any(static_cast<bool>(watch))) return Progress::kBlocked;
    }
    link_.commit(wide, writes_notes(), turn());
    ++cursor_.step;
    selected_ = false;
    return Progress::kMoved;
  }

  // Whether any header that has come by now differs. Members whose plans differ may each be waiting
  // for someone else, so a ticket asks this before it is set aside.
  UNJAM_PORTABLE bool finds_mismatch() {
    bool differs = false;
    for (u32 p = team_.rank(); p < members(); p = next_of_few<Team>(p)) {
      Header header{};
      differs |= !read(p, header) && !agrees(p, header);
    }
    return team_.any(differs);
  }

  // For one thread, after a mismatch was found.
  UNJAM_PORTABLE Mismatch explain_mismatch() const {
    const Assignment& work = space_.work;
    for (u32 p = 0; p < members(); ++p) {
      Header header{};
      if (read(p, header) || agrees(p, header)) continue;
      if (header.history == work.place.history) return {expected(p), header.signature, p, true};
      return find_earlier_mismatch(work.end.shape, work.end.inbox, p);
    }
    return {};
  }

 private:
  UNJAM_PORTABLE const LaneShape& shape() const { return space_.work.end.shape; }
  UNJAM_PORTABLE u32 members() const { return shape().members; }
  UNJAM_PORTABLE u32 turn() const { return low_half(space_.work.turn); }

  UNJAM_PORTABLE bool is_listed() const {
    return space_.work.operation.algorithm == Algorithm::kListed;
  }

  UNJAM_PORTABLE Plan plan_of(const Assignment& work) const {
    const Operation& operation = work.operation;
    return {operation.collective,   operation.algorithm,
            work.end.shape.members, work.end.shape.self,
            operation.root,         work.index,
            operation.tickets,      operation.count * size_of(operation.type),
            space_.splits.data()};
  }

  UNJAM_PORTABLE Step step_of(u32 moves) const {
    const Operation& operation = space_.work.operation;
    const u16 group_size = is_listed() ? space_.listed.members : shape().members;
    const bool relayed = is_listed() ? space_.listed.relayed : relays(operation.algorithm);
    return {space_.transfers.data(),
            space_.link.source.data(),
            space_.link.target.data(),
            moves,
            shape().self,
            {operation.type, operation.op, group_size, relayed, space_.scale.data()},
            false};
  }

  UNJAM_PORTABLE bool uses_wide() const { return cursor_.wide && space_.work.operation.large; }
  UNJAM_PORTABLE bool lends() const { return uses_wide() && space_.work.loans; }
  UNJAM_PORTABLE bool writes_notes() const {
    return uses_wide() && (space_.work.loans || space_.work.operation.shares);
  }

  // The signature that this member's header to `peer` carries, or that it expects from `peer`.
  UNJAM_PORTABLE Signature signature(u64 PeerSplit::*bytes, u32 peer) const {
    const Assignment& work = space_.work;
    Signature result = signature_of(work.operation, work.place.ordinal);
    if (work.operation.splits != nullptr) result.count = space_.splits[peer].*bytes;
    return result;
  }
  UNJAM_PORTABLE Signature expected(u32 peer) const {
    return signature(&PeerSplit::output_bytes, peer);
  }
  UNJAM_PORTABLE bool agrees(u32 peer, const Header& header) const {
    return header.signature == expected(peer) && header.history == space_.work.place.history;
  }

  UNJAM_PORTABLE Watch read(u32 peer, Header& header) const {
    HeaderWords words{};
    const Watch watch = read_header(link_.control_from(peer), turn(), words);
    header = cuda::std::bit_cast<Header>(words);
    return watch;
  }

  // For one thread.
  UNJAM_PORTABLE Progress find_course(Watch& watch) {
    Bearing& bearing = space_.bearing;
    u32 course = 0;
    if (bearing.leader == shape().self) {
      watch = latch_course(*bearing.tiller, *bearing.helm, space_.work.place.ordinal,
                           bearing.is_first, course);
    } else {
      Header header{};
      watch = read(bearing.leader, header);
      course = header.signature.course;
    }
    if (watch) return Progress::kBlocked;
    if (course == bearing.course) return Progress::kMoved;
    if (course != 0 && listing_of(*bearing.helm, course) == nullptr) return Progress::kMismatch;
    bearing.course = static_cast<u8>(course);
    return Progress::kSteered;
  }

  UNJAM_PORTABLE Progress greet(Watch& watch) {
    const Assignment& work = space_.work;
    if (work.operation.steered) {
      const auto found = static_cast<Progress>(
          team_.max(team_.leads() ? static_cast<u64>(find_course(watch)) : 0));
      if (found != Progress::kMoved) return found;
    }
    for (u32 p = team_.rank(); p < members() && !watch; p = next_of_few<Team>(p)) {
      watch = link_.poll_header_room(p, turn());
    }
    if (team_.any(static_cast<bool>(watch))) return Progress::kBlocked;
    if (work.operation.large && !cursor_.wide) {
      // One thread reads it, since it may change and all members must get the same. Pairs with the
      // host's release in Groups::offer_staging.
      if (team_.leads()) space_.offer[0] = low_half(system_atomic(work.offer->near).load(kAcquire));
      team_.sync();
    }
    const u32 offer = work.operation.large && !cursor_.wide ? space_.offer[0] : 0;
    for (u32 p = team_.rank(); p < members(); p = next_of_few<Team>(p)) {
      Header header{signature(&PeerSplit::input_bytes, p),
                    scale_of(work.operation),
                    work.place.history,
                    offer,
                    work.loans && link_.is_near(p),
                    work.operation.lends_all,
                    work.operation.shares};
      if (work.operation.steered) header.signature.course = space_.bearing.course;
      link_.write_header(p, turn(), cuda::std::bit_cast<HeaderWords>(header));
    }
    team_.sync();
    cursor_.step = 1;
    return Progress::kMoved;
  }

  // Compares every header that is there, and waits for those of the members whose data it takes.
  // To go wide it needs all, and an offer in each: every member then draws the same conclusion. A
  // lane that holds just some of its group has its offers from the start.
  UNJAM_PORTABLE Progress meet(Watch& watch, bool negotiates) {
    bool differs = false;
    bool absent = false;
    bool lacks_offer = false;
    bool borrows = false;
    bool stages = false;
    for (u32 p = team_.rank(); p < members(); p = next_of_few<Team>(p)) {
      Header header{};
      if (const Watch missing = read(p, header)) {
        absent = true;
        if (negotiates || space_.is_source[p] != 0) watch = missing;
        continue;
      }
      differs |= !agrees(p, header);
      lacks_offer |= header.offer == 0;
      space_.scale[p] = header.scale;
      space_.offer[p] = header.offer;
      space_.link.has_notes[p] = (header.lends | header.shares) != 0 && p != shape().self;
      borrows |= header.lends != 0 && p != shape().self;
      stages |= header.lends_all == 0;
    }
    if (team_.any(differs || absent)) {
      if (team_.any(differs)) return Progress::kMismatch;
      if (team_.any(static_cast<bool>(watch))) return Progress::kBlocked;
    } else if (!is_listed()) {  // Its lane may hold just some of the group.
      team_.all_peers_arrived();
    }
    met_ = true;
    if (negotiates && !cursor_.wide && !team_.any(lacks_offer)) {
      cursor_.wide = true;
      acquire_peer_memory();
      for (u32 p = team_.rank(); p < members(); p = next_of_few<Team>(p)) {
        const Peer& peer = space_.work.end.peers[p];
        space_.link.counts[p].staging =
            peer.is_far ? slots_to_far_members() : peer.heap + (space_.offer[p] - 1) * kHeapGrain;
      }
    }
    if (!uses_wide()) return Progress::kMoved;
    if (team_.any(borrows)) {
      acquire_peer_memory();
      if (team_.leads()) space_.step.borrows = true;
    }
    if (space_.work.operation.lends_all && !team_.any(stages)) {
      if (team_.leads()) space_.wide_chunk_bytes = kSlotsInALentChunk * shape().wide_bytes;
      team_.sync();
    }
    return Progress::kMoved;
  }

  UNJAM_PORTABLE std::byte* slots_to_far_members() const {
    // Ordered by the acquire in greet, which has found an offer.
    const u64 far = system_atomic(space_.work.offer->far).load(kRelaxed);
    return cuda::std::bit_cast<std::byte*>(far + shape().staging_bytes());
  }

  // Works out the chunks of the cursor's step.
  UNJAM_PORTABLE void select() {
    const Operation& operation = space_.work.operation;
    const u32 chunk_bytes = uses_wide() ? space_.wide_chunk_bytes : shape().narrow_bytes;
    bool unfinished = false;
    bool takes = false;
    // The last threads do this, while the first may still be publishing the step before.
    for (u32 i = Team::kSize - 1 - team_.rank(); i < space_.step.count; i = next_of_few<Team>(i)) {
      const Move& move = space_.moves[i];
      const Chunk chunk = chunk_in_step(move, cursor_.step - 1, space_.stride, chunk_bytes);
      Transfer& transfer = space_.transfers[i];
      unfinished |= !chunk.done;
      transfer.bytes = chunk.bytes;
      if (chunk.bytes == 0) continue;
      takes |= move.from != 0 || move.action != Action::kCopy;
      transfer = {nullptr, nullptr, move.from, move.partial, move.to, chunk.bytes, move.action};
      if (move.input_at != kNowhere)
        transfer.input = operation.input + move.input_at + chunk.offset;
      if (move.output_at != kNowhere) {
        transfer.output = operation.output + move.output_at + chunk.offset;
      }
      if (move.action == Action::kCopy && transfer.output == transfer.input) {
        transfer.output = nullptr;  // In place, and already there.
      }
      for (u64 rest = move.from; rest != 0; rest = without_first(rest)) {
        space_.link.take_bytes[first_of(rest)] = chunk.bytes;
      }
      for (u64 rest = move.to; rest != 0; rest = without_first(rest)) {
        space_.link.send_bytes[first_of(rest)] = chunk.bytes;
      }
      if (writes_notes()) write_notes(move, chunk, transfer);
      // Only the first moves: warps start on them while the rest could still be fetched.
      if (i <= 2 && transfer.input != nullptr && (transfer.to != 0 || transfer.output != nullptr)) {
        team_.prefetch(transfer.input, chunk.bytes);
      }
    }
    unfinished_ = team_.any(unfinished);
    takes_ = !met_ && team_.any(takes);
    selected_ = true;
  }

  UNJAM_PORTABLE void write_notes(const Move& move, const Chunk& chunk, Transfer& transfer) {
    const u64 loan = loan_of(move, space_.work.loans);
    for (u64 rest = move.to; rest != 0; rest = without_first(rest)) {
      const u32 peer = first_of(rest);
      space_.link.note[peer] = loan != 0 ? loan + chunk.offset : 0;
      if (loan != 0 && link_.is_near(peer)) transfer.to &= ~only(peer);
    }
    const bool has_two_more = chunk.offset + u64{3} * chunk.bytes <= move.bytes;
    if (loan == 0 && space_.work.operation.shares && without_first(move.to) != 0 && has_two_more) {
      transfer.to = only(link_.share(move.to));
    }
    // As a target it stays in the cache. No step of a plan that lends has two such moves.
    if (loan != 0 && transfer.to != move.to && move.action == Action::kFinish) {
      space_.link.target[shape().self] = transfer.output;
      transfer.output = nullptr;
      transfer.to |= only(shape().self);
    }
  }

  Team& team_;
  InterpreterSpace& space_;
  Link<Team> link_;
  Cursor cursor_{};
  // None of these is saved: a resumed ticket works them out again.
  bool met_ = false;
  bool selected_ = false;
  bool unfinished_ = true;
  bool takes_ = false;
};

}  // namespace unjam::core

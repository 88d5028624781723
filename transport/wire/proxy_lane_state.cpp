#include "transport/wire/proxy_lane_state.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/atomics.hpp"
#include "transport/wire/secret.hpp"

namespace unjam::core {
namespace {

// The outbox's words pair with the daemon's stores in Link and TagMailbox, and the inbox's with its
// loads. Only headers and Simple progress order other memory, but on a CPU the stronger order is
// free.
u64 load_word(u64& word) { return system_atomic(word).load(kAcquire); }
void store_word(u64& word, u64 value) { system_atomic(word).store(value, kRelease); }

// How many of the words, from the first on, belong to the message.
u32 count_written(u64* words, u32 count, u32 message) {
  u32 written = 0;
  while (written < count && belongs_to(load_word(words[written]), message)) ++written;
  return written;
}

}  // namespace

ProxyLaneState::ProxyLaneState(ProxyLaneLayout layout)
    : layout_(std::move(layout)),
      remote_(layout_.remote.size(), Remote{std::vector(layout_.shape.channels, untouched())}) {}

// Zeroed slots count as a message that has been sent.
ProxyLaneState::Collected ProxyLaneState::untouched() const {
  const Ll whole{0, shape_.ll_slot_bytes / u32{sizeof(u32)}};
  return {{}, {whole, whole}, 0, 0, 0, 0, 0, 0};
}

bool ProxyLaneState::collect(std::size_t index, RecordQueue& records, std::deque<Piece>& pieces) {
  const u32 member = layout_.remote[index].first;
  marks_early_ = layout_.is_lazy && !remote_[index].has_sent_any;
  const std::pair before(records.end(), pieces.size());
  bool has_confirmed = false;
  for (u32 channel = 0; channel < shape_.channels; ++channel) {
    Collected& done = remote_[index].channels[channel];
    // First, so that the rest finds all that the work item wrote. Pairs with
    // Link::request_delivery.
    const u64 delivery = load_word(shape_.control(layout_.outbox, channel, shape_.self).delivery());
    const bool is_ending = delivery != done.delivery;
    const u64 start = records.end();
    collect_edge(member, channel, done, records.unsent);
    if (records.end() != start) {
      done.records_end = records.end();
      records.is_urgent = records.wants_ack = true;
    }
    collect_ll_progress(member, channel, is_ending, done, records);
    collect_simple(member, channel, done, records, pieces);
    has_confirmed |= is_ending && confirm_delivery(member, channel, delivery, done, records);
  }
  // No work item waits for tag messages: a tagged one has every member's header, so they have
  // matched it.
  if (shape_.tagged) collect_tag_messages(member, remote_[index], records);
  return has_confirmed || before != std::pair(records.end(), pieces.size());
}

bool ProxyLaneState::confirm_delivery(u32 member, u32 channel, u64 delivery, Collected& done,
                                      const RecordQueue& records) const {
  if (done.pieces != 0 || records.acknowledged < done.records_end) return false;
  // Pairs with Link::poll_delivery.
  store_word(shape_.control(layout_.inbox, channel, member).delivery(), delivery);
  done.delivery = delivery;
  return true;
}

void ProxyLaneState::note_acknowledged(int rank, const PieceLocation& piece) {
  --remote_[index_of(rank)].channels[piece.channel].pieces;
}

void ProxyLaneState::note_ended(int rank) {
  const auto found = std::ranges::find(layout_.remote, rank, &std::pair<u32, int>::second);
  if (found == layout_.remote.end()) return;
  for (u32 channel = 0; channel < shape_.channels; ++channel) {
    // Pairs with Link::poll_delivery.
    store_word(shape_.control(layout_.inbox, channel, found->first).delivery(), kNothingOwed);
  }
}

void ProxyLaneState::collect_edge(u32 member, u32 channel, Collected& done, std::string& records) {
  EdgeControl& control = shape_.control(layout_.outbox, channel, member);
  const auto on_channel = static_cast<u8>(channel);
  for (u32 slot = 0; slot < kSlots; ++slot) {
    u64* const header = control.header[slot].data();
    const u32 flag = high_half(load_word(header[0]));
    if (flag != done.header_flags[slot] &&
        count_written(header, kHeaderWords, flag - 1) == kHeaderWords) {
      done.header_flags[slot] = flag;
      add_flagged(records, {0, flag - 1, 0, kHeaderWords, WordsRecord::kHeader, on_channel, 0},
                  header);
    }
    if (!layout_.sends_data) continue;

    // Flagged words need no order, so a message can leave as it is written, whatever its length.
    const u32 slot_words = shape_.ll_slot_bytes / sizeof(u32);
    u64* const words =
        shape_.ll_slots(layout_.outbox, channel, member, shape_.self) + u64{slot} * slot_words;
    Ll& ll = done.ll[slot];
    const u64 first = load_word(words[0]);
    if (high_half(first) != ll.flag) ll = {high_half(first), 0};
    const u32 fresh = count_written(words + ll.words, slot_words - ll.words, ll.flag - 1);
    if (fresh == 0) continue;
    add_flagged(records, {0, ll.flag - 1, ll.words, fresh, WordsRecord::kLl, on_channel, 0},
                words + ll.words);
    ll.words += fresh;
  }
}

void ProxyLaneState::collect_ll_progress(u32 member, u32 channel, bool is_ending, Collected& done,
                                         RecordQueue& records) {
  const u64 progress = load_word(shape_.control(layout_.outbox, channel, member).ll_progress);
  const u64 known = std::exchange(done.ll_progress, progress);
  if (progress == known) return;
  add_counter(records.unsent, WordsRecord::kLlProgress, channel, progress);
  if (high_half(progress) == high_half(known)) return void(records.is_urgent |= !is_ending);
  // The peer needs this work item's end to begin the next but one, so the next one waits for it.
  done.records_end = records.end();
  // A member that only takes has no later frame for it, and its sender runs ahead.
  records.is_urgent |= !layout_.sends_data;
}

void ProxyLaneState::collect_simple(u32 member, u32 channel, Collected& done, RecordQueue& records,
                                    std::deque<Piece>& pieces) {
  EdgeControl& control = shape_.control(layout_.outbox, channel, member);
  const u64 progress = load_word(control.simple_progress);
  if (low_half(progress) != std::exchange(done.simple_taken, low_half(progress))) {
    add_counter(records.unsent, WordsRecord::kSimpleTaken, channel, done.simple_taken);
    records.is_urgent = true;
  }
  for (; done.simple_sent != high_half(progress); ++done.simple_sent) {
    const std::byte* const slot = slot_of(member, channel, done.simple_sent, true);
    const u32 bytes = low_half(load_word(control.slot_bytes[done.simple_sent % kSlots]));
    for (u32 at = 0; at < bytes; at += kMaxFrameBytes) {
      const u32 length = std::min(bytes - at, kMaxFrameBytes);
      pieces.push_back({{layout_.key, done.simple_sent, at, channel, at + length == bytes},
                        {slot + at, length}});
      ++done.pieces;
    }
  }
}

void ProxyLaneState::collect_tag_messages(u32 member, Remote& remote, RecordQueue& records) {
  const u64 start = records.end();
  Mailbox& mailbox = shape_.mailbox(layout_.outbox, member);
  for (;; ++remote.tag_messages) {
    u64* const words = mailbox.tag_messages[remote.tag_messages % kMailboxTagMessages].data();
    if (count_written(words, kTagMessageWords, remote.tag_messages) != kTagMessageWords) break;
    add_flagged(records.unsent,
                {0, remote.tag_messages, 0, kTagMessageWords, WordsRecord::kTagMessage, 0, 0},
                words);
  }
  const u64 taken = load_word(mailbox.taken);
  if (taken != std::exchange(remote.tag_messages_taken, taken)) {
    add_counter(records.unsent, WordsRecord::kTagMessagesTaken, 0, taken);
  }
  records.is_urgent |= records.end() != start;
}

// A peer's credit may let the daemon replace a slot's padding before that has left. Words that have
// changed since they were counted must not pass for the old message's.
void ProxyLaneState::add_flagged(std::string& records, WordsRecord record, u64* words) const {
  const std::size_t start = records.size();
  record.lane = layout_.key;
  record.is_early = marks_early_;
  records += bytes_of(record);
  records.resize(records.size() + record.count * sizeof(u32));
  for (u32 i = 0; i < record.count; ++i) {
    const u64 word = load_word(words[i]);
    if (!belongs_to(word, record.message)) return records.resize(start);
    std::memcpy(&records[start + sizeof record + i * sizeof(u32)], &word, sizeof(u32));
  }
}

void ProxyLaneState::add_counter(std::string& records, WordsRecord::Area area, u32 channel,
                                 u64 value) const {
  records +=
      bytes_of(WordsRecord{layout_.key, 0, 0, 2, area, static_cast<u8>(channel), marks_early_});
  records += bytes_of(value);
}

std::size_t ProxyLaneState::index_of(int rank) const {
  const auto found = std::ranges::find(layout_.remote, rank, &std::pair<u32, int>::second);
  if (found == layout_.remote.end()) throw Malformed("data for a lane that it is no member of");
  return found - layout_.remote.begin();
}

u32 ProxyLaneState::member_of(int rank, u32 channel) const {
  if (channel >= shape_.channels) throw Malformed("data for a channel that does not exist");
  return layout_.remote[index_of(rank)].first;
}

std::span<u64> ProxyLaneState::flagged_area(u32 member, const WordsRecord& record) const {
  const u32 slot = record.message % kSlots;
  if (record.area == WordsRecord::kHeader) {
    return shape_.control(layout_.inbox, record.channel, member).header[slot];
  }
  if (record.area == WordsRecord::kTagMessage && shape_.tagged) {
    return shape_.mailbox(layout_.inbox, member).tag_messages[record.message % kMailboxTagMessages];
  }
  if (record.area != WordsRecord::kLl || !layout_.takes_data) return {};
  const u64 words = shape_.ll_slot_bytes / sizeof(u32);
  return {shape_.ll_slots(layout_.inbox, record.channel, member, shape_.self) + slot * words,
          words};
}

void ProxyLaneState::apply(int rank, const WordsRecord& record, std::string_view words) {
  const u32 member = member_of(rank, record.channel);
  if (layout_.is_lazy) remote_[index_of(rank)].has_sent_any = true;
  if (record.area <= WordsRecord::kTagMessage) {
    const std::span<u64> area = flagged_area(member, record);
    if (u64{record.first} + record.count > area.size()) throw Malformed("words past their place");
    // The sender's padding may have been dropped above, so old flags are refreshed here.
    if (record.area == WordsRecord::kLl && record.first == 0 && fills_whole_slot(record.message)) {
      for (u64& word : area) store_word(word, flagged(record.message - kSlots, 0));
    }
    for (u32 i = 0, payload = 0; i < record.count; ++i) {
      std::memcpy(&payload, &words[i * sizeof payload], sizeof payload);
      store_word(area[record.first + i], flagged(record.message, payload));
    }
    return;
  }
  u64 value = 0;
  if (words.size() != sizeof value) throw Malformed("a counter of the wrong size");
  std::memcpy(&value, words.data(), sizeof value);
  EdgeControl& control = shape_.control(layout_.inbox, record.channel, member);
  if (record.area == WordsRecord::kLlProgress) return store_word(control.ll_progress, value);
  if (record.area == WordsRecord::kSimpleTaken) {
    const u32 sent = high_half(load_word(control.simple_progress));
    return store_word(control.simple_progress, pack(sent, low_half(value)));
  }
  if (record.area != WordsRecord::kTagMessagesTaken || !shape_.tagged) {
    throw Malformed("words of no known kind");
  }
  store_word(shape_.mailbox(layout_.inbox, member).taken, value);
}

std::byte* ProxyLaneState::slot_of(u32 member, u32 channel, u32 message, bool outgoing) const {
  if (staging_ == nullptr) throw Malformed("a Simple message for a lane without staging");
  const u64 skipped =
      LaneShape::edge_of(layout_.remote.front().first, shape_.self) * shape_.edge_bytes();
  std::byte* const start = staging_ + (outgoing ? shape_.remote_staging_bytes() : 0);
  return shape_.simple_slot(start - skipped, channel, member, shape_.self, message);
}

RemoteRegion ProxyLaneState::region_for(std::size_t index) const {
  return {layout_.key,
          std::bit_cast<u64>(slot_of(layout_.remote[index].first, 0, 0, false)),
          shape_.edge_bytes() / shape_.channels,
          shape_.simple_slot_bytes,
          static_cast<u16>(keys_ != nullptr ? keys_->ports : 0),
          shape_.channels,
          is_on_device(),
          keys_ != nullptr ? keys_->incoming : StagingKeys().incoming};
}

std::byte* ProxyLaneState::target_of(int rank, const PieceLocation& location, u32 bytes) {
  const u32 member = member_of(rank, location.channel);
  if (u64{location.offset} + bytes > shape_.simple_slot_bytes)
    throw Malformed("bytes past their slot");
  return slot_of(member, location.channel, location.message, false) + location.offset;
}

void ProxyLaneState::publish(int rank, const PieceLocation& location) {
  u64& word = shape_.control(layout_.inbox, location.channel, member_of(rank, location.channel))
                  .simple_progress;
  store_word(word, pack(location.message + 1, low_half(load_word(word))));
}

}  // namespace unjam::core

#include "transport/net/session.hpp"

#include <cstring>

namespace unjam::core {
namespace {

// It bounds what a receiver must keep of frames that come early.
constexpr u64 kMostUnacknowledged = 1024;
// An answer usually comes sooner, and carries the acknowledgement for free.
constexpr std::chrono::milliseconds kAckDelay{2};
// A lane's credits allow less, even if each word comes in a record of its own.
constexpr std::size_t kMostParkedOfALane = 2 * kMiB;
constexpr std::size_t kMostParked = 256 * kMiB;

const std::byte* blank_body() {
  static const std::vector<std::byte>* const zeros = new std::vector<std::byte>(kMaxFrameBytes);
  return zeros->data();
}

// Returns how many bytes the first record and its words take.
std::size_t read_record(std::string_view records, WordsRecord& record) {
  if (records.size() < sizeof record) throw Malformed("a record that is cut short");
  std::memcpy(&record, records.data(), sizeof record);
  const u64 bytes = sizeof record + u64{record.count} * sizeof(u32);
  if (bytes > records.size()) throw Malformed("a record that is cut short");
  return bytes;
}

}  // namespace

void Session::send(const Message& message) {
  if (message.topic == Topic::kGoodbye) {
    goodbye_ = encode(message);
  } else {
    messages_.push_back(encode(message));
  }
}

// After a goodbye, the peer counts on having all data, and would wait for ever for the rest.
void Session::note_all_collected() {
  if (!goodbye_.empty() && !has_news()) messages_.push_back(std::exchange(goodbye_, {}));
}

bool Session::collect(LaneMirror& lane, std::size_t index) {
  const std::size_t before = records_.size();
  lane.collect(index, records_, fresh_);
  if (fresh_.empty()) return records_.size() != before;
  const auto [entry, is_new] = pieces_.try_emplace(lane.layout().key);
  if (is_new) turns_.push_back(entry->first);
  entry->second.insert(entry->second.end(), fresh_.begin(), fresh_.end());
  fresh_.clear();
  return true;
}

// Its frames keep their numbers. The peer has let go of the lane too, and drops them.
void Session::forget(u64 lane) {
  if (pieces_.erase(lane) != 0) std::erase(turns_, lane);
  for (const std::shared_ptr<Frame>& frame : unacknowledged_) {
    if (frame->header.kind == FrameKind::kPiece && frame->header.piece.lane == lane) {
      frame->body = blank_body();
    }
  }
}

void Session::take_records(Frame& frame) {
  std::size_t end = 0;
  for (WordsRecord record{}; end < records_.size();) {
    const std::size_t bytes = read_record(std::string_view(records_).substr(end), record);
    if (end + bytes > kMaxFrameBytes) break;
    end += bytes;
  }
  frame.own_body.assign(records_, 0, end);
  records_.erase(0, end);
}

bool Session::fill(Frame& frame) {
  if (!has_news() || unacknowledged_.size() == kMostUnacknowledged) return false;
  if (!messages_.empty()) {
    frame.header.kind = FrameKind::kMessage;
    frame.own_body = std::move(messages_.front());
    messages_.pop_front();
  } else if (!records_.empty()) {
    frame.header.kind = FrameKind::kWords;
    take_records(frame);
  }
  frame.body = reinterpret_cast<const std::byte*>(frame.own_body.data());
  frame.header.bytes = static_cast<u32>(frame.own_body.size());
  if (frame.header.kind != FrameKind::kAck) return true;

  const u64 lane = turns_.front();
  turns_.pop_front();
  std::deque<Piece>& pieces = pieces_.at(lane);
  frame.header = {
      0, 0, pieces.front().place, static_cast<u32>(pieces.front().bytes.size()), FrameKind::kPiece,
      {}};
  frame.body = pieces.front().bytes.data();
  pieces.pop_front();
  if (pieces.empty()) {
    pieces_.erase(lane);
  } else {
    turns_.push_back(lane);
  }
  return true;
}

std::shared_ptr<const Session::Frame> Session::next_for(const void* rail, Clock::time_point now) {
  std::shared_ptr<Frame> frame;
  for (auto orphan = unacknowledged_.begin(); has_orphans_ && !frame; ++orphan) {
    has_orphans_ = orphan != unacknowledged_.end();
    if (!has_orphans_) break;
    if ((*orphan)->rail == nullptr) frame = *orphan;
  }
  if (!frame) {
    if (!has_news() && now < ack_due_) return nullptr;
    frame = std::make_shared<Frame>();
    if (fill(*frame)) {
      frame->header.number = sent_++;
      unacknowledged_.push_back(frame);
    } else if (now < ack_due_) {
      return nullptr;
    }
  }
  frame->rail = rail;
  frame->header.received = received_;
  ack_due_ = Clock::time_point::max();
  return frame;
}

void Session::note_failed(const void* rail) {
  for (const std::shared_ptr<Frame>& frame : unacknowledged_) {
    if (frame->rail == rail) frame->rail = nullptr, has_orphans_ = true;
  }
  ack_due_ = {};  // The last one may have been lost with it.
}

void Session::check(const FrameHeader& header) const {
  if (header.kind > FrameKind::kPiece) throw Malformed("a frame of no known kind");
  if (header.bytes > kMaxFrameBytes) throw Malformed("a frame that is too long");
  if (header.received > sent_) throw Malformed("a receipt for frames that were never sent");
  if (header.number >= received_ + kMostUnacknowledged) throw Malformed("a frame out of turn");
}

LaneMirror* Session::find_lane(u64 key) const {
  const auto found = mirrors_.find(key);
  return found != mirrors_.end() ? found->second : nullptr;
}

std::byte* Session::target_of(const FrameHeader& header) {
  // Once another rail has brought it, the slot may hold a later message.
  if (header.number < received_ || early_.contains(header.number)) return nullptr;
  LaneMirror* const lane = find_lane(header.piece.lane);
  return lane != nullptr ? lane->target_of(peer_, header.piece, header.bytes) : nullptr;
}

void Session::receive(const FrameHeader& header, std::string body, Clock::time_point now) {
  while (!unacknowledged_.empty() && unacknowledged_.front()->header.number < header.received) {
    // A rail may still be in the middle of a second copy, whose source can now change or go.
    Frame& frame = *unacknowledged_.front();
    if (frame.header.kind == FrameKind::kPiece) frame.body = blank_body();
    unacknowledged_.pop_front();
  }
  if (header.kind == FrameKind::kAck) return;
  ack_due_ = least(ack_due_, now + kAckDelay);
  if (header.number > received_)
    early_.try_emplace(header.number, header, std::move(body));
  else if (header.number == received_)
    apply(header, body);
  while (const auto next = early_.extract(received_))
    apply(next.mapped().first, next.mapped().second);
}

void Session::apply(const FrameHeader& header, std::string_view body) {
  ++received_;
  if (received_ % (kMostUnacknowledged / 4) == 0) ack_due_ = {};
  if (header.kind == FrameKind::kWords) return apply_records(body);
  if (header.kind == FrameKind::kPiece) {
    LaneMirror* const lane = find_lane(header.piece.lane);
    if (lane != nullptr && header.piece.is_last != 0) lane->publish(peer_, header.piece);
    return;
  }
  std::optional<Message> message = decode(body);
  if (!message || !crosses_hosts(message->topic)) throw Malformed("a message of no known kind");
  delivered_.push_back(std::move(*message));
}

void Session::apply_records(std::string_view body) {
  for (WordsRecord record{}; !body.empty();) {
    const std::size_t bytes = read_record(body, record);
    if (LaneMirror* const lane = find_lane(record.lane)) {
      lane->apply(peer_, record, body.substr(sizeof record, bytes - sizeof record));
    } else if (record.is_early != 0) {
      park(record.lane, body.substr(0, bytes));
    }
    body.remove_prefix(bytes);
  }
}

void Session::park(u64 lane, std::string_view record) {
  std::string& records = parked_[lane];
  records += record;
  parked_bytes_ += record.size();
  if (records.size() > kMostParkedOfALane || parked_bytes_ > kMostParked) {
    throw Malformed("too much for lanes that do not exist");
  }
}

void Session::apply_parked(u64 lane) {
  const auto parked = parked_.extract(lane);
  if (!parked) return;
  parked_bytes_ -= parked.mapped().size();
  apply_records(parked.mapped());
}

void Session::drop_parked(u64 lane) {
  if (const auto parked = parked_.extract(lane)) parked_bytes_ -= parked.mapped().size();
}

}  // namespace unjam::core

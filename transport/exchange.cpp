#include "transport/exchange.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/fail.hpp"

namespace unjam::core {
namespace {

constexpr u64 kLastWordsKey = 0;

}  // namespace

Message last_words(int rank, const Status& cause) {
  // A sentence that says which rank it is about, such as a peer's last words, goes on as it is.
  const std::string& text = cause.message();
  return {.topic = Topic::kShare,
          .code = cause.code(),
          .key = kLastWordsKey,
          .offset = static_cast<u64>(rank),
          .text = text.starts_with("rank ")
                      ? text
                      : fmt::format("rank {} failed to join: {}", rank, text)};
}

bool are_last_words(const Message& message) {
  return message.topic == Topic::kShare && message.key == kLastWordsKey;
}

std::vector<std::string> Exchange::gather_bytes(u64 key, std::span<const int> members,
                                                const std::string& own, std::string_view purpose,
                                                u64 group) {
  const Message message{.topic = Topic::kShare, .key = key, .text = own};
  for (const int member : members) mesh_.send(member, message);

  std::unique_lock lock(mutex_);
  parts_[key][rank_] = message;
  const auto deadline = deadline_in(timeout_);
  for (bool late = false;; late = !changed_.wait_until(lock, deadline)) {
    for (const auto& [peer, words] : parts_[kLastWordsKey]) {
      if (std::ranges::count(members, peer) != 0) throw Error(words.code, words.text);
    }
    std::vector<std::string> texts;
    std::vector<std::string> missing;
    const std::map<int, Message>& parts = parts_[key];
    for (const int member : members) {
      const auto part = parts.find(member);
      if (part != parts.end() && part->second.code != Code::kOk) {
        fail(part->second.code, "rank {} failed to {}: {}", member, purpose, part->second.text);
      }
      if (part != parts.end()) {
        texts.push_back(part->second.text);
      } else if (const auto gone = gone_.find(member); gone != gone_.end()) {
        if (!gone->second.empty()) fail(Code::kPeerLost, "rank {} {}", member, gone->second);
        fail(Code::kPeerLost, "rank {} left before it could {}", member, purpose);
      } else {
        missing.push_back(fmt::format("rank {}", member));
      }
    }
    if (missing.empty()) {
      parts_.erase(key);
      return texts;
    }
    if (const auto found = cancelled_.find(group); found != cancelled_.end()) {
      const auto& [reason, spares_making] = found->second;
      if (!spares_making || key != group) reason.check();
    }
    if (closed_) fail(Code::kAborted, "rank {}'s context was destroyed", rank_);
    if (late) {
      fail(Code::kTimeout, "rank {} timed out after {:g} s waiting for {} to {}", rank_,
           to_seconds(timeout_), fmt::join(missing, ", "), purpose);
    }
  }
}

void Exchange::withdraw(u64 key, std::span<const int> members, const Error& reason) {
  for (const int member : members) {
    mesh_.send(member, {Topic::kShare, reason.code(), key, 0, 0, reason.what()});
  }
}

void Exchange::cancel(u64 group, const Status& reason, bool spares_making) {
  const std::lock_guard lock(mutex_);
  cancelled_.try_emplace(group, reason, spares_making);
  changed_.notify_all();
}

void Exchange::forget(u64 group) {
  const std::lock_guard lock(mutex_);
  cancelled_.erase(group);
}

void Exchange::deliver(int peer, Message message) {
  const std::lock_guard lock(mutex_);
  const u64 key = message.key;
  parts_[key].insert_or_assign(peer, std::move(message));
  changed_.notify_all();
}

void Exchange::note_gone(int peer, const std::string& fate) {
  const std::lock_guard lock(mutex_);
  gone_[peer] = fate;
  changed_.notify_all();
}

void Exchange::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  changed_.notify_all();
}

}  // namespace unjam::core

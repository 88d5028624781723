#include "transport/net/handshake.hpp"

#include <cstddef>
#include <cstring>

namespace unjam::core {

Handshake::Handshake(const Key& secret, const Identity& own, u32 callee)
    : secret_(secret), own_(own), is_caller_(callee != kAnyone) {
  if (is_caller_) {
    record_.caller = own;
    record_.wanted_rank = callee;
    record_.nonce = random_key();
  } else {
    record_.challenge = random_key();
    known_ = offsetof(Record, caller);
  }
}

std::size_t Handshake::end_of_turn() const {
  if (!is_caller_) return offsetof(Record, callee);
  return known_ < offsetof(Record, callee) ? offsetof(Record, caller) : sizeof(Record);
}

std::size_t Handshake::wanted() const { return end_of_turn() - known_; }

Key Handshake::proof_before(std::size_t end) const {
  return siphash(secret_, bytes_of(record_).substr(0, end));
}

// In constant time.
bool Handshake::has_proof_at(std::size_t at) const {
  Key given{};
  std::memcpy(given.data(), &bytes_of(record_)[at], sizeof given);
  const Key right = proof_before(at);
  return ((given[0] ^ right[0]) | (given[1] ^ right[1])) == 0;
}

Handshake::State Handshake::take(std::string_view bytes, std::string& reply) {
  const std::size_t end = end_of_turn();
  known_ += bytes.copy(reinterpret_cast<char*>(&record_) + known_, end - known_);
  if (known_ != end) return State::kUnderWay;

  if (end == offsetof(Record, caller)) {
    record_.callers_proof = proof_before(offsetof(Record, callers_proof));
    known_ = offsetof(Record, callee);
    reply += bytes_of(record_).substr(end, known_ - end);
    return State::kUnderWay;
  }
  const u32 callee = is_caller_ ? record_.callee.rank : own_.rank;
  if (!has_proof_at(end - sizeof(Key)) || peer().protocol != own_.protocol ||
      record_.wanted_rank != callee) {
    return State::kRefused;
  }
  if (!is_caller_) {
    record_.callee = own_;
    record_.callees_proof = proof_before(offsetof(Record, callees_proof));
    reply += bytes_of(record_).substr(end);
  }
  return State::kDone;
}

}  // namespace unjam::core

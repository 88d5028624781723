#pragma once

// Both ends of a new connection prove that they know the job's secret, without sending it.
//
// The called end sends a nonce. The caller answers with its name, a nonce of its own and a proof
// over all that. Only then does the called end give its own name and proof, so an unknown caller
// gets nothing to guess the secret against.

#include <cstddef>
#include <string>

#include "transport/wire/secret.hpp"

namespace unjam::core {

// Changes whenever ranks of different builds could no longer work together.
constexpr u32 kProtocol = 18;

struct Identity {
  u32 rank;
  u32 protocol;
  u64 incarnation;  // Tells a rank from another process that claims its place.
};

class Handshake {
 public:
  enum class State : u8 { kUnderWay, kDone, kRefused };
  static constexpr u32 kAnyone = ~0U;

  // A caller names the rank that it wants; the called end passes kAnyone.
  Handshake(const Key& secret, const Identity& own, u32 callee);

  // Takes at most wanted() bytes from the other end, and appends to `reply` what it must get.
  State take(std::string_view bytes, std::string& reply);
  std::size_t wanted() const;
  // What the called end begins with.
  std::string_view challenge() const { return bytes_of(record_.challenge); }
  // This end has called and sent its proof, and the other has not answered that.
  bool awaits_proof() const { return is_caller_ && known_ == offsetof(Record, callee); }
  // Once it is done.
  const Identity& peer() const { return is_caller_ ? record_.callee : record_.caller; }

 private:
  // In the order that it crosses the wire.
  struct Record {
    Key challenge;
    Identity caller;
    u64 wanted_rank;
    Key nonce;
    Key callers_proof;
    Identity callee;
    Key callees_proof;
  };

  Key proof_before(std::size_t end) const;
  bool has_proof_at(std::size_t at) const;
  std::size_t end_of_turn() const;

  Key secret_;
  Identity own_;
  bool is_caller_;
  Record record_{};
  std::size_t known_ = 0;  // Bytes of the record.
};

}  // namespace unjam::core

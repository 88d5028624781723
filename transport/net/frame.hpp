#pragma once

// What crosses a connection after its handshake: frames, each a header and `bytes` of body.

#include <array>
#include <stdexcept>

#include "base/portable.hpp"

namespace unjam::core {

enum class FrameKind : u8 {
  kAck,      // Nothing but the header's `received`. It has no number.
  kMessage,  // One of the mesh's.
  kWords,    // Changes to lanes' inboxes; see LaneMirror.
  kPiece,    // Part of a wide message, which goes straight to its slot.
};

constexpr u32 kMaxFrameBytes = 128 * kKiB;

struct PiecePlace {
  u64 lane;
  u32 message;
  u32 offset;
  u32 strand;
  u32 is_last;
};

struct FrameHeader {
  u64 number;    // Frames take effect in this order, and once, whichever rail brought them.
  u64 received;  // How many of the other side's have taken effect.
  PiecePlace piece;
  u32 bytes;
  FrameKind kind;
  std::array<u8, 3> padding;
};
static_assert(sizeof(FrameHeader) == 48);

// A peer has sent what no rank would. The text finishes the phrase "it sent".
struct Malformed : std::runtime_error {
  using runtime_error::runtime_error;
};

}  // namespace unjam::core

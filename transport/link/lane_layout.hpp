#pragma once

// The layout of the memory that a lane's members share, for both host and device.
//
// Each member has an *inbox*, which its peers write and only it reads, so all polling is local. A
// lane is divided into *channels*, which run in parallel. On each channel, every directed pair of
// members is an *edge*: a FIFO of kSlots messages. An edge has *LL* slots in the inbox from the
// start. It may get larger *Simple* slots later, in separate staging memory.

#include <array>

#include "base/atomics.hpp"
#include "base/bits.hpp"

namespace unjam::core {

constexpr u32 kSlots = 2;
constexpr u32 kMaxChannels = 16;
constexpr u32 kHeaderWords = 12;
// The LL and direct protocols serve lanes of at most so many members.
constexpr u32 kMaxFastMembers = 8;
constexpr u32 kTagMessageWords = 3;
constexpr u32 kMailboxTagMessages = 16;
// The limit on members * ll_slot_bytes. In one step, a block receives up to that much into its
// scratch memory.
constexpr u32 kLlScratchBytes = 8 * kKiB;
// Every allocation in a shared heap starts at a multiple of this.
constexpr u64 kHeapGrain = 256;

// A *flagged word* has 32 bits of payload in its low half, and 1 + its message's number in its high
// half, as in NCCL's LL protocol. It is written atomically, so a reader that sees the number also
// has the payload, and neither side needs a fence.
UNJAM_PORTABLE constexpr u64 flagged(u32 message, u32 payload) {
  return pack(message + 1, payload);
}
UNJAM_PORTABLE constexpr bool belongs_to(u64 word, u32 message) {
  return high_half(word) == message + 1;
}

// Message numbers wrap, so a stale flag in a rarely used word could become valid again. To prevent
// that, an LL message now and then overwrites its whole slot.
UNJAM_PORTABLE constexpr bool fills_whole_slot(u32 message) {
  return message % (1U << 30) < kSlots;
}

// The control words that one member (the writer) keeps in another's inbox for one channel.
struct EdgeControl {
  std::array<std::array<u64, kHeaderWords>, kSlots> header;  // Flagged with the channel_seq.
  // High half: work items that the writer has finished. Low half: LL messages that it has taken.
  u64 ll_progress;
  // High half: Simple messages that the writer has sent. Low half: those that it has taken.
  u64 simple_progress;
  std::array<u64, kSlots>
      slot_bytes;  // For the proxy: the size of the message in each Simple slot.
  // These two are for the direct protocol. The first says whether the writer may be using the
  // reader's buffers; see DirectProtocol.
  u64 direct_state;
  u64 withdrawn;  // The writer has failed, and wants its buffers back.
  u64 arrival;    // 1 + the channel_seq that the writer has come to; see Gate.
  u64 padding;

  // Acknowledges delivery to remote members. Once the daemon has written all of a work item, it
  // stores delivery_of(channel_seq) in the outbox's entry for its own index. When a remote member
  // has acknowledged all that data, the proxy copies the value to the inbox's entry for that
  // member. Neither entry needs sizes, so the word is free.
  UNJAM_PORTABLE u64& delivery() { return slot_bytes[0]; }
};
static_assert(sizeof(EdgeControl) == 256);

UNJAM_PORTABLE constexpr u64 delivery_of(u32 channel_seq) { return u64{channel_seq} + 1; }
// A final value of delivery(): the member's process has ended, so it needs nothing more.
constexpr u64 kNothingOwed = ~u64{0};

// The words that one member (the writer) keeps in another's inbox for tag matching.
struct Mailbox {
  std::array<std::array<u64, kTagMessageWords>, kMailboxTagMessages> tag_messages;  // Flagged.
  u64 taken;  // Tag messages that the writer has taken from the reader.
  std::array<u64, 3> padding;
};
static_assert(sizeof(Mailbox) == 416);

// The dimensions of a lane, from which the offsets in its inboxes and its staging follow.
struct LaneShape {
  u8 members;
  u8 self;
  u8 channels;  // A power of two.
  bool tagged : 1;
  u8 remote_edges : 6;    // From the first to a member on another host, to the last.
  u32 ll_slot_bytes;      // Payload of an LL slot, a power of two. Flags double its size.
  u32 simple_slot_bytes;  // Size of a Simple slot.

  // An inbox holds EdgeControls, then Mailboxes, then LL slots. The inbox of a member that receives
  // no data ends after this many bytes.
  UNJAM_PORTABLE constexpr u64 control_bytes() const {
    return mailboxes_at() + (tagged ? members * sizeof(Mailbox) : 0);
  }
  UNJAM_PORTABLE constexpr u64 inbox_bytes() const {
    return control_bytes() + slot_count() * 2 * ll_slot_bytes;
  }
  // Staging holds one edge after another, so a member allocates only the run of them that it uses.
  UNJAM_PORTABLE constexpr u64 edge_bytes() const {
    return u64{kSlots} * channels * simple_slot_bytes;
  }
  UNJAM_PORTABLE constexpr u64 staging_bytes() const { return edge_bytes() * (members - 1); }
  // Of each direction.
  UNJAM_PORTABLE constexpr u64 remote_staging_bytes() const { return edge_bytes() * remote_edges; }
  UNJAM_PORTABLE constexpr bool has_remote_members() const { return remote_edges != 0; }
  // Its position among the edges into `to`.
  UNJAM_PORTABLE static constexpr u32 edge_of(u32 from, u32 to) {
    return from > to ? from - 1 : from;
  }

  UNJAM_PORTABLE EdgeControl& control(std::byte* inbox, u32 channel, u32 from) const {
    return reinterpret_cast<EdgeControl*>(inbox)[channel * members + from];
  }
  UNJAM_PORTABLE Mailbox& mailbox(std::byte* inbox, u32 from) const {
    return reinterpret_cast<Mailbox*>(inbox + mailboxes_at())[from];
  }
  UNJAM_PORTABLE u64* ll_slots(std::byte* inbox, u32 channel, u32 from, u32 to) const {
    const u32 slot = (channel * (members - 1) + edge_of(from, to)) * kSlots;
    const u64 at = control_bytes() + u64{slot} * 2 * ll_slot_bytes;
    return reinterpret_cast<u64*>(inbox + at);
  }
  UNJAM_PORTABLE std::byte* simple_slot(std::byte* staging, u32 channel, u32 from, u32 to,
                                        u32 message) const {
    const u32 slot = (edge_of(from, to) * channels + channel) * kSlots + message % kSlots;
    return staging + u64{slot} * simple_slot_bytes;
  }

 private:
  UNJAM_PORTABLE constexpr u64 mailboxes_at() const {
    return sizeof(EdgeControl) * channels * members;
  }
  UNJAM_PORTABLE constexpr u64 slot_count() const { return u64{kSlots} * channels * (members - 1); }
};

// A lane for a group's collectives. The inbox stays under 500 KiB. Staging stays within 6 MiB, so
// that the staging of four ranks fits in one H100's L2. A fast network needs more; see group_lane.
constexpr LaneShape collective_lane(u32 members, u32 self, bool tagged) {
  const u32 channels = members <= 8 ? kMaxChannels : 8;
  const u64 slots = u64{kSlots} * channels * max(members - 1, 1U);
  // Only the LL protocol gains from the longer slots.
  const u32 ll_bytes =
      members > 2 && members <= kMaxFastMembers && !tagged ? kLlScratchBytes : 4096;
  return {static_cast<u8>(members),
          static_cast<u8>(self),
          static_cast<u8>(channels),
          tagged,
          0,
          ll_bytes / cuda::std::bit_ceil(members),
          static_cast<u32>(6 * kMiB / slots / (4 * kKiB) * (4 * kKiB))};
}

// The collective lane of a group that is too large to connect every pair. It holds only a rank's
// neighbours, and has the same number of entries on all ranks.
constexpr LaneShape sparse_lane(u32 members, u32 self, bool tagged) {
  return collective_lane(max(members, 9U), self, tagged);
}

// A lane for the edges that a sparse lane lacks; see collectives/hosts/alltoall_lanes.hpp. All its
// messages are Simple. A group's all-to-all lanes together have at most 16 MiB of slots each way.
constexpr LaneShape alltoall_lane(u32 members, u32 group_size) {
  const u64 slot = 16 * kMiB / kSlots / cuda::std::bit_ceil(group_size);
  return {static_cast<u8>(members), 0, 1, false, 0, 16, static_cast<u32>(min(slot, 128 * kKiB))};
}

// A lane from a sender, member 0, to a receiver, member 1. The LL slots of the untagged lane are
// the buffer that lets a small send finish early. A tagged send waits for its receiver anyway, so
// its slots are smaller.
constexpr LaneShape pair_lane(bool receives, bool tagged) {
  return {2, static_cast<u8>(receives), 8, tagged, 0, tagged ? 1024U : 4096U, 128 * kKiB};
}

// Where a member's memory is mapped in this rank's address space.
//
// For a member on another host, this rank's outbox and remote staging stand in; see ProxyLaneState.
// An unused entry of a sparse lane looks like a remote member whose outbox is this rank's own
// inbox. The rank then reads back its own headers, so that entry never causes a wait or a mismatch.
struct Peer {
  std::byte* inbox;
  std::byte* heap;  // The base of the offset in its staging advert.
  u32 tag_messages_sent;
  u32 tag_messages_taken;
  bool is_remote;

  // The index under which `inbox` holds the edge from `self` to this member, whose index is
  // `index`. An inbox is indexed by sender, and an outbox by receiver.
  UNJAM_PORTABLE u32 from(u32 self, u32 index) const { return is_remote ? index : self; }
};

// Where a member's Simple staging is. It is in host memory, and the host writes it once.
struct StagingAdvert {
  u64 local;  // See Header::advert. Storing it publishes `remote`.
  // The address of the slots for messages from remote members, if the edges before the first of
  // those were there too. The slots for messages to them are remote_staging_bytes() further on.
  u64 remote;
};

}  // namespace unjam::core

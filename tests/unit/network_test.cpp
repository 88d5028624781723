// The parts of the network transport that need no network.

#include <gtest/gtest.h>
#include <sys/socket.h>

#include <cstring>
#include <numeric>
#include <random>

#include "base/name_list.hpp"
#include "transport/net/connection.hpp"
#include "transport/net/handshake.hpp"
#include "transport/net/root.hpp"
#include "transport/net/send_thread.hpp"
#include "transport/wire/frame_reader.hpp"

namespace unjam::core {
namespace {

// As `openssl mac SIPHASH` gives them.
TEST(Secret, IsSipHash) {
  const Key key{0x0706050403020100, 0x0f0e0d0c0b0a0908};
  std::string bytes(15, '\0');
  std::iota(bytes.begin(), bytes.end(), 0);
  EXPECT_EQ(siphash(key, ""), (Key{0xe6a825ba047f81a3, 0x930255c71472f66d}));
  EXPECT_EQ(siphash(key, bytes), (Key{0x11a8b03399e99354, 0xd9c3cf970fec087e}));
}

// Returns whether both ends accept. `flipped` is a bit to change on the way, if there are so many.
bool shake_hands(Handshake caller, Handshake callee, std::size_t flipped = ~std::size_t{0}) {
  std::string bytes(callee.challenge());
  std::array states{Handshake::State::kUnderWay, Handshake::State::kUnderWay};
  for (std::size_t turn = 0; turn < 3; ++turn) {
    if (flipped / 8 < bytes.size())
      bytes[flipped / 8] = static_cast<char>(bytes[flipped / 8] ^ 1 << flipped % 8);
    flipped -= 8 * bytes.size();
    std::string reply;
    for (const char byte : bytes)
      states[turn % 2] = (turn % 2 == 0 ? caller : callee).take({&byte, 1}, reply);
    bytes = reply;
  }
  return states[0] == Handshake::State::kDone && states[1] == Handshake::State::kDone;
}

TEST(Handshake, AdmitsOnlyTheRightSecretRankAndProtocol) {
  const Handshake caller({1, 2}, {3, kProtocol, 7}, 5);
  const auto callee = [](Key secret, u32 rank, u32 protocol) {
    return Handshake(secret, {rank, protocol, 8}, Handshake::kAnyone);
  };
  EXPECT_TRUE(shake_hands(caller, callee({1, 2}, 5, kProtocol)));
  EXPECT_FALSE(shake_hands(caller, callee({1, 3}, 5, kProtocol)));
  EXPECT_FALSE(shake_hands(caller, callee({1, 2}, 4, kProtocol)));
  EXPECT_FALSE(shake_hands(caller, callee({1, 2}, 5, kProtocol + 1)));
  for (std::size_t bit = 0; bit < 8 * std::size_t{104}; ++bit) {
    EXPECT_FALSE(shake_hands(caller, callee({1, 2}, 5, kProtocol), bit)) << bit;
  }
}

TEST(Interfaces, AreChosenAsNcclDoes) {
  EXPECT_TRUE(selects("ib,eth", "eth10"));
  EXPECT_FALSE(selects("=eth1", "eth10"));
  EXPECT_TRUE(selects("=eth0,eth1:1", "eth1"));
  EXPECT_FALSE(selects("^docker,lo", "docker0"));
  EXPECT_TRUE(selects("^=eth1", "eth10"));
  EXPECT_FALSE(selects(",", "eth0"));
  EXPECT_TRUE(selects("=mlx5_0:1,mlx5_0:2", "mlx5_0", 2));
  EXPECT_FALSE(selects("mlx5:1", "mlx5_0", 2));
  EXPECT_TRUE(selects("^mlx5:1", "mlx5_0", 2));
  EXPECT_TRUE(selects("mlx5_0::3", "mlx5_0", 2));
}

Address address_of(const char* text) {
  Address address = resolve(text, 1, "a test").at(0);
  address.prefix_bits = 120;
  return address;
}

TEST(Routes, PairInterfacesOfOneSubnet) {
  const std::vector<Interface> own{
      {"a", address_of("10.0.0.1")}, {"b", address_of("10.0.0.2")}, {"c", address_of("fd00::1")}};
  const auto routes_to = [&](const std::vector<Address>& theirs) {
    std::string text;
    for (const Route& route : routes_between(own, theirs)) text += route.text() + ";";
    return text;
  };
  EXPECT_EQ(routes_to({address_of("fd00::2"), address_of("10.0.0.3"), address_of("10.0.1.3"),
                       address_of("10.0.0.4")}),
            "[fd00::2]:1 over c;10.0.0.3:1 over a;10.0.0.4:1 over b;");
  EXPECT_EQ(routes_to({address_of("10.0.0.1"), address_of("10.0.1.3")}), "10.0.1.3:1;");
  EXPECT_EQ(routes_to({address_of("10.0.0.1")}), "10.0.0.1:1 over a;");
}

TEST(Ids, FromOtherMakersHaveNoRoot) {
  EXPECT_EQ(root_in(make_id({{}, "lo", {}, {}})).addresses.size(), 1U);
  UniqueId id;
  EXPECT_TRUE(root_in(id).addresses.empty());
  id.bytes.fill(std::byte{1});
  EXPECT_TRUE(root_in(id).addresses.empty());
}

// One end of a tagged lane of two, with each of its memories in a block of exactly its size.
struct LaneEnd {
  explicit LaneEnd(u32 self, bool is_lazy = false)
      : shape{2, static_cast<u8>(self), 2, true, 1, 64, 4096},
        inbox(shape.inbox_bytes()),
        outbox(shape.inbox_bytes()),
        staging(2 * shape.staging_bytes()),
        lane_state(
            {7, shape, inbox.data(), outbox.data(), true, true, {{1 - self, 1 - self}}, is_lazy}),
        session(static_cast<int>(1 - self), lane_states) {
    lane_state.set_staging(staging.data());
  }

  void send_simple(u32 message, std::byte value) {
    const u32 peer = 1 - shape.self;
    std::fill_n(shape.simple_slot(&staging[shape.staging_bytes()], 1, peer, shape.self, message),
                4000, value);
    shape.control(outbox.data(), 1, peer).slot_bytes[message % kSlots] = 4000;
    shape.control(outbox.data(), 1, peer).simple_progress = pack(message + 1, 0);
    session.collect(lane_state, 0);
  }
  void send_header(u32 turn) {
    shape.control(outbox.data(), 1, 1 - shape.self).header[turn % kSlots].fill(flagged(turn, 5));
    session.collect(lane_state, 0);
  }
  bool is_delivered(u32 turn) {
    shape.control(outbox.data(), 1, shape.self).delivery() = delivery_of(turn);
    session.collect(lane_state, 0);
    return shape.control(inbox.data(), 1, 1 - shape.self).delivery() == delivery_of(turn);
  }
  u32 simple_messages() {
    return high_half(shape.control(inbox.data(), 1, 1 - shape.self).simple_progress);
  }
  std::byte* slot(u32 message) {
    return shape.simple_slot(staging.data(), 1, 1 - shape.self, shape.self, message);
  }

  void take(const Session::Frame& frame) {
    session.check(frame.header);
    const bool is_piece = frame.header.kind == FrameKind::kPiece;
    std::byte* const target = is_piece ? session.target_of(frame.header) : nullptr;
    if (target != nullptr) std::copy_n(frame.body, frame.header.bytes, target);
    session.receive(frame.header, frame.own_body, Clock::now());
  }

  void report(u64 progress) {
    shape.control(outbox.data(), 0, 1 - shape.self).ll_progress = progress;
    session.collect(lane_state, 0);
  }
  u64 reported() { return shape.control(inbox.data(), 0, 1 - shape.self).ll_progress; }
  void take_from(LaneEnd& other) {
    while (const auto frame = other.session.next_for(other.rail, Clock::now())) take(*frame);
  }

  LaneShape shape;
  std::vector<std::byte> inbox;
  std::vector<std::byte> outbox;
  std::vector<std::byte> staging;
  ProxyLaneState lane_state;
  ProxyLanes lane_states{{7, &lane_state}};
  Session session;
  Carrier rail;
};

TEST(Session, AFrameTakesEffectInOrderAndOnce) {
  LaneEnd sender(0);
  LaneEnd receiver(1);
  std::array<Carrier, 2> rails{};
  sender.send_simple(0, std::byte{1});
  const auto delayed = sender.session.next_for(rails[0], Clock::now());
  sender.send_simple(1, std::byte{2});
  receiver.take(*sender.session.next_for(rails[1], Clock::now()));
  EXPECT_EQ(receiver.simple_messages(), 0U);

  sender.session.note_failed(rails[0]);
  receiver.take(*sender.session.next_for(rails[1], Clock::now()));
  EXPECT_EQ(receiver.simple_messages(), 2U);
  EXPECT_EQ(receiver.slot(0)[3999], std::byte{1});
  EXPECT_FALSE(sender.session.is_flushed());
  sender.take(*receiver.session.next_for(rails[1], receiver.session.ack_due()));
  EXPECT_TRUE(sender.session.is_flushed());

  // The failed rail delivers after all, when the slot has a later message.
  sender.send_simple(2, std::byte{3});
  receiver.take(*sender.session.next_for(rails[1], Clock::now()));
  receiver.take(*delayed);
  EXPECT_EQ(receiver.simple_messages(), 3U);
  EXPECT_EQ(receiver.slot(2)[0], std::byte{3});
}

TEST(Session, MessagesOvertakeQueuedPieces) {
  LaneEnd sender(0);
  sender.send_simple(0, std::byte{1});
  sender.session.send({Topic::kSnapshotRequest, ""});
  for (const FrameKind kind : {FrameKind::kMessage, FrameKind::kPiece}) {
    EXPECT_EQ(sender.session.next_for(sender.rail, Clock::now())->header.kind, kind);
  }
}

TEST(Session, AWorkItemEndsWhenItsHeaderAndItsPiecesAreAcknowledged) {
  LaneEnd sender(0);
  LaneEnd receiver(1);
  sender.send_header(0);
  sender.send_simple(0, std::byte{1});
  sender.send_simple(1, std::byte{2});
  for (int frame = 0; frame < 3; ++frame) {
    EXPECT_FALSE(sender.is_delivered(0)) << frame;
    receiver.take(*sender.session.next_for(sender.rail, Clock::now()));
    EXPECT_FALSE(sender.is_delivered(0)) << frame;
    // Only the last piece needs an answer at once.
    EXPECT_EQ(receiver.session.ack_due() <= Clock::time_point(), frame != 1);
    sender.take(*receiver.session.next_for(receiver.rail, receiver.session.ack_due()));
  }
  EXPECT_TRUE(sender.is_delivered(0));
  sender.send_header(1);
  EXPECT_FALSE(sender.is_delivered(1));
}

TEST(Session, AWorkItemWaitsForTheEndOfTheLastTurnButNotForItsOwnCredits) {
  LaneEnd sender(0);
  LaneEnd receiver(1);
  const auto report = [&](u64 progress) {
    sender.shape.control(sender.outbox.data(), 1, 1).ll_progress = progress;
  };
  report(pack(0, 1));
  EXPECT_TRUE(sender.is_delivered(0));
  report(pack(1, 1));
  EXPECT_FALSE(sender.is_delivered(1));
  sender.send_header(1);
  receiver.take_from(sender);
  sender.take_from(receiver);
  EXPECT_TRUE(sender.is_delivered(1));
}

TEST(Session, WhatIsParkedIsAcknowledged) {
  LaneEnd sender(0, true);
  LaneEnd receiver(1, true);
  const ProxyLanes lane_states = std::exchange(receiver.lane_states, {});
  sender.send_header(0);
  receiver.take_from(sender);
  sender.take_from(receiver);
  EXPECT_TRUE(sender.is_delivered(0));
  receiver.lane_states = lane_states;
  receiver.session.apply_parked(7);
  EXPECT_EQ(receiver.shape.control(receiver.inbox.data(), 1, 0).header[0].back(), flagged(0, 5));
}

TEST(Session, NothingIsOwedToAPeerThatHasEnded) {
  LaneEnd sender(0);
  sender.send_header(0);
  EXPECT_FALSE(sender.is_delivered(0));
  sender.session.note_peer_ended();
  for (u32 channel = 0; channel < sender.shape.channels; ++channel) {
    EXPECT_EQ(sender.shape.control(sender.inbox.data(), channel, 1).delivery(), kNothingOwed);
  }
}

TEST(Session, TheEndOfAWorkItemWaitsBrieflyForAnotherFrame) {
  LaneEnd sender(0);
  const auto now = Clock::now();
  sender.report(pack(1, 1));
  EXPECT_EQ(sender.session.next_for(sender.rail, now), nullptr);
  EXPECT_FALSE(sender.session.is_flushed());
  EXPECT_LT(sender.session.ack_due(), now + std::chrono::milliseconds(1));
  EXPECT_NE(sender.session.next_for(sender.rail, sender.session.ack_due()), nullptr);

  // A credit in the middle of a work item goes at once, and takes the other along.
  LaneEnd busy(0);
  LaneEnd receiver(1);
  busy.report(pack(1, 1));
  busy.report(pack(1, 2));
  receiver.take(*busy.session.next_for(busy.rail, now));
  EXPECT_EQ(receiver.reported(), pack(1, 2));
}

TEST(SendThread, DeliversAParcelThatTheSocketTakesInParts) {
  std::array<int, 2> ends{};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()), 0);
  const File local(ends[0]);
  const File remote(ends[1]);
  const int room = 4096;
  ASSERT_EQ(setsockopt(local.get(), SOL_SOCKET, SO_SNDBUF, &room, sizeof room), 0);

  LaneEnd sender(0);
  SendBatch batch;
  std::string expected;
  for (u32 message = 0; message < SendBatch::kMaxFrames; ++message) {
    sender.session.send({Topic::kGroupFailed, std::string(4000, static_cast<char>(message))});
    const auto frame = sender.session.next_for(sender.rail, Clock::now());
    expected += std::string(bytes_of(frame->header)) + frame->own_body;
    batch.add(frame);
  }
  std::string received;
  std::atomic<int> returns = 0;
  int tasks = 0;
  for (SendThread send_thread([&] { ++returns; }); batch.frames() != 0; ++tasks) {
    ASSERT_EQ(batch.bytes_left(), expected.size() - received.size());
    const std::unique_ptr<SendRequest> request = send_thread.send(local.get(), batch);
    ASSERT_NE(request, nullptr);
    while (!request->result()) yield_thread();
    ASSERT_GT(*request->result(), 0);
    batch.note_taken(*request->result());
    std::string bytes(expected.size(), '\0');
    received += bytes.substr(0, read(remote.get(), bytes.data(), bytes.size()));
  }
  EXPECT_EQ(received, expected);
  EXPECT_GT(tasks, 1);
  EXPECT_EQ(returns, tasks);
}

TEST(Connection, StillReadsWhatHadArrivedWhenAWriteFails) {
  std::array<int, 2> ends{};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()), 0);
  const Key secret{1, 2};
  Connection local(UnsharedFile{File{ends[0]}}, {}, {secret, {1, kProtocol, 7}, 0}, true);
  std::optional<Connection> remote(std::in_place, UnsharedFile(File(ends[1])), Address(),
                                   Handshake(secret, {0, kProtocol, 8}, Handshake::kAnyone), false);
  for (int round = 0; round < 8; ++round) {
    for (Connection* end : {&local, &*remote})
      end->authenticate([](const Identity&) { return true; });
  }
  ASSERT_TRUE(local.is_authenticated() && remote->is_authenticated());

  // More than one call of read() takes.
  constexpr std::size_t kMessages = 20;
  LaneEnd sender(0);
  for (std::size_t i = 0; i < kMessages; ++i) {
    sender.session.send({Topic::kGroupFailed, std::string(4000, 'x')});
    ASSERT_TRUE(remote->write(sender.session, Clock::now(), nullptr));
  }
  remote.reset();
  LaneEnd receiver(1);
  receiver.session.send({Topic::kSnapshotRequest, ""});
  local.write(receiver.session, Clock::now(), nullptr);
  ASSERT_EQ(local.error(), EPIPE);
  local.drain(receiver.session, Clock::now());
  EXPECT_EQ(receiver.session.delivered().size(), kMessages);
  EXPECT_EQ(local.error(), EPIPE);
}

TEST(Session, ParksOnlyWhatComesBeforeALazyLaneIsMade) {
  LaneEnd sender(0, true);
  LaneEnd receiver(1, true);
  const auto arrives_without_the_lane = [&](u64 progress, bool drops) {
    const ProxyLanes lane_states = std::exchange(receiver.lane_states, {});
    sender.report(progress);
    receiver.take_from(sender);
    if (drops) receiver.session.drop_parked(7);
    receiver.lane_states = lane_states;
    receiver.session.apply_parked(7);
    return receiver.reported() == progress;
  };
  EXPECT_FALSE(arrives_without_the_lane(1, true));
  EXPECT_TRUE(arrives_without_the_lane(2, false));
  receiver.report(1);
  sender.take_from(receiver);
  EXPECT_FALSE(arrives_without_the_lane(3, false));  // It has had the lane, and let it go.
}

TEST(Session, RefusesToParkWithoutEnd) {
  LaneEnd sender(0, true);
  LaneEnd receiver(1, true);
  receiver.lane_states.clear();
  for (u64 progress = 1; progress < 70'000; ++progress) sender.report(progress);
  EXPECT_THROW(receiver.take_from(sender), Malformed);
}

// What a sound rank sends when it uses every kind of frame and record.
std::string sound_bytes() {
  LaneEnd sender(0);
  sender.session.send({Topic::kGroupFailed, "words"});
  EdgeControl& control = sender.shape.control(sender.outbox.data(), 0, 1);
  control.header[0].fill(flagged(0, 5));
  control.ll_progress = control.simple_progress = 1;
  std::fill_n(sender.shape.ll_slots(sender.outbox.data(), 0, 1, 0), 16, flagged(0, 6));
  sender.shape.mailbox(sender.outbox.data(), 1).tag_messages[0].fill(flagged(0, 7));
  sender.shape.mailbox(sender.outbox.data(), 1).taken = 1;
  sender.send_simple(0, std::byte{8});
  std::string bytes;
  while (const auto frame = sender.session.next_for(sender.rail, Clock::now())) {
    bytes += bytes_of(frame->header);
    bytes.append(reinterpret_cast<const char*>(frame->body), frame->header.bytes);
  }
  return bytes;
}

// AddressSanitizer checks where the bytes went.
TEST(Decoders, SurviveMutatedBytes) {
  const std::string sound = sound_bytes();
  const std::size_t structured = sound.size() - 4000;
  std::mt19937 random(1);
  int refusals = 0;
  constexpr int kRounds = 5000;
  for (int round = 0; round < kRounds; ++round) {
    std::string bytes = sound;
    for (int i = 0; i < round % 4; ++i) {
      bytes[random() % structured] = static_cast<char>(random() >> random() % 32);
    }
    LaneEnd receiver(1);
    FrameReader reader;
    try {
      for (std::size_t at = 0, length = 0; at < bytes.size(); at += length) {
        length = 1 + random() % 300;
        reader.consume(std::string_view(bytes).substr(at, length), receiver.session, Clock::now());
      }
    } catch (const Malformed&) {
      ++refusals;
    }
    ASSERT_EQ(std::ranges::count(receiver.outbox, std::byte{0}), std::ssize(receiver.outbox));
    if (round % 4 != 0) continue;
    ASSERT_EQ(receiver.simple_messages(), 1U);
    ASSERT_EQ(receiver.session.delivered().at(0).body, "words");
    ASSERT_EQ(receiver.shape.mailbox(receiver.inbox.data(), 0).tag_messages[0][2], flagged(0, 7));
  }
  EXPECT_GT(refusals, kRounds / 10);
}

}  // namespace
}  // namespace unjam::core

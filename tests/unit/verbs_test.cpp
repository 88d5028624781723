// RDMA links over a model of HCAs that delay, cut and refuse as a seed says.

#include <gtest/gtest.h>

#include <bit>
#include <cstring>
#include <list>
#include <random>

#include "transport/verbs/links.hpp"

namespace unjam::core::verbs {
namespace {

Address gid_of(const char* text, u16 prefix_bits = 120) {
  Address address = resolve(text, 0, "a test").at(0);
  address.prefix_bits = prefix_bits;
  return address;
}

TEST(Gids, TheOneThatIsRoutedIsChosen) {
  std::vector<GidEntry> table{{0, gid_of("fe80::1"), false}, {1, gid_of("10.0.0.1"), false},
                              {2, gid_of("fe80::1"), true},  {3, gid_of("169.254.0.1"), true},
                              {4, gid_of("fd00::1"), true},  {5, gid_of("10.0.0.1"), true},
                              {6, gid_of("10.9.0.1"), true}};
  for (const u32 best : {5, 5, 4, 2, 2, 0, 0}) {
    EXPECT_EQ(best_gid(table).value().index, best) << table.size();
    table.pop_back();
  }
  EXPECT_FALSE(best_gid(table));
}

PortInfo roce(const char* gid, bool is_near = false) { return {{gid_of(gid), 0, 1, 5}, is_near}; }
PortInfo infiniband(bool is_near = false) { return {{gid_of("fe80::1", 64), 7, 0, 5}, is_near}; }

std::string pairs_between(const std::vector<PortInfo>& one, const std::vector<PortInfo>& other) {
  std::string text;
  std::string seen_from_the_other;
  for (const auto& [own, theirs] : pair_ports(one, other, true)) {
    text += std::to_string(own) + std::to_string(theirs) + " ";
  }
  for (const auto& [own, theirs] : pair_ports(other, one, false)) {
    seen_from_the_other += std::to_string(theirs) + std::to_string(own) + " ";
  }
  EXPECT_EQ(text, seen_from_the_other);
  return text;
}

TEST(Ports, ArePairedBySubnetOrElseByIndex) {
  const std::vector own{roce("10.0.0.1"), roce("10.1.0.1")};
  EXPECT_EQ(pairs_between(own, {roce("10.1.0.2"), roce("10.0.0.2")}), "01 10 ");
  EXPECT_EQ(pairs_between(own, {roce("10.7.0.2"), roce("10.1.0.2")}), "11 00 ");
  EXPECT_EQ(pairs_between(own, {roce("10.1.0.2")}), "10 ");
  EXPECT_EQ(pairs_between(own, {roce("10.7.0.2"), roce("10.8.0.2")}), "00 11 ");
  EXPECT_EQ(pairs_between(own, {roce("fd00::2"), infiniband()}), "");
  EXPECT_EQ(pairs_between({infiniband()}, {infiniband(), infiniband()}), "00 01 ");
  EXPECT_EQ(pairs_between({infiniband(true), infiniband()}, {infiniband(), infiniband(true)}),
            "00 11 01 ");
}

TEST(Ports, ThatShareASubnetHideNoRoutedOnes) {
  EXPECT_EQ(pairs_between({roce("10.9.0.1"), roce("10.0.0.1", true), roce("10.1.0.1")},
                          {roce("10.9.0.2"), roce("10.2.0.2"), roce("10.3.0.2", true)}),
            "00 11 22 12 ");
}

TEST(Ports, WithLinkLocalGidsAreTheLastResort) {
  const std::vector own{roce("fe80::1"), roce("fd00::1")};
  EXPECT_EQ(pairs_between(own, {roce("fe80::2"), roce("fd01::2")}), "11 ");
  EXPECT_EQ(pairs_between(own, {roce("fe80::2"), roce("10.0.0.2")}), "00 ");
}

constexpr u32 kRails = 2;
constexpr u32 kStagingKey = 1;

class ModelPair;

// What both ends' HCAs share.
struct Wires {
  explicit Wires(u32 seed) : random(seed) {}
  bool chance(u32 percent) { return random() % 100 < percent; }

  std::mt19937 random;
  std::map<u32, ModelPair*> pairs;  // By number.
  u32 next_number = 1;
  std::array<bool, kRails> is_cut{};
  u32 ports_to_gpu = 0b11;
  // A write that has left its queue pair, which may be gone by the time it lands.
  std::list<std::function<void()>> stragglers;
  std::function<void(u64 address, std::byte first)> on_placing;
  u64 zero_copy_bytes = 0;
  u64 writes = 0;
  u64 signals = 0;
};

class ModelPair final : public QueuePair {
 public:
  ModelPair(Wires& wires, u32 rail, std::deque<std::function<void()>>& on_the_bus, bool on_device)
      : wires_(wires), rail_(rail), on_the_bus_(on_the_bus), on_device_(on_device) {
    address_.ring = std::bit_cast<u64>(incoming_.data());
    wires_.pairs[address_.number = wires_.next_number++] = this;
  }
  ~ModelPair() override { wires_.pairs.erase(address_.number); }

  const QueueAddress& address() const override { return address_; }
  bool connect(const QueueAddress& remote) override { return remote_ = remote.number, true; }
  std::byte* outgoing() override { return outgoing_.data(); }
  const std::byte* incoming() override { return incoming_.data(); }
  bool arm() override { return false; }

  void post(std::span<const Write> writes) override {
    posted_.insert(posted_.end(), writes.begin(), writes.end());
    EXPECT_LE(unconfirmed_ += writes.size(), kMaxWrites);
  }
  bool flush() override {
    EXPECT_FALSE(std::exchange(is_flushing_, true));
    return true;
  }
  void poll(std::vector<Completion>& completions) override {
    completions = std::exchange(completions_, {});
    if (has_failed_) throw Fault("cut");
  }

  void fail() { has_failed_ = true; }

  // Does one piece of the HCA's work.
  void step() {
    if (std::exchange(is_flushing_, false)) {
      for (; !on_the_bus_.empty(); on_the_bus_.pop_front()) on_the_bus_.front()();
      completions_.push_back({Completion::kFlushed, 0});
    }
    if (posted_.empty() || has_failed_) return;
    const Write write = posted_.front();
    const auto arrival = [&wires = wires_, write, to = remote_,
                          bytes = std::vector(write.from, write.from + write.bytes)] {
      if (wires.pairs.contains(to)) wires.pairs[to]->take(write, bytes);
    };
    if (wires_.is_cut.at(rail_) || !wires_.pairs.contains(remote_)) {
      has_failed_ = wires_.chance(10);
      if (has_failed_) wires_.stragglers.emplace_back(arrival);
      return;
    }
    arrival();
    posted_.pop_front();
    ++wires_.writes, ++unsignalled_;
    if (!write.is_signalled) return;
    ++wires_.signals;
    unconfirmed_ -= std::exchange(unsignalled_, 0);
    completions_.push_back({Completion::kWritten, 0});
  }

 private:
  void take(const Write& write, const std::vector<std::byte>& bytes) {
    const auto land = [write, bytes] {
      std::ranges::copy(bytes, std::bit_cast<std::byte*>(write.to));
    };
    if (write.to_key == kStagingKey) {
      EXPECT_TRUE(!on_device_ || contains(wires_.ports_to_gpu, rail_));
      wires_.zero_copy_bytes += write.bytes;
      wires_.on_placing(write.to, bytes.front());
    }
    if (write.to_key == kStagingKey && on_device_) return on_the_bus_.emplace_back(land), void();
    land();
    if (write.immediate) completions_.push_back({Completion::kArrived, *write.immediate});
  }

  Wires& wires_;
  u32 rail_;
  std::deque<std::function<void()>>& on_the_bus_;
  bool on_device_;
  QueueAddress address_{};
  u32 remote_ = 0;
  std::vector<std::byte> incoming_ = std::vector<std::byte>(kRingBytes);
  std::vector<std::byte> outgoing_ = incoming_;
  std::deque<Write> posted_;
  std::size_t unconfirmed_ = 0;
  std::size_t unsignalled_ = 0;
  std::vector<Completion> completions_;
  bool is_flushing_ = false;
  bool has_failed_ = false;
};

struct ModelFabric final : Fabric {
  ModelFabric(Wires& shared, bool is_gpu) : wires(shared), on_device(is_gpu) {}

  const std::vector<Port>& ports() const override { return own_ports; }
  Nanoseconds time_to_give_up() const override { return std::chrono::seconds(2); }
  void run_async(u32 /*port*/, std::function<void()> task) override {
    tasks.push_back(std::move(task));
  }
  std::unique_ptr<QueuePair> make_queue_pair(u32 port, int /*peer*/) override {
    return std::make_unique<ModelPair>(wires, port, on_the_bus, on_device);
  }
  bool reaches_device_memory() const override { return on_device; }
  std::shared_ptr<const StagingKeys> register_staging(const StagingMemory& /*staging*/,
                                                      std::span<const int> /*peers*/) override {
    return std::make_shared<StagingKeys>(
        StagingKeys{{kStagingKey, kStagingKey}, {}, on_device ? wires.ports_to_gpu : 0b11});
  }
  int descriptor() const override { return -1; }
  void take_events() override {}

  Wires& wires;
  bool on_device;
  std::vector<Port> own_ports{{"a", 1, roce("10.0.0.1").address},
                              {"b", 1, roce("10.1.0.1").address}};
  std::deque<std::function<void()>> tasks;
  std::deque<std::function<void()>> on_the_bus;  // Writes that only a flush brings to the GPU.
};

// A rank with one lane, on which it sends numbered Simple messages and checks those that it gets.
struct ModelRank {
  static constexpr LaneShape kShape{2, 0, 1, false, 1, 64, 6000};
  static constexpr u32 kMessagesInAWorkItem = 10;

  ModelRank(Wires& wires, u32 rank, Where where)
      : self(rank),
        peer(1 - rank),
        fabric(wires, where == Where::kDevice),
        local{rank, std::chrono::hours(1), {}, &fabric},
        keys(fabric.register_staging({nullptr, 0, where}, {})),
        lane_state({7, shape(), inbox.data(), outbox.data(), true, true, {{peer, peer}}}),
        session(static_cast<int>(peer), lane_states),
        links(static_cast<int>(peer), local, session) {
    lane_state.set_staging(staging.data(), where, keys.get());
    session.send(lane_state.region_for(0));
    session.send({Topic::kSnapshotRequest, ""});  // Stands for the offer of its staging.
    links.want(true);
  }

  LaneShape shape() const {
    LaneShape own = kShape;
    own.self = static_cast<u8>(self);
    return own;
  }

  u64 delivered() { return shape().control(inbox.data(), 0, peer).delivery(); }
  u32 published() { return high_half(shape().control(inbox.data(), 0, peer).simple_progress); }

  void run_daemon(u32 messages) {
    const u64 progress = shape().control(inbox.data(), 0, peer).simple_progress;
    EdgeControl& control = shape().control(outbox.data(), 0, peer);
    u64& requested = shape().control(outbox.data(), 0, self).delivery();
    if (taken != high_half(progress)) {
      std::byte* const slot = shape().simple_slot(staging.data(), 0, peer, self, taken);
      ASSERT_EQ(std::count(slot, slot + kShape.simple_slot_bytes, std::byte(taken)),
                kShape.simple_slot_bytes)
          << "message " << taken;
      ++taken;
    }
    if (!session.delivered().empty() && sent < messages && sent - low_half(progress) < kSlots &&
        delivered() == requested) {
      std::fill_n(shape().simple_slot(&staging[kShape.staging_bytes()], 0, peer, self, sent),
                  kShape.simple_slot_bytes, std::byte(sent));
      control.slot_bytes[sent++ % kSlots] = kShape.simple_slot_bytes;
    }
    control.simple_progress = pack(sent, taken);
    if (sent % kMessagesInAWorkItem == 0) requested = sent / kMessagesInAWorkItem;
    if (!lane_states.empty()) session.collect(lane_state, 0);
  }

  void run_proxy(Clock::time_point now) {
    Clock::time_point next = Clock::time_point::max();
    links.read(now, next);
    for (int round = 0; round < 4 && links.write(now); ++round) continue;
    links.post(now, next);
    tcp.is_spare = links.any_is_up();
    if (const auto frame = session.next_for(tcp, now)) {
      std::string& bytes = on_tcp.emplace_back(bytes_of(frame->header));
      bytes.append(reinterpret_cast<const char*>(frame->body), frame->header.bytes);
    }
  }

  u32 self;
  u32 peer;
  ModelFabric fabric;
  verbs::Local local;
  std::vector<std::byte> inbox = std::vector<std::byte>(kShape.inbox_bytes());
  std::vector<std::byte> outbox = inbox;
  std::vector<std::byte> staging = std::vector<std::byte>(2 * kShape.staging_bytes());
  std::shared_ptr<const StagingKeys> keys;
  ProxyLaneState lane_state;
  ProxyLanes lane_states{{7, &lane_state}};
  Session session;
  Links links;
  Carrier tcp;
  std::deque<std::string> on_tcp;
  u32 sent = 0;
  u32 taken = 0;
};

struct ModelJob {
  ModelJob(u32 seed, Where second, u32 ports_to_gpu = 0b11) : wires(seed) {
    wires.ports_to_gpu = ports_to_gpu;
    ranks.emplace_back(wires, 0, Where::kHost);
    ranks.emplace_back(wires, 1, second);
    // It would rarely be late enough to show in the data.
    wires.on_placing = [this](u64 address, std::byte message) {
      const bool is_first =
          address - std::bit_cast<u64>(ranks[0].staging.data()) < ranks[0].staging.size();
      ModelRank& rank = ranks[is_first ? 0 : 1];
      EXPECT_LT(static_cast<u8>(static_cast<u32>(message) - rank.published()), kSlots)
          << "written again";
    };
  }

  template <class List>
  static void run_first(List& list) {
    if (!list.empty()) list.front()(), list.pop_front();
  }

  // Each part has a pace of its own, so that any can be far behind.
  void step(u32 messages) {
    now += std::chrono::milliseconds(1);
    if (wires.random() % 200 == 0) pace.at(wires.random() % pace.size()) = 2 + wires.random() % 99;
    for (ModelRank& rank : ranks) {
      if (wires.chance(pace[rank.self])) rank.run_daemon(messages);
      if (ModelRank& peer = ranks[rank.peer]; !peer.lane_states.empty()) {
        EXPECT_LE(rank.delivered() * ModelRank::kMessagesInAWorkItem, peer.published())
            << "a work item has ended before its messages arrived";
      }
      if (wires.chance(pace[2 + rank.self])) rank.run_proxy(now);
      if (wires.chance(20)) run_first(rank.fabric.tasks);
      if (rank.on_tcp.empty() || !wires.chance(pace[4])) continue;
      FrameReader().consume(garble(rank.on_tcp.front()), ranks[rank.peer].session, now);
      rank.on_tcp.pop_front();
    }
    for (const auto& [number, pair] : wires.pairs) {
      if (wires.chance(pace[5 + number % 3])) pair->step();
    }
    if (wires.chance(1)) run_first(wires.stragglers);
  }

  void cause_trouble() {
    for (bool& is_cut : wires.is_cut) is_cut ^= wires.random() % (is_cut ? 100 : 300) == 0;
    ModelRank& rank = ranks[wires.random() % 2];
    if (wires.random() % 100 == 0) rank.session.note_failed(rank.tcp);  // Its bytes still arrive.
    if (wires.random() % 40 == 0) rank.links.want(!wires.chance(3));
  }

  bool has_finished(u32 messages) const {
    return std::ranges::all_of(ranks, [&](const ModelRank& rank) {
      return rank.taken == messages && rank.session.is_flushed();
    });
  }

  Wires wires;
  std::deque<ModelRank> ranks;
  std::array<u32, 8> pace{50, 50, 50, 50, 50, 50, 50, 50};
  Clock::time_point now{std::chrono::hours(1)};
  std::function<std::string(const std::string&)> garble = std::identity();
};

// The links log each fault.
struct Hush {
  Hush() { testing::internal::CaptureStderr(); }
  Hush(const Hush&) = delete;
  Hush& operator=(const Hush&) = delete;
  ~Hush() { testing::internal::GetCapturedStderr(); }
};

TEST(Links, LoseNothingAndApplyNothingTwiceWhateverFails) {
  constexpr u32 kMessages = 150;
  const Hush hush;
  u64 zero_copy_bytes = 0;
  u64 queue_pairs = 0;
  const char* const wanted = std::getenv("UNJAM_TEST_SEEDS");
  const u32 seeds = wanted != nullptr ? std::stoul(wanted) : 40;
  for (u32 seed = 0; seed < seeds; ++seed) {
    SCOPED_TRACE(seed);
    ModelJob job(seed, seed % 2 == 0 ? Where::kHost : Where::kDevice);
    for (int step = 0; !job.has_finished(kMessages); ++step) {
      ASSERT_LT(step, 1'000'000);
      job.cause_trouble();
      job.step(kMessages);
      if (HasFailure()) return;
    }
    zero_copy_bytes += job.wires.zero_copy_bytes;
    queue_pairs += job.wires.next_number;
  }
  EXPECT_GT(zero_copy_bytes, u64{seeds} * kMessages * ModelRank::kShape.simple_slot_bytes);
  EXPECT_GT(queue_pairs, 20 * seeds);
}

TEST(Links, SignalFewWritesAndCloseWhenOneEndIsDone) {
  ModelJob job(1, Where::kDevice);
  for (int step = 0; step < 100'000 && !job.has_finished(200); ++step) job.step(200);
  EXPECT_TRUE(job.has_finished(200));
  EXPECT_EQ(job.wires.zero_copy_bytes, 2 * 200 * ModelRank::kShape.simple_slot_bytes);
  EXPECT_LT(job.wires.signals, job.wires.writes / 8);
  EXPECT_EQ(job.wires.pairs.size(), 2 * kRails);
  job.ranks[0].links.want(false);
  for (int step = 0; step < 2000; ++step) job.step(200);
  EXPECT_TRUE(job.wires.pairs.empty());
}

TEST(Links, KeepPiecesOffAPortThatCannotReachTheGpu) {
  for (const char* nearest : {"", "a"}) {
    ModelJob job(1, Where::kDevice, 0b10);
    job.ranks[0].local.near_nics = {nearest};
    for (int step = 0; step < 100'000 && !job.has_finished(50); ++step) job.step(50);
    EXPECT_TRUE(job.has_finished(50));
    EXPECT_EQ(job.wires.zero_copy_bytes, 2 * 50 * ModelRank::kShape.simple_slot_bytes);
  }
}

TEST(Links, TakeWhatHadArrivedBeforeAFaultOrThePeersEnd) {
  for (const bool fails : {false, true}) {
    ModelJob job(1, Where::kHost);
    for (int step = 0; step < 500; ++step) job.step(0);
    ASSERT_TRUE(job.ranks[0].links.any_is_up());
    ModelRank& receiver = job.ranks[1];
    job.ranks[0].session.send({Topic::kGoodbye, ""});
    job.ranks[0].run_proxy(job.now);
    for (const auto& [number, pair] : job.wires.pairs) {
      pair->step();
      if (fails) pair->fail();
    }
    ASSERT_NE(receiver.session.delivered().back().topic, Topic::kGoodbye);
    receiver.links.drain(job.now);
    EXPECT_EQ(receiver.session.delivered().back().topic, Topic::kGoodbye);
  }
}

TEST(Links, AreNearestOnlyIfNearAtBothEnds) {
  for (const bool both : {false, true}) {
    ModelJob job(1, Where::kHost);
    job.ranks[0].local.near_nics = {"a"};
    job.ranks[1].local.near_nics = {both ? "a" : "b"};
    for (int step = 0; step < 500; ++step) job.step(0);
    EXPECT_TRUE(job.ranks[0].links.any_is_up());
    EXPECT_EQ(job.ranks[0].links.nearest_is_up(), both);
  }
}

TEST(Links, PlaceNothingOnceARevocationIsAnswered) {
  const Hush hush;
  u64 placed_meanwhile = 0;
  for (u32 seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    ModelJob job(seed, Where::kDevice);
    const auto step = [&] { job.cause_trouble(), job.step(100); };
    while (job.ranks[0].sent < 3 + seed) step();
    Session& session = job.ranks[1].session;
    job.ranks[1].lane_states.clear();
    session.forget(7);
    session.revoke(7);
    job.wires.on_placing = [&](u64 /*address*/, std::byte /*first*/) {
      EXPECT_TRUE(session.is_revoking(7));
      ++placed_meanwhile;
    };
    for (int steps = 0, after = 0; after < 300; after += session.is_revoking(7) ? 0 : 1) {
      ASSERT_LT(++steps, 100'000);
      step();
    }
  }
  EXPECT_GT(placed_meanwhile, 0U);
}

// The model takes any address on trust, so nothing is posted here.
TEST(Links, SurviveMutatedNotices) {
  const Hush hush;
  int refusals = 0;
  constexpr int kSeeds = 300;
  for (u32 seed = 0; seed < kSeeds; ++seed) {
    ModelJob job(seed, Where::kHost);
    job.wires.is_cut.fill(true);
    job.garble = [&](std::string bytes) {
      job.wires.stragglers.clear();
      if (bytes.size() == sizeof(FrameHeader)) return bytes;
      const std::size_t at = job.wires.random() % (bytes.size() - sizeof(FrameHeader));
      bytes[sizeof(FrameHeader) + at] = static_cast<char>(job.wires.random());
      return bytes;
    };
    job.pace = {0, 0, 100, 100, 100, 0, 0, 0};
    try {
      for (int step = 0; step < 30; ++step) job.step(0);
    } catch (const Malformed&) {
      ++refusals;
    }
  }
  EXPECT_GT(refusals, kSeeds / 10);
}

}  // namespace
}  // namespace unjam::core::verbs

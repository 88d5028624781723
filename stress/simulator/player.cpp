#include "stress/simulator/player.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "host_api/handles.hpp"
#include "stress/simulator/buffers.hpp"
#include "stress/simulator/device.hpp"
#include "stress/simulator/memory.hpp"
#include "stress/simulator/network.hpp"

namespace unjam::simulator {
namespace {

// Every call could time out in turn.
constexpr std::chrono::seconds kLongestRun{120};

// What the ranks share.
struct Stage {
  Stage(const Program& to_play, u64 seed)
      : program(to_play),
        world(seed, program.hosts, program.is_large()),
        network(world, program.hosts, program.is_large(), program.has_changing_rates) {}

  void await_begin() {
    world.await(this, [&] { return prepared == program.ranks(); });
  }

  // From a fiber of no rank.
  void kill(int rank) {
    world.kill(rank);
    network.hang_up(rank);
  }

  const Program& program;
  World world;
  Network network;
  int prepared = 0;
  Record record;
};

class Player {
 public:
  Player(Stage& stage, int rank)
      : stage_(stage),
        program_(stage.program),
        world_(stage.world),
        rank_(rank),
        gpu_(world_, rank, program_.hardware) {}

  void run() {
    prepare();
    const u32 watchdog = world_.start(rank_, World::Kind::kService, [this] { watch(); });
    std::vector<u32> others;
    for (const Thread& thread : std::span(program_.threads[rank_]).subspan(1)) {
      others.push_back(world_.start(rank_, World::Kind::kProgram, [&] { play(thread); }));
    }
    play(program_.threads[rank_].front());
    for (const u32 thread : others) world_.join(thread);

    if (program_.exit_abruptly.contains(rank_)) return exit_abruptly();
    has_played_ = true;
    world_.wake(&has_played_);
    world_.join(watchdog);
    const Moment before = world_.now();
    for (const auto& [number, group] : groups_) told_of_.insert(number);  // Destroying counts.
    groups_.clear();
    context_.reset();
    expect(world_.now() - before <= 1s + program_.fault.time,
           "took over a second to destroy its context");
    for (const auto& [call, buffers] : buffers_) {
      expect(buffers.canaries_are_intact(),
             fmt::format("has writes past the buffer of call {}", call));
      expect(!buffers.has_changed_since_end(),
             fmt::format("had the output of call {} written after that call's end", call));
    }
  }

  // The library ends the process.
  void note_ended() {
    stage_.record.ended_by_library.push_back(rank_);
    const auto is_unseen = [&](const auto& entry) {
      return !told_of_.contains(entry.first) && !entry.second.status().ok();
    };
    expect(std::ranges::any_of(groups_, is_unseen),
           "was ended with no failure that it had not seen");
  }

 private:
  // A call whose stream has been made to wait for it.
  struct Awaited {
    int call;
    int stream;
    const Action* action;
    std::shared_ptr<bool> was_read_right = std::make_shared<bool>(true);
  };

  void prepare() {
    const auto runtime = core::Runtime::open(
        "simulated", rank_, program_.ranks(), program_.settings,
        make_device(world_, gpu_, program_.hardware, make_memory(program_.is_large())),
        stage_.network.oob_of(rank_));
    runtime->join([this] { return stage_.network.remote_lanes_of(rank_); });
    context_ = core::finish_joining(runtime);
    if (program_.uses_registered_buffers && world_.random().percent(program_.is_warm ? 95 : 85))
      use_registered_memory();
    for (int i = 0; i < std::ssize(program_.groups); ++i) {
      if (std::ranges::count(program_.groups[i], rank_) == 0) continue;
      groups_.emplace(i, context_->make_group(program_.groups[i]).value());
    }
    if (program_.is_warm) warm_up();
    ++stage_.prepared;
    stage_.record.begin = world_.now();
    if (stage_.prepared == program_.ranks()) world_.wake(&stage_);
    stage_.await_begin();
  }

  // A call is direct only once peers have mapped its buffers, and its channel has agreed on its
  // staging. So each lane that the program uses first gets large calls on all of its channels.
  void warm_up() {
    constexpr u64 kWords = 128 * core::kKiB;
    std::pmr::vector<u32> words(kWords, memory_);
    for (auto call = program_.calls.begin(); call != program_.calls.end(); ++call) {
      const auto shares_lane = [&](CallSpec other) {
        if (other.tag && call->tag) other.tag = call->tag;
        return call->shares_order_with(other);
      };
      if (std::ranges::count(call->members, rank_) == 0 ||
          std::any_of(program_.calls.begin(), call, shares_lane)) {
        continue;
      }
      // A tagged call has only one work item.
      const u64 count = call->tag ? kWords / 7 : kWords;
      Call large = all_reduce(words.data(), words.data(), count, DataType::kUint32);
      if (call->kind == Collective::kSend) {
        const int index = static_cast<int>(call - program_.calls.begin());
        const int peer =
            Buffers(program_, index, rank_, std::pmr::new_delete_resource()).call().peer;
        large = call->members.front() == rank_
                    ? send(words.data(), count, DataType::kUint32, peer)
                    : receive(words.data(), count, DataType::kUint32, peer);
      }
      large.tag = call->tag;
      for (int round = 0; round < (call->tag ? 17 : 2); ++round) {
        groups_.at(call->group).start(large).value().wait().check();
        if (round == 0) world_.spend(2ms);
      }
    }
  }

  void exit_abruptly() {
    world_.start(World::kNoRank, World::Kind::kService, [this] { stage_.kill(rank_); });
    world_.await(this, [] { return false; });
  }

  void watch() {
    while (program_.watchdog_period && !has_played_) {
      learn_of_failures();
      world_.sleep(&has_played_, world_.now() + *program_.watchdog_period);
    }
  }

  // What an adapter does as it raises an error.
  void learn_of_failures() {
    for (const auto& [number, group] : groups_) {
      if (group.status().ok()) continue;
      told_of_.insert(number);
      group.release_streams();
    }
  }

  // Whether the program may take the end of a stream's or the device's work for these calls'
  // success.
  bool may_trust(const std::vector<int>& calls) const {
    return program_.holds_on_failure() && std::ranges::none_of(calls, [&](int call) {
             return told_of_.contains(program_.calls[call].group);
           });
  }

  void check_unawares(const Awaited& one, std::string_view after) {
    if (may_trust(one.action->calls))
      expect_right(one.call, buffers_.at(one.call).is_right(), after);
  }

  void use_registered_memory() {
    constexpr u64 kBytes = 32 * core::kMiB;
    registered_ = context_->allocate(kBytes).value();
    memory_ = &arena_.emplace(registered_.get(), kBytes);
  }

  void play(const Thread& thread) {
    std::vector<Awaited> awaited;
    std::vector<Awaited> held;
    for (const Action& action : thread) {
      if (action.kind == Action::kLeave) break;
      world_.note_progress();
      perform(action, awaited);
      if (action.kind == Action::kStartOnStream && program_.settings.holds_syncs) {
        for (const int call : action.calls) held.push_back({call, action.stream, &action});
      }
      if (action.kind == Action::kSyncDevice || action.kind == Action::kFree) check_held(held);
    }
    stage_.record.end = world_.now();
  }

  void perform(const Action& action, std::vector<Awaited>& awaited) {
    const int stream = action.stream;
    switch (action.kind) {
      case Action::kStart:
      case Action::kStartOnStream: return start(action);
      case Action::kRun: return start(action), note_awaited(action, awaited);
      case Action::kWait: return wait(action);
      case Action::kStreamWait: return stream_wait(action), note_awaited(action, awaited);
      case Action::kSyncStream: return gpu_.sync_stream(stream), check_stream(stream, awaited);
      case Action::kSyncDevice: return gpu_.sync_device();
      case Action::kFree: return gpu_.sync_with_lock();
      case Action::kSleep: return world_.spend(action.time);
      case Action::kCompute: return compute(stream, [this, &action] { world_.spend(action.time); });
      default: return group_of(action.calls.front()).abort(), learn_of_failures();
    }
  }

  void compute(int stream, const std::function<void()>& body) {
    const u64 kernel = gpu_.launch({stream, 1, [=](u32 /*block*/) { body(); }});
    if (program_.hardware.waiting != core::Waiting::kOnStream) gpu_.wait_for(kernel);
  }

  const Group& group_of(int call) const { return groups_.at(program_.calls[call].group); }

  void start(const Action& action) {
    for (const int call : action.calls) buffers_.try_emplace(call, program_, call, rank_, memory_);
    const auto fill = [this, &action] {
      for (const int call : action.calls) buffers_.at(call).fill();
    };
    action.kind == Action::kStart ? fill() : compute(action.stream, fill);

    // Adding a call may make a lane, and a group can fail meanwhile. So that comes first.
    for (const int call : action.calls) {
      static_cast<void>(Batch().add(group_of(call), buffers_.at(call).call()));
    }
    // A failed group would make a batch fail whole, and its calls on sound groups are still owed.
    std::vector<int> calls = action.calls;
    std::erase_if(calls, [&](int call) { return !note(group_of(call).status(), {call}); });
    note(hand_over(action, calls), calls);
  }

  // Returns whether it is success.
  bool note(const Status& status, const std::vector<int>& calls) {
    if (status.ok()) return true;
    stage_.record.failures.push_back({rank_, calls, status});
    learn_of_failures();
    return false;
  }

  Status hand_over(const Action& action, const std::vector<int>& calls) {
    Batch batch;
    for (const int call : calls) batch.add(group_of(call), buffers_.at(call).call()).check();
    if (action.kind == Action::kRun) return batch.run(handle_of(action.stream));
    Result<Work> work =
        action.kind == Action::kStart ? batch.start() : batch.start(handle_of(action.stream));
    if (work.ok()) works_.emplace(action.calls, std::pair(work.value(), calls));
    return work.status();
  }

  void wait(const Action& action) {
    const auto found = works_.find(action.calls);
    if (found == works_.end()) return;
    const auto& [work, calls] = found->second;
    const Status status = work.wait();
    for (const int call : calls) buffers_.at(call).reuse_input(), buffers_.at(call).note_end();
    if (!note(status, calls)) return;
    for (const int call : calls) expect_right(call, buffers_.at(call).is_right(), "a wait");
  }

  // Its failure shows in the groups' status.
  void stream_wait(const Action& action) {
    const auto found = works_.find(action.calls);
    if (found == works_.end()) return;
    static_cast<void>(found->second.first.stream_wait(handle_of(action.stream)));
  }

  void note_awaited(const Action& action, std::vector<Awaited>& awaited) {
    std::vector<Awaited> fresh;
    for (const int call : action.calls) fresh.push_back({call, action.stream, &action});
    awaited.insert(awaited.end(), fresh.begin(), fresh.end());
    if (!action.reads_results) return;
    compute(action.stream, [this, fresh] {
      for (const Awaited& one : fresh) {
        buffers_.at(one.call).note_end();
        *one.was_read_right = buffers_.at(one.call).is_right();
        check_unawares(one, "its stream went on");
      }
    });
  }

  void check_stream(int stream, std::vector<Awaited>& awaited) {
    std::erase_if(awaited, [&](const Awaited& one) {
      if (one.stream != stream) return false;
      buffers_.at(one.call).note_end();
      check_unawares(one, "its stream's sync");
      if (!note(group_of(one.call).status(), {one.call})) return true;
      const bool right = *one.was_read_right && buffers_.at(one.call).is_right();
      expect_right(one.call, right, "its stream's sync");
      return true;
    });
  }

  // A device sync covers held calls, until the rank says that it has been rescued.
  void check_held(std::vector<Awaited>& held) {
    const bool rescued = std::ranges::any_of(world_.lines(), [&](const LogLine& line) {
      return line.rank == rank_ && line.text.find("is rescued") != std::string::npos;
    });
    for (const Awaited& one : std::exchange(held, {})) {
      const int call = one.call;
      if (!rescued) check_unawares(one, "a device sync");
      expect_right(call, rescued || buffers_.at(call).is_right() || !group_of(call).status().ok(),
                   "a device sync");
    }
  }

  void expect_right(int call, bool right, std::string_view after) {
    expect(right, fmt::format("has wrong values from call {} after {}, and no error", call, after));
  }

  void expect(bool holds, std::string_view otherwise) {
    if (holds) return;
    stage_.record.broken_promises.push_back(fmt::format("rank {} {}", rank_, otherwise));
  }

  Stage& stage_;
  const Program& program_;
  World& world_;
  const int rank_;
  Gpu gpu_;
  std::optional<Context> context_;
  std::map<int, Group> groups_;
  std::set<int> told_of_;  // The groups whose failure the program knows of.
  bool has_played_ = false;
  Allocation registered_;
  std::optional<std::pmr::monotonic_buffer_resource> arena_;
  std::pmr::memory_resource* memory_ = std::pmr::new_delete_resource();
  std::map<int, Buffers> buffers_;  // By call.
  // By an action's calls: its work, and those of them that it has.
  std::map<std::vector<int>, std::pair<Work, std::vector<int>>> works_;
};

void strike(Stage& stage) {
  const Fault& fault = stage.program.fault;
  stage.await_begin();
  stage.world.spend(fault.at);
  if (fault.kind == Fault::kStop) stage.world.stop(fault.rank, stage.world.now() + fault.time);
  if (fault.kind == Fault::kKill) stage.kill(fault.rank);
}

}  // namespace

Record play(const Program& program, u64 seed) {
  // Never destroyed: a killed or hung rank is in no state for it.
  static Stage& stage = *new Stage(program, seed);
  static auto& players = *new std::deque<Player>;
  World& world = stage.world;
  for (int rank = 0; rank < program.ranks(); ++rank) {
    world.start(rank, World::Kind::kProgram,
                [player = &players.emplace_back(stage, rank)] { player->run(); });
  }
  world.on_exit = [](int rank) {
    players[rank].note_ended();
    stage.kill(rank);
  };
  world.start(World::kNoRank, World::Kind::kService, [] { strike(stage); });
  stage.record.ended = world.run(world.now() + kLongestRun);
  stage.record.lines = world.lines();
  stage.record.max_remote_peers = stage.network.max_remote_peers();
  stage.record.digest = world.digest();
  return stage.record;
}

}  // namespace unjam::simulator

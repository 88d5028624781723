// Makes random programs, whether or not they can finish. Each program first draws the probability
// of each feature. So some are, say, all tagged or all blocking, which fixed odds would rarely
// give.
//
// Any change to the order of the random draws gives every seed a different program.

#include <algorithm>
#include <numeric>

#include "stress/simulator/oracle.hpp"
#include "stress/simulator/program.hpp"

namespace unjam::simulator {
namespace {

using core::Waiting;

// An all-to-all needs a session for every pair of members, and this one process holds them all.
constexpr std::size_t kMaxInAllToAll = 128;

class Generator {
 public:
  Generator(u64 seed, std::optional<int> ranks)
      : random_(seed), ranks_(ranks.value_or(random_.one_of({2, 2, 2, 3, 3, 4, 4, 5, 8}))) {
    program_.uses_registered_buffers = seed % 4 == 3;
    program_.is_warm = seed % 8 == 3 && !is_large();
    program_.hardware.has_gates = seed % 3 == 0;
  }

  Program generate() {
    choose_hosts();
    choose_settings();
    if (!is_large() && std::ranges::max(program_.hosts) >= 2 && random_.percent(60))
      add_changing_rates();
    for (int left = random_.between(1, ranks_ >= 8 ? 2 : 4); left != 0; --left) add_group();
    for (int left = random_.between(2, is_large() ? 5 : 14); left != 0; --left) add_call();
    program_.agrees_on_order = threads_ == 1 && random_.percent(is_large() ? 50 : 20);
    for (int rank = 0; rank < ranks_; ++rank) add_rank(rank);
    choose_hardware();
    if (random_.percent(40)) add_fault();
    choose_exits();
    return std::move(program_);
  }

 private:
  bool is_large() const { return ranks_ > kMaxOrdinaryRanks; }

  void choose_hosts() {
    std::vector<int>& hosts = program_.hosts;
    hosts.assign(ranks_, 0);
    if (!is_large() && random_.percent(program_.is_warm ? 90 : 50)) return;
    for (int host = 0, rank = 0; rank < ranks_; ++host) {
      int unfilled = is_large() ? random_.one_of({8, 8, 8, 7, 4, 2}) : random_.one_of({1, 1, 2, 3});
      if (host == 0) unfilled = std::min(unfilled, ranks_ - 1);
      for (; unfilled != 0 && rank < ranks_; --unfilled) hosts[rank++] = host;
    }
    if (random_.percent(25)) random_.shuffle(hosts);
  }

  void choose_settings() {
    using core::Policy;
    core::Settings& settings = program_.settings;
    settings.policy = random_.one_of({Policy::kSticky, Policy::kSticky, Policy::kSticky,
                                      Policy::kRoundRobin, Policy::kEveryStep});
    if (random_.percent(40)) {
      // One-shot and two-shot need an edge between every pair, which large jobs lack.
      const auto first = is_large() ? core::Algorithm::kRing : core::Algorithm::kOneShot;
      const auto last = program_.is_warm ? core::Algorithm::kTwoShot : core::Algorithm::kHostTree;
      settings.algorithm = static_cast<core::Algorithm>(
          random_.between(static_cast<int>(first), static_cast<int>(last)));
    }
    settings.holds_syncs = !depends_on_timing() && random_.percent(30);
    if (!is_large()) settings.max_dense = random_.one_of({1, 1, 2, 16});
    settings.export_mode =
        program_.uses_registered_buffers ? core::ExportMode::kAlways : core::ExportMode::kNever;
    settings.max_pending = 64;
    settings.timeout = kTimeout;
    settings.stall_report = kStallReport;
  }

  void add_changing_rates() {
    using enum core::Algorithm;
    core::Settings& settings = program_.settings;
    settings.algorithm = random_.one_of<std::optional<core::Algorithm>>({{}, kOptcc, kWeighted});
    settings.min_adaptive_bytes_per_host = random_.one_of({1, 64});
    program_.has_changing_rates = true;
  }

  // If several threads make blocking calls, then with a shared hardware queue or a device sync
  // their timing decides whether the program can finish. The oracle ignores timing, so they get
  // neither.
  bool depends_on_timing() const {
    return threads_ > 1 && (blocking_percent_ != 0 || waiting_ == Waiting::kInCaller);
  }

  void choose_hardware() {
    Hardware& hardware = program_.hardware;
    hardware.waiting = waiting_;
    const bool shares_queues = !depends_on_timing() && hardware.waiting == Waiting::kOnStream;
    hardware.queues = shares_queues ? random_.one_of({1, 2, 8}) : 32;
    hardware.blocks = is_large() ? random_.one_of({1, 2}) : random_.one_of({1, 2, 4, 16});
    // One SM for each stream that can be blocked, and a few that all kernels compete for.
    const auto sync_guards = program_.settings.holds_syncs ? std::ssize(program_.calls) : 0;
    hardware.sms = threads_ * streams_ + static_cast<int>(sync_guards) + random_.between(1, 3);
    hardware.syncs_need_idle = threads_ == 1 && random_.percent(50);
  }

  void add_group() {
    std::vector<int> members(ranks_);
    std::iota(members.begin(), members.end(), 0);
    random_.shuffle(members);
    const bool is_whole = (is_large() && program_.groups.empty()) || random_.percent(50);
    if (!is_whole) members.resize(random_.between(2, ranks_));
    if (is_large() && random_.percent(70)) std::ranges::sort(members);
    program_.groups.push_back(members);
  }

  void add_call() {
    using enum Collective;
    CallSpec call{};
    call.kind = random_.percent(message_percent_)
                    ? kSend
                    : random_.one_of({kAllReduce, kAllReduce, kAllReduce, kReduce, kBroadcast,
                                      kAllGather, kReduceScatter, kGather, kScatter, kAllToAll,
                                      kAllToAllUneven, kBarrier});
    if (program_.has_changing_rates && random_.percent(60)) call.kind = kAllReduce;
    call.group = static_cast<int>(random_.below(program_.groups.size()));
    call.members = program_.groups[call.group];
    const bool uses_all_pairs = call.kind == kAllToAll || call.kind == kAllToAllUneven;
    if (uses_all_pairs && call.members.size() > kMaxInAllToAll) call.kind = kAllGather;
    if (call.kind == kSend) {
      random_.shuffle(call.members);
      call.members.resize(2);
    } else {
      call.root = static_cast<int>(random_.below(call.members.size()));
    }
    call.count = 1 + random_.below(random_.percent(program_.uses_registered_buffers ? 60 : 4)
                                       ? 40'000
                                       : random_.one_of({8, 300, 6000}));
    if (is_large()) call.count = 1 + call.count % max_elements(call);
    if (random_.percent(tagged_percent_)) call.tag = random_.below(8);
    if (random_.percent(20)) call.priority = random_.between(-2, 2);
    program_.calls.push_back(call);
  }

  // Keeps all ranks' buffers for one call within some tens of megabytes.
  static u64 max_elements(const CallSpec& call) {
    const auto members = static_cast<u32>(call.members.size());
    const core::Extent extent = core::extent_of(call.kind, members, true);
    return std::max<u64>(2'000'000 / members / std::max<u64>(extent.input + extent.output, 1), 2);
  }

  // A random order that keeps the calls which match by order in their sequence.
  std::vector<int> order_for(int rank) {
    const std::vector<CallSpec>& calls = program_.calls;
    std::vector<int> order;
    for (int i = 0; i < std::ssize(calls); ++i) {
      if (std::ranges::count(calls[i].members, rank) != 0) order.push_back(i);
    }
    if (!program_.agrees_on_order) random_.shuffle(order);
    for (auto a = order.begin(); a != order.end(); ++a) {
      for (auto b = a + 1; b != order.end(); ++b) {
        if (*b < *a && calls[*a].shares_order_with(calls[*b])) std::iter_swap(a, b);
      }
    }
    return order;
  }

  void add_rank(int rank) {
    std::vector<std::vector<int>> calls_by_thread(threads_);
    for (const int index : order_for(rank)) {
      const CallSpec& call = program_.calls[index];
      // Calls that share a thread on one rank need not on another.
      const u64 hash = core::mix(core::mix(call.group, call.tag.value_or(~0U)), rank);
      calls_by_thread[core::high_half(hash) % threads_].push_back(index);
    }
    std::vector<Thread>& threads = program_.threads.emplace_back();
    for (int i = 0; i < threads_; ++i)
      threads.push_back(make_thread(calls_by_thread[i], i * streams_));
  }

  Thread make_thread(const std::vector<int>& calls, int first_stream) {
    const auto any_stream = [&] { return first_stream + random_.between(0, streams_ - 1); };
    Thread thread;
    std::vector<std::vector<int>> started;
    for (auto next = calls.begin(); next != calls.end();) {
      Action start{Action::kRun, {}, any_stream()};
      do {
        start.calls.push_back(*next++);
      } while (next != calls.end() && random_.percent(batch_percent_));
      if (random_.percent(blocking_percent_)) {
        start.reads_results = random_.percent(50);
      } else {
        start.kind = random_.percent(70) ? Action::kStartOnStream : Action::kStart;
        started.push_back(start.calls);
      }
      thread.push_back(start);
      add_actions_between_calls(thread, started, any_stream());
    }
    random_.shuffle(started);
    for (const std::vector<int>& batch : started) thread.push_back({Action::kWait, batch});
    for (int i = 0; i < streams_; ++i)
      thread.push_back({Action::kSyncStream, {}, first_stream + i});
    return thread;
  }

  void add_actions_between_calls(Thread& thread, const std::vector<std::vector<int>>& started,
                                 int stream) {
    // Long enough for a new plan version to reach all members.
    if (program_.has_changing_rates && random_.percent(40)) {
      thread.push_back({Action::kSleep, {}, stream, random_.up_to(4ms)});
    }
    // Around the daemon's idle and stall times, so that calls arrive just as it exits.
    const Nanoseconds pause = random_.up_to(random_.one_of<Nanoseconds>({300us, 1500us}));
    if (random_.percent(pause_percent_)) {
      thread.push_back({random_.one_of({Action::kSleep, Action::kCompute}), {}, stream, pause});
    }
    if (!depends_on_timing() && random_.percent(sync_percent_)) {
      const auto kind = random_.one_of({Action::kSyncDevice, Action::kFree, Action::kSyncStream});
      thread.push_back({kind, {}, stream});
    }
    if (!started.empty() && random_.percent(wait_percent_)) {
      const bool on_stream = blocking_percent_ != 0 && random_.percent(50);
      thread.push_back({on_stream ? Action::kStreamWait : Action::kWait,
                        started[random_.below(started.size())],
                        stream,
                        {},
                        on_stream && random_.percent(50)});
    }
  }

  void add_fault() {
    Fault& fault = program_.fault;
    fault.call = static_cast<int>(random_.below(program_.calls.size()));
    const CallSpec& call = program_.calls[fault.call];
    fault.rank = call.members[random_.below(call.members.size())];
    // Late ranks are the most common fault, because they are what causes false alarms.
    fault.kind = random_.percent(30)
                     ? Fault::kLate
                     : static_cast<Fault::Kind>(random_.between(Fault::kLate, Fault::kMismatch));
    // An abort in the middle of a direct call makes members withdraw their buffers.
    if (program_.is_warm && random_.percent(50)) fault.kind = Fault::kAbort;
    fault.at = random_.up_to(random_.one_of<Nanoseconds>({100us, 3ms}));
    if (fault.kind == Fault::kLate || fault.kind == Fault::kStop) {
      fault.time = random_.percent(50) ? kLongDelay : random_.up_to(kShortDelay);
    }
    if (fault.kind == Fault::kMismatch && call.kind == Collective::kBarrier) fault = {};
    if (fault.kind == Fault::kLeave && threads_ > 1) fault.kind = Fault::kKill;

    Thread& thread = program_.threads[fault.rank].front();
    const auto at = thread.begin() + random_.between(0, static_cast<int>(thread.size()) - 1);
    if (fault.kind == Fault::kLate) {
      thread.insert(at, {random_.one_of({Action::kSleep, Action::kCompute}), {}, 0, fault.time});
    }
    if (fault.kind == Fault::kAbort) {
      const auto abort = thread.insert(at, {Action::kAbort, {fault.call}});
      if (program_.is_warm) thread.insert(abort, {Action::kSleep, {}, 0, fault.at});
    }
    if (fault.kind == Fault::kLeave) thread.insert(at, {Action::kLeave});
  }

  void choose_exits() {
    if (waiting_ == Waiting::kOnStream && random_.percent(35)) {
      program_.settings.on_failure = core::OnFailure::kExit;
      if (is_large() || random_.percent(70)) program_.watchdog_period = 1ms + random_.up_to(40ms);
    }
    // Only jobs that must succeed get abrupt exits. In others an exit would be a second fault.
    if (!random_.percent(40) || program_.fault.kind > Fault::kStop || !expect(program_).must_finish)
      return;
    for (int rank = 0; rank < ranks_; ++rank) {
      if (random_.percent(60)) program_.exit_abruptly.insert(rank);
    }
  }

  Random random_;
  const int ranks_;
  const int threads_ = random_.one_of({1, 1, 1, 1, 2, 3});
  const int streams_ = random_.between(1, kMaxStreams / threads_);  // Of each thread.
  const u64 blocking_percent_ = random_.one_of({0, 0, 15, 50, 100});
  const u64 batch_percent_ = random_.one_of({0, 0, 30, 90});
  const u64 message_percent_ = random_.one_of({0, 25, 80});
  const u64 tagged_percent_ = random_.one_of({0, 30, 100});
  const u64 sync_percent_ = random_.one_of({0, 30, 100});
  const u64 wait_percent_ = random_.one_of({0, 0, 15, 60});
  const u64 pause_percent_ = random_.one_of({0, 30, 100});
  const Waiting waiting_ = random_.percent(80)
                               ? Waiting::kOnStream
                               : random_.one_of({Waiting::kInCaller, Waiting::kOnHostOnly});
  Program program_{};
};

}  // namespace

Program generate(u64 seed, std::optional<int> ranks) { return Generator(seed, ranks).generate(); }

}  // namespace unjam::simulator

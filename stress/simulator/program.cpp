#include "stress/simulator/program.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "runtime/base/format.hpp"

namespace unjam::simulator {
namespace {

std::string describe_action(const Action& action) {
  constexpr std::array kNames{"start",       "start", "run",   "wait",    "stream_wait", "sync",
                              "sync_device", "free",  "sleep", "compute", "abort",       "leave"};
  std::string text = kNames.at(action.kind);
  if (!action.calls.empty()) text += fmt::format(" {}", fmt::join(action.calls, "+"));
  if (action.time.count() != 0) text += fmt::format(" {:g} s", core::to_seconds(action.time));
  const bool has_stream = action.kind == Action::kStartOnStream || action.kind == Action::kRun ||
                          action.kind == Action::kStreamWait ||
                          action.kind == Action::kSyncStream || action.kind == Action::kCompute;
  if (has_stream)
    text += fmt::format(" on s{}{}", action.stream, action.reads_results ? " and read" : "");
  return text;
}

std::string describe_setup(const Program& program) {
  constexpr std::array kWaiting{"asynchronous launches", "the CPU's launches", "blocking launches"};
  constexpr std::array kPolicies{"sticky", "round_robin", "no_preemption", "every_step"};
  constexpr std::array kFaults{"",       "is late",        "is stopped",       "is killed",
                               "leaves", "aborts a group", "has a wrong count"};
  const Hardware& hardware = program.hardware;
  std::string text =
      fmt::format("{} queues, {} SMs, {} blocks, {}, {}{}{}{}{}\n", hardware.queues, hardware.sms,
                  hardware.blocks, kWaiting.at(static_cast<int>(hardware.waiting)),
                  kPolicies.at(static_cast<int>(program.settings.policy)),
                  program.settings.holds_syncs ? ", syncs held" : "",
                  program.uses_registered_buffers ? ", library buffers" : "",
                  program.is_warm ? ", warm" : "", hardware.has_gates ? ", gates" : "");
  if (std::ranges::max(program.hosts) != 0) {
    text +=
        fmt::format("on hosts {}, dense up to {}{}\n", program.hosts, program.settings.max_dense,
                    program.has_changing_rates ? ", links keep changing" : "");
  }
  if (program.holds_on_failure()) {
    text += fmt::format("failed calls hold their streams, {} a watchdog\n",
                        program.watchdog_period ? "with" : "without");
  }
  if (!program.exit_abruptly.empty()) {
    text += fmt::format("ranks {} end in _exit\n", program.exit_abruptly);
  }
  const Fault& fault = program.fault;
  if (fault.kind == Fault::kNone) return text;
  text += fmt::format("rank {} {}", fault.rank, kFaults.at(fault.kind));
  if (fault.kind == Fault::kMismatch) text += fmt::format(" in call {}", fault.call);
  if (fault.time.count() != 0) text += fmt::format(" for {:g} s", core::to_seconds(fault.time));
  return text + '\n';
}

}  // namespace

int CallSpec::member_index(int rank) const {
  return static_cast<int>(std::ranges::find(members, rank) - members.begin());
}

bool CallSpec::shares_order_with(const CallSpec& other) const {
  return group == other.group && tag == other.tag && members == other.members &&
         (kind == Collective::kSend) == (other.kind == Collective::kSend);
}

std::string describe(const Program& program) {
  std::string text = describe_setup(program);
  for (int index = 0; const CallSpec& call : program.calls) {
    text +=
        fmt::format("call {}: {} of {} among {} in group {}, root {}{}\n", index++,
                    core::name_of(call.kind), call.count, call.members, call.group,
                    call.members[call.root], call.tag ? fmt::format(", tag {}", *call.tag) : "");
  }
  for (int rank = 0; rank < program.ranks(); ++rank) {
    for (const Thread& thread : program.threads[rank]) {
      std::vector<std::string> actions;
      for (const Action& action : thread) actions.push_back(describe_action(action));
      text += fmt::format("rank {}: {}\n", rank, fmt::join(actions, ", "));
    }
  }
  return text;
}

}  // namespace unjam::simulator

// Ranks that go away, or never arrive.

#include <fmt/core.h>

#include <cstdlib>
#include <thread>

#include "stress/scenarios/actor.hpp"
#include "stress/scenarios/system.hpp"

namespace unjam::stress {
namespace {

std::string culprit_name(const Actor& actor) { return fmt::format("rank {}", actor.culprit()); }

// The culprit goes in the first of two calls. That may still finish, but the second cannot.
void lose_culprit(Actor& actor, const Membership& group,
                  const std::function<void(const Trial&)>& go) {
  actor.expect_usable(group);
  const Trials trials{actor.make().collective(group, {.count = kMiB}, 0),
                      actor.make().collective(group, {.count = kSmallCount}, 1)};
  actor.line_up();
  if (actor.is_culprit()) return go(trials[0]);
  actor.expect_error({Code::kPeerLost, {culprit_name(actor)}, 2s}, [&] {
    for (const Trial& trial : trials) {
      actor.run(trial);
      actor.finish({&trial, 1});
    }
  });
}

void rank_exits(Actor& actor) {
  lose_culprit(actor, actor.world(), [&](const Trial& /*trial*/) { actor.exit(); });
}

void rank_killed(Actor& actor) {
  lose_culprit(actor, actor.world(), [&](const Trial& trial) {
    actor.start(trial);
    std::this_thread::sleep_for(Dice{actor.options().seed}.below(500) * 1us);
    actor.die();
  });
}

void group_destroyed(Actor& actor) {
  lose_culprit(actor, actor.split(), [&](const Trial& trial) {
    actor.begin(Step::kTearingDown);
    actor.library().destroy(trial.group);
  });
  if (!actor.on_nccl()) actor.expect_usable(actor.world());
}

void shrink(Actor& actor) {
  actor.expect_usable(actor.world());
  const Trials doomed{actor.make().collective(actor.world(), {.count = kLargeCount}, 0)};
  actor.line_up();
  if (actor.is_culprit()) actor.die();
  const Status status = Actor::attempt([&] {
    actor.run_batch(doomed);
    // NCCL's users give up on a call after a time of their own.
    if (!actor.on_nccl()) actor.finish(doomed);
  });
  if (!actor.on_nccl() && status.code() != Code::kPeerLost) {
    actor.complain(Outcome::kError, "the loss went unnoticed: " + status.message());
  }

  actor.begin(Step::kCalling);
  const Membership survivors = actor.library().shrink_world(actor.culprit());
  actor.begin(Step::kTearingDown);
  actor.library().abort(actor.world());
  for (int step = 0; step < 4; ++step) {
    const Trials trials{actor.make().any_collective(survivors, step)};
    actor.run_batch(trials);
    actor.finish(trials);
  }
}

void init_fails(Actor& actor) {
  if (actor.is_culprit()) setenv("UNJAM_ALGO", "rings", 1);
  const UniqueId id = actor.share_id();
  std::vector<std::string> words{"UNJAM_ALGO is \"rings\""};
  if (!actor.is_culprit()) words.push_back(culprit_name(actor));
  actor.meet();
  actor.expect_error({Code::kInvalidSetting, words, 2s}, [&] { actor.library().join(id); });
}

void init_absent(Actor& actor) {
  const UniqueId id = actor.share_id();
  actor.meet();
  if (actor.is_culprit()) return;
  actor.begin(Step::kCalling);
  actor.expect_error({Code::kTimeout, {"waiting for " + culprit_name(actor)}, 3s},
                     [&] { actor.library().join(id); });
}

// The staging of these groups alone is more than 64 MB.
void use_much_staging(Actor& actor) {
  for (int i = 0; i < 4; ++i) {
    const Membership group = actor.split();
    const Trials trials{actor.make().collective(group, {.count = kMiB}, 0)};
    actor.run_batch(trials);
    actor.finish(trials);
  }
  if (actor.has_own_shm()) return actor.note(Outcome::kFinished, "in a /dev/shm of 64 MB");
  const std::string segment = any_named_segment();
  if (!segment.empty()) return actor.complain(Outcome::kFinished, "it uses " + segment);
  actor.note(Outcome::kFinished, "no mount was permitted; nothing in /dev/shm is mapped or open");
}

// The supervisor looks for what is left.
void all_killed(Actor& actor) {
  use_much_staging(actor);
  const Trial trial = actor.make().collective(actor.world(), {.count = kLargeCount}, 0);
  actor.line_up();
  if (!actor.is_culprit() && !actor.on_nccl()) actor.start(trial);
  actor.meet();
  actor.die();
}

}  // namespace

Scenarios loss_scenarios() {
  constexpr unsigned kFatal = kSleeps | kKills;
  constexpr unsigned kInit = kSleeps | kUnjoined | kProcesses;
  return {
      {"rank_exits", "a rank exits without a word", 3, kFatal, rank_exits},
      {"rank_killed", "a rank gets SIGKILL in a call", 3, kFatal, rank_killed},
      {"group_destroyed", "a rank destroys its group early", 3, kSleeps, group_destroyed},
      {"shrink", "survivors of a killed rank go on without it", 4, kFatal, shrink},
      {"init_fails", "a rank joins with a malformed setting", 3, kInit | kNative, init_fails},
      {"init_absent", "a rank never joins", 3, kInit, init_absent, {{"UNJAM_TIMEOUT_S", "1"}}},
      {"small_shm", "large calls with a /dev/shm of 64 MB", 4, kOwnShm, use_much_staging},
      {"all_killed", "SIGKILL leaves no segment or process", 2, kOwnShm | kKills, all_killed},
  };
}

}  // namespace unjam::stress

#include "host_api/monitor/survey.hpp"

namespace unjam::core {
namespace {

// A rank that is stopped never answers.
constexpr std::chrono::milliseconds kLongestRound{200};

bool is_for_reports(u64 round) { return static_cast<u8>(round) == Survey::kForReports; }

}  // namespace

void Survey::answer(Rank& rank, const Observer& observer, int peer, const Message& question) {
  const std::string bytes = observer.look(is_for_reports(question.key)).encode();
  for (u64 at = 0; at < bytes.size(); at += kMaxTextBytes) {
    rank.mesh.send(peer, {Topic::kSnapshot, Code::kOk, question.key, at, bytes.size(),
                          bytes.substr(at, kMaxTextBytes)});
  }
}

void Survey::deliver(int peer, const Message& piece) {
  if (!is_open() || piece.key != round_) return;
  answers_[peer] += piece.text;
  if (answers_[peer].size() >= piece.bytes) unanswered_ &= ~only(peer);
}

void Survey::open() {
  round_ += 1 << 8;
  unanswered_ = all_of(rank_.size) & ~only(rank_.rank);
  answers_.assign(rank_.size, {});
  end_ = Clock::now() + kLongestRound;
  for (int peer = 0; peer < rank_.size; ++peer) {
    // Questions would pile up for a peer that is stopped.
    if (!rank_.mesh.is_backed_up(peer)) rank_.mesh.send(peer, {Topic::kSurvey, Code::kOk, round_});
  }
}

std::optional<Scene> Survey::try_close() {
  if (!is_open() || ((unanswered_ & ~gone_) != 0 && Clock::now() < end_)) return {};
  std::vector<Snapshot> snapshots;
  for (const std::string& answer : std::exchange(answers_, {})) {
    snapshots.push_back(Snapshot::decode(answer).value_or(Snapshot{}));
  }
  for (u64 rest = gone_ & ~departed_; rest != 0; rest = without_first(rest)) {
    snapshots[first_of(rest)].is_dead = true;
  }
  // A rank that has said goodbye is not silent: it has nothing pending.
  for (u64 rest = departed_; rest != 0; rest = without_first(rest)) {
    Snapshot& snapshot = snapshots[first_of(rest)];
    if (snapshot.is_silent()) snapshot.host.process = mix(round_, rest) | 1;
  }
  snapshots[rank_.rank] = observer_.look(is_for_reports(round_));
  return Scene(std::move(snapshots));
}

}  // namespace unjam::core

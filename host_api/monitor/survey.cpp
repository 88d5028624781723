#include "host_api/monitor/survey.hpp"

namespace unjam::core {
namespace {

// A rank that is stopped never answers.
constexpr std::chrono::milliseconds kLongestAnswer{200};
constexpr std::chrono::milliseconds kQuietBeforeAWave{100};
constexpr std::size_t kGrowthOfWaves = 4;

}  // namespace

void Survey::open() {
  ++question_.round;
  question_.wave = 0;
  snapshots_.resize(rank_.size);
  unanswered_ = remaining() - RankSet{rank_.rank};
  asked_directly_ = {};
  branches_ = relay_.branches();
  ask(unanswered_);
}

void Survey::ask(const RankSet& ranks) {
  asked_directly_ |= relay_.spread(ranks, {Topic::kSurvey, Code::kOk, question_.key()}, branches_);
  ++question_.wave;
  branches_ *= kGrowthOfWaves;
  next_wave_ = Clock::now() + kQuietBeforeAWave;
  end_ = Clock::now() + kLongestAnswer;
}

void Survey::deliver(const Message& piece) {
  const Question question = Question::in(piece);
  const auto author = static_cast<int>(least<u64>(piece.offset, rank_.size));
  if (!is_open() || question.round != question_.round ||
      question.is_for_reports != question_.is_for_reports || !unanswered_.contains(author)) {
    return;
  }
  std::string& bytes = pieces_[{author, question.wave}] += piece.text;
  if (bytes.size() < piece.bytes) return;
  const Snapshot& snapshot = snapshots_[author] =
      Snapshot::decode(std::exchange(bytes, {}), rank_.size).value_or(Snapshot{});
  unanswered_.erase(author);
  ended_ |= snapshot.ended;
  dead_ |= snapshot.dead;
  next_wave_ = Clock::now() + kQuietBeforeAWave;
}

std::optional<Scene> Survey::try_close() {
  if (!is_open()) return {};
  const RankSet awaited = unanswered_ - ended_ - absentees_.all();
  if (const RankSet relayed = awaited - asked_directly_; !relayed.empty()) {
    if (Clock::now() >= next_wave_) ask(relayed);
    return {};
  }
  if (!awaited.empty() && Clock::now() < end_) return {};
  return close();
}

Scene Survey::close() {
  pieces_.clear();
  ended_ |= absentees_.ended;
  dead_ |= absentees_.dead;
  for (const int rank : dead_) snapshots_[rank].is_dead = true;
  // A rank that has left in good order is not silent: it has nothing pending.
  for (const int rank : ended_ - dead_) {
    if (snapshots_[rank].is_silent())
      snapshots_[rank].host.process = mix(question_.key(), rank) | 1;
  }
  snapshots_[rank_.rank] = observer_.look(question_.is_for_reports != 0);
  return Scene(std::exchange(snapshots_, {}));
}

}  // namespace unjam::core

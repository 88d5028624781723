#include "host_api/monitor/witness.hpp"

namespace unjam::core {
namespace {

u64 key_of_any_round(const Message& message) {
  Question question = Question::in(message);
  question.round = 0;
  return question.key();
}

}  // namespace

void Witness::answer(int peer, const Message& question) {
  askers_[key_of_any_round(question)] = peer;
  const std::string bytes = observer_.look(Question::in(question).is_for_reports != 0).encode();
  for (u64 at = 0; at < bytes.size(); at += kMaxTextBytes) {
    rank_.mesh.send(peer, {Topic::kSnapshot, Code::kOk, question.key, static_cast<u64>(rank_.rank),
                           bytes.size(), bytes.substr(at, kMaxTextBytes)});
  }
}

// An asker is the origin or a lower rank, so this ends.
void Witness::pass_back(const Message& piece) {
  const auto asker = askers_.find(key_of_any_round(piece));
  if (asker != askers_.end()) rank_.mesh.send(asker->second, piece);
}

}  // namespace unjam::core

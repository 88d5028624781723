// Three ranks, as threads, start the same three all-reduces, each in a different order. Tags say
// which calls belong together.

#include <array>
#include <cstdio>
#include <future>
#include <unjam/unjam.hpp>
#include <vector>

namespace {

constexpr int kRanks = 3;
constexpr std::size_t kTensors = 3;

void run_rank(const unjam::UniqueId& id, int rank) {
  std::array<int, kTensors> tensors{1, 10, 100};  // Outlives the context, and so all its calls.
  const unjam::Context context =
      unjam::Context::join(id, rank, kRanks, {.device = unjam::DeviceKind::kCpu}).value();

  std::vector<unjam::Work> pending;
  for (std::size_t i = 0; i < kTensors; ++i) {
    const std::size_t tag = (i + rank) % kTensors;
    int* tensor = &tensors[tag];
    const unjam::Call call = unjam::all_reduce(tensor, tensor, 1, unjam::DataType::kInt32);
    pending.push_back(context.world().start(call.with_tag(tag)).value());
  }
  for (const unjam::Work& work : pending) work.wait().check();

  std::printf("rank %d: %d %d %d\n", rank, tensors[0], tensors[1], tensors[2]);
}

}  // namespace

int main() try {
  const unjam::UniqueId id = unjam::UniqueId::generate().value();
  std::array<std::future<void>, kRanks> ranks;
  for (int rank = 0; rank < kRanks; ++rank) {
    ranks[rank] = std::async(std::launch::async, run_rank, id, rank);
  }
  for (std::future<void>& rank : ranks) rank.get();
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

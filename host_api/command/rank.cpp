#include "host_api/command/rank.hpp"

namespace unjam::command {

Rank::Rank(Board& board, int index)
    : index_(index),
      placement_(board.placement),
      team_(board, index),
      device_(placement_.gpus > 0 ? make_cuda_device(placement_.gpu_of(index))
                                  : make_cpu_device(placement_.ranks)) {}

void Rank::join() {
  Options options;
  options.device = DeviceKind::kCpu;
  if (placement_.gpus > 0) {
    options.device = DeviceKind::kCuda;
    options.cuda_device = placement_.gpu_of(index_);
  }
  const UniqueId id = team_.gather(is_first() ? UniqueId::generate().value() : UniqueId{}).front();
  context_.emplace(Context::join(id, index_, placement_.ranks, options).value());
  team_.barrier();
}

}  // namespace unjam::command

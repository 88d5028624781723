#include "tests/support/buffer.hpp"

#include <algorithm>

namespace unjam::test {
namespace {

constexpr std::size_t kAlignment = 256;
constexpr std::size_t kBlockBytes = std::size_t{8} << 20;

}  // namespace

std::shared_ptr<std::byte> Arena::take(std::size_t bytes) {
  const std::size_t padded = (bytes / kAlignment + 1) * kAlignment;
  Block& block = block_with_room(padded);
  std::byte* start = static_cast<std::byte*>(block.memory.get()) + block.used;
  block.used += padded;
  return {block.users, start};
}

Arena::Block& Arena::block_with_room(std::size_t bytes) {
  for (Block& block : blocks_) {
    if (block.users.use_count() == 1) block.used = 0;
    if (block.bytes - block.used >= bytes) return block;
  }
  const std::size_t block_bytes = std::max(bytes, kBlockBytes);
  return blocks_.emplace_back(Block{.memory = allocate_(block_bytes), .bytes = block_bytes});
}

}  // namespace unjam::test

#include "host_api/rank.hpp"

#include <fmt/core.h>

#include <bit>

namespace unjam::core {
namespace {

u64 hash_of(const UniqueId& id) {
  u64 hash = 0;
  for (const std::byte byte : id.bytes) hash = mix(hash, std::to_integer<u64>(byte));
  return hash;
}

}  // namespace

Rank::Rank(const UniqueId& id, int own_rank, int job_size, const Settings& chosen,
           std::unique_ptr<Device> own_device)
    : job(fmt::format("{:016x}", hash_of(id))),
      rank(own_rank),
      size(job_size),
      settings(chosen),
      device(std::move(own_device)),
      daemon(*device, slots_for(settings),
             settings.max_blocks.value_or(device->traits().default_blocks), settings.policy),
      mesh(connect_ranks(job, rank, size, settings.timeout)),
      exchange(mesh, rank, settings.timeout),
      heaps(device->memory(), mesh, rank, size),
      pinned([this](u64 wanted) {
        const u64 bytes = std::bit_ceil(most(wanted, kMiB));
        pinned_blocks.push_back(device->memory().allocate_pinned(bytes));
        return std::span(static_cast<std::byte*>(pinned_blocks.back().get()), bytes);
      }) {
  if (settings.holds_syncs) device->prepare_holders();
}

}  // namespace unjam::core

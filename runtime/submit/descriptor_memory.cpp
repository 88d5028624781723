#include "runtime/submit/descriptor_memory.hpp"

#include <cstring>

namespace unjam::core {

DescriptorMemory::DescriptorMemory(CommState& comm, std::span<const Request> requests,
                                   bool is_inline)
    : daemon_(comm.daemon), requests_(requests) {
  u64 bytes = 0;
  for (const Request& request : requests) {
    bytes += request.splits.size() * sizeof(PeerSplit) +
             request.plan->plan_table.size() * sizeof(u64) +
             (request.direct_plan ? sizeof(FastPlan) : 0);
  }
  if (is_batch()) {
    bytes += requests.size() * (sizeof(CallSpec) + sizeof(SeqReservation));
    if (is_inline) bytes += work_items_of(requests) * sizeof(EntryItem);
  }
  if (bytes != 0) {
    host_ = comm.pinned.allocate(bytes);
    unused_ = host_.get();
  }
  if (is_batch()) device_ = comm.heaps.allocate(Where::kDevice, requests.size() * sizeof(Task));
}

template <class Entry>
Entry* DescriptorMemory::take(u64 count) {
  return reinterpret_cast<Entry*>(std::exchange(unused_, unused_ + count * sizeof(Entry)));
}

template <class Entry>
void* DescriptorMemory::copy_table(const std::vector<Entry>& table) {
  return std::memcpy(take<Entry>(table.size()), table.data(), table.size() * sizeof(Entry));
}

std::span<CallSpec> DescriptorMemory::lay_out(u32 slot, EnqueueArgs& enqueue) {
  SqEntry& entry = daemon_.view().sq_entries[slot];
  entry.count = requests_.size();
  if (!is_batch()) {
    entry.calls = nullptr;
    entry.tasks = daemon_.task_of(slot);
    enqueue.reservations = daemon_.reservation_of(slot);
    return {&entry.single, 1};
  }
  entry.calls = take<CallSpec>(requests_.size());
  entry.tasks = reinterpret_cast<Task*>(device_.get());
  enqueue.reservations = take<SeqReservation>(requests_.size());
  return {entry.calls, requests_.size()};
}

CallSpec DescriptorMemory::describe(const Request& request) {
  const HostLane& lane = *request.lane;
  CallSpec call{};
  call.operation = request.operation;
  call.lane = lane.device;
  call.inbox = lane.inbox;
  call.shape = lane.shape;
  call.priority = static_cast<std::int8_t>(request.priority);
  if (request.direct_plan) *(call.direct_plan = take<FastPlan>(1)) = *request.direct_plan;
  if (!request.splits.empty()) {
    call.operation.splits = static_cast<PeerSplit*>(copy_table(request.splits));
  } else if (call.operation.algorithm == Algorithm::kFromTable) {
    void* const plan_table = copy_table(request.plan->plan_table);
    // An adaptive call's table starts with its PlanVersionLatch.
    call.operation.plan_table =
        static_cast<PlanTableEntry*>(plan_table) + (call.operation.adaptive ? 1 : 0);
    // A barrier's plan reads a few bytes of input, and any will do.
    if (call.operation.collective == Collective::kBarrier) {
      call.operation.input = static_cast<const std::byte*>(plan_table);
    }
  }
  return call;
}

void DescriptorMemory::list_work_items(const PathLimits& limits, std::span<const CallSpec> calls,
                                       LaunchArgs& args) {
  const auto fill = [&](u64 call, u64 index, EntryItem& work_item) {
    const Request& request = requests_[call];
    work_item.call = calls[call];
    work_item.fast_plan.protocol = Protocol::kStaged;
    if (takes_ll(limits, request)) request.write_fast_plan(work_item.fast_plan);
    if (request.direct_plan && limits.allows_entries) work_item.fast_plan = *request.direct_plan;
    work_item.index = index;
  };
  args.calls = low_half(calls.size());
  args.has_gate = needs_gate(limits, requests_);
  if (!is_batch()) {
    fill(0, 0, args.first);
    if (calls.front().operation.work_items <= limits.max_blocks &&
        is_one_chunk(args.first.fast_plan, calls.front().operation))
      args.only_protocol = args.first.fast_plan.protocol;
    return;
  }

  EntryItem* next = args.work_items = take<EntryItem>(work_items_of(requests_));
  // Sends come first, since short ones wait for nobody. Each lane keeps its order.
  for (const bool sends : {true, false}) {
    for (u64 i = 0; i < calls.size(); ++i) {
      const Operation& operation = calls[i].operation;
      if ((operation.collective == Collective::kSend) != sends) continue;
      const u32 number = low_half(next - args.work_items);
      if (operation.collective == Collective::kReceive && requests_[i].direct_plan &&
          limits.allows_entries && args.first_direct_receive == 0 &&
          number + operation.work_items > limits.max_blocks) {
        args.first_direct_receive = std::max(number, limits.max_blocks);
      }
      for (u32 index = 0; index < operation.work_items; ++index) fill(i, index, *next++);
    }
  }
}

void DescriptorMemory::move_to(SubmissionRecord& record) {
  if (host_) record.host_memory = std::move(host_);
  record.device_memory = std::move(device_);
}

}  // namespace unjam::core

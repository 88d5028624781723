// What the service thread does: who handles each control message, and what runs on each tick.

#include "runtime/runtime.hpp"

namespace unjam::core {
namespace {

// While a device sync may be waiting for the monitor to release it.
constexpr std::chrono::milliseconds kShortServicePeriod{2};

}  // namespace

void Runtime::start_service() {
  // The all-gather, the heaps and the exporter have mutexes of their own.
  constexpr auto kUnlocked = ServiceThread::Locking::kUnlocked;
  service_.route<msg::GatherValues, msg::GatherWaiting, msg::GatherFailed, msg::JoinFailed>(
      comm.oob_gather, kUnlocked);
  service_.on<msg::Segment>(
      [this](int peer, msg::Segment segment) {
        comm.heaps.handle(peer, std::move(segment));
        request_mapping();
      },
      kUnlocked);
  service_.on<msg::SegmentMapped>([this](int peer, const msg::SegmentMapped& mapped) {
    comm.heaps.handle(peer, mapped);
    staging.advertise_mapped();
  });
  service_.on<msg::Export>([this](int peer, msg::Export exported) {
    importer_.handle(peer, std::move(exported));
    request_mapping();
  });
  service_.on<msg::Revoke>([this](int peer, const msg::Revoke& revoke) {
    importer_.handle(peer, revoke);
    request_mapping();
  });
  service_.route<msg::Imported, msg::Unimported>(exporter, kUnlocked);
  service_.route<msg::GroupReleased>(groups);
  service_.route<msg::GroupFailed, msg::CallMismatch>(failures);
  service_.route<msg::Contact, msg::LastCalls, msg::CallsCancelled>(departures);
  service_.route<msg::Goodbye, msg::HangUp>(peer_watch_);
  service_.route<msg::LinkReport, msg::NewPlanVersion, msg::PlanVersionInstalled>(plan_switch_);
  monitor_.route_messages(service_);
  service_.start([this] { return tick(); });
}

std::chrono::milliseconds Runtime::tick() {
  monitor_.accept_status_queries();
  const std::lock_guard lock(comm.mutex);
  submissions.reap();
  monitor_.detect_hangs();
  submissions.check_graphs();
  groups.free_released();
  exporter.forget(peer_watch_.lost().ended);
  importer_.tick(peer_watch_.lost().ended);
  if (importer_.has_changes() || exporter.is_check_due()) request_mapping();
  peer_watch_.tick();
  departures.tick();
  monitor_.survey_ranks();
  monitor_.watch_streams();
  plan_switch_.tick();
  return monitor_.may_block_a_sync() ? kShortServicePeriod : kServicePeriod;
}

void Runtime::stop_service() {
  service_.stop();
  monitor_.stop();
  plan_switch_.stop();
}

// Runs on the launcher thread.
void Runtime::tick_on_launcher() {
  {
    const std::lock_guard lock(comm.mutex);
    submissions.reap();
  }
  if (!has_mapper_) map_peer_memory();
}

// Mapping takes CUDA calls, which the service thread may not make.
void Runtime::request_mapping() {
  launcher.wake();
  mapper_.wake();
}

void Runtime::map_peer_memory() {
  comm.heaps.map_delivered();
  std::unique_lock lock(comm.mutex);
  const std::vector<BufferImporter::MappingChange> changes = importer_.take_changes();
  lock.unlock();
  importer_.apply(changes);
  exporter.check_pieces();
}

}  // namespace unjam::core

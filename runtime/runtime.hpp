#pragma once

// All that stands behind a Context. It owns the parts and connects them. init.cpp joins a job,
// runtime.cpp makes groups, service.cpp runs the service thread, and shutdown.cpp leaves the job.

#include <map>

#include "runtime/base/service_thread.hpp"
#include "runtime/groups/buffer_importer.hpp"
#include "runtime/mapper.hpp"
#include "runtime/monitor/monitor.hpp"
#include "runtime/slow_links/plan_switch_agent.hpp"
#include "runtime/submit/submitter.hpp"
#include "runtime/trace/tracer.hpp"

namespace unjam::core {

class Runtime {
 public:
  // Makes a rank that has yet to join. Call close() before the last reference goes.
  static std::shared_ptr<Runtime> open(std::string job_name, int rank, int size,
                                       const Settings& settings, std::unique_ptr<Device> device,
                                       std::shared_ptr<OobChannel> oob);
  static void close(const std::shared_ptr<Runtime>& runtime);

  Runtime(std::string job_name, int own_rank, int size, const Settings& settings,
          std::unique_ptr<Device> device, std::shared_ptr<OobChannel> oob);
  // These threads use members that are destroyed before their own objects.
  ~Runtime() {
    launcher.stop();
    mapper_.stop();
    stop_service();
  }

  // The start and the end of joining. The world group is made in between. Each waits for all ranks.
  // `connect` connects the OOB channel, and returns CommState::remote_lanes.
  void join(const std::function<RemoteLanes*()>& connect);
  void confirm_join();
  void tell_of_failed_join(const msg::JoinFailed& failure);

  // Returns a group, which the caller must drop. `key` is new, and the same on all members.
  GroupState& make_group(u64 key, std::vector<int> members, Nanoseconds timeout);
  void drop_group(GroupState& group);
  // The key of the next group with exactly these members.
  u64 next_key(std::span<const int> members);

  Counters counters();
  ProtocolCounters protocol_counters();
  SyncRescue& sync_rescue() { return monitor_.sync_rescue(); }
  CounterSurvey& counter_survey() { return monitor_.counter_survey(); }

  CommState comm;
  GroupRegistry groups;
  FailureRouter failures;
  Departures departures;
  Setups setups{comm};
  StagingManager staging{comm};
  BufferExporter exporter{comm};
  DaemonLauncher launcher;
  SubmissionTable submissions{comm, groups, failures, launcher};
  StreamLauncher streams{comm};
  Waiter waiter{comm, submissions, launcher, streams};
  Submitter submitter{comm,        failures, departures, staging, exporter,
                      submissions, launcher, streams,    waiter};

 private:
  // runtime.cpp
  void note_release(const GroupState& group);
  void note_device_failure(const Error& error);
  bool has_room_for(std::size_t members);
  void reclaim_dropped_groups() noexcept;

  // init.cpp
  void make_uploads_group();

  // service.cpp
  void start_service();
  std::chrono::milliseconds tick();
  void stop_service();
  void tick_on_launcher();
  void request_mapping();
  void map_peer_memory();

  // shutdown.cpp
  void stop_everything(const Status& status);
  void wait_for_submissions(std::chrono::milliseconds limit);
  bool has_drained();

  BufferImporter importer_{comm, groups};
  PeerWatch peer_watch_{comm, groups, failures, departures};
  Monitor monitor_{comm, groups, failures, submissions, setups, launcher, peer_watch_.lost()};
  PlanSwitchAgent plan_switch_{comm, groups};
  ServiceThread service_{comm};
  Mapper mapper_;
  bool has_mapper_ = false;  // Set before the launcher starts, which otherwise does that work.
  std::optional<Tracer> tracer_;
  // A group of this rank alone. The daemon writes its own memory through calls on it.
  GroupState* uploads_ = nullptr;
  std::map<u64, u64> groups_made_;  // By a hash of their members.
};

}  // namespace unjam::core

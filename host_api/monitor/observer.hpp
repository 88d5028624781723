#pragma once

#include "host_api/job_table.hpp"
#include "host_api/monitor/absentees.hpp"
#include "host_api/monitor/snapshot.hpp"

namespace unjam::core {

// Takes this rank's snapshots. The caller holds Rank::mutex.
class Observer {
 public:
  Observer(Rank& rank, Groups& groups, JobTable& jobs, Launcher& launcher,
           const Absentees& absentees)
      : rank_(rank), groups_(groups), jobs_(jobs), launcher_(launcher), absentees_(absentees) {}

  // Asking for sites has the line tables read.
  Snapshot look(bool with_sites) const;

 private:
  class SiteList;

  void add_job(const JobRecord& record, Clock::time_point now, SiteList* sites,
               Snapshot& snapshot) const;
  Reach reach_of(const JobRecord& record) const;

  Rank& rank_;
  Groups& groups_;
  JobTable& jobs_;
  Launcher& launcher_;
  const Absentees& absentees_;
};

}  // namespace unjam::core

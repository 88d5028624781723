// The Python bindings. Only the `unjam` package uses them.

#include <pybind11/chrono.h>
#include <pybind11/functional.h>
#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include "backend.hpp"
#include "errors.hpp"
#include "frames.hpp"
#include "threads.hpp"

namespace unjam::pytorch {
namespace {

namespace py = pybind11;
using Milliseconds = std::chrono::milliseconds;
using ReleasesGil = py::call_guard<py::gil_scoped_release>;

// split_group deep-copies a backend's options, which PyTorch's base class does not allow.
struct CopyableOptions : c10d::Backend::Options {
  using Options::Options;
};

std::map<std::string, std::uint64_t> counters_of(const SharedContexts& shared_contexts, bool cuda) {
  const DeviceKind device = cuda ? DeviceKind::kCuda : DeviceKind::kCpu;
  const std::optional<Counters> counters = shared_contexts.counters(device);
  if (!counters) return {};
  const ProtocolCounters protocols = shared_contexts.protocol_counters(device);
  return {
      {"calls_started", counters->calls_started},     {"calls_finished", counters->calls_finished},
      {"daemon_launches", counters->daemon_launches}, {"stall_exits", counters->stall_exits},
      {"preemptions", counters->preemptions},         {"context_saves", counters->context_saves},
      {"live_daemons", counters->live_daemons},       {"wide_lanes", counters->wide_lanes},
      {"device_bytes", counters->device_bytes},       {"ll_calls", protocols.ll_calls},
      {"direct_calls", protocols.direct_calls},       {"staged_calls", protocols.staged_calls},
      {"exported_bytes", protocols.exported_bytes}};
}

std::map<std::string, std::uint64_t> total_counters(bool cuda) {
  std::map<std::string, std::uint64_t> total;
  for (const std::shared_ptr<SharedContexts>& shared_contexts : SharedContexts::all()) {
    for (const auto& [name, value] : counters_of(*shared_contexts, cuda)) total[name] += value;
  }
  return total;
}

std::vector<GroupCounters> all_group_counters(bool cuda) {
  std::vector<GroupCounters> all;
  for (const std::shared_ptr<SharedContexts>& shared_contexts : SharedContexts::all()) {
    for (GroupCounters& group :
         shared_contexts->group_counters(cuda ? DeviceKind::kCuda : DeviceKind::kCpu)) {
      all.push_back(std::move(group));
    }
  }
  return all;
}

py::list group_counters_as_dicts(bool cuda) {
  using namespace py::literals;
  using Seconds = std::chrono::duration<double>;
  const std::vector<GroupCounters> groups = (py::gil_scoped_release(), all_group_counters(cuda));
  py::list list;
  for (const GroupCounters& group : groups) {
    py::list members;
    for (const GroupCounters::Member& member : group.members) {
      members.append(py::dict("rank"_a = member.rank, "calls"_a = member.calls,
                              "bytes"_a = member.bytes, "seconds"_a = Seconds(member.time).count(),
                              "late_seconds"_a = Seconds(member.lateness).count(),
                              "link_speed"_a = member.link_speed));
    }
    // A long name may have been cut inside a character.
    list.append(py::dict("name"_a = py::bytes(group.name).attr("decode")("utf-8", "replace"),
                         "ranks"_a = group.ranks, "members"_a = members));
  }
  return list;
}

void bind_backend(const py::module_& module) {
  const auto options_with = [](Milliseconds timeout) {
    return c10::make_intrusive<CopyableOptions>("unjam", timeout);
  };
  py::class_<CopyableOptions, c10::intrusive_ptr<CopyableOptions>, c10d::Backend::Options>(
      module, "Options")
      .def("__deepcopy__", [=](const CopyableOptions& self, const py::object& /*memo*/) {
        return options_with(self.timeout);
      });

  py::class_<Backend, c10::intrusive_ptr<Backend>, c10d::Backend>(module, "Backend")
      .def(py::init([](int rank, int size, std::optional<int> gpu, Milliseconds timeout) {
        return c10::make_intrusive<Backend>(rank, size, gpu, timeout);
      }))
      .def(
          "join",
          [](Backend& self, const std::string& id, const std::function<void()>& on_joined) {
            self.join(unwrap(UniqueId::parse(id)), self.timeout(), on_joined);
          },
          ReleasesGil())
      .def_readwrite("keeps_barriers_on_cpu", &Backend::keeps_barriers_on_cpu)
      .def("_add_ephemeral_timeout", &Backend::extend_timeout, ReleasesGil())
      .def_property_readonly("options",
                             [=](const Backend& self) { return options_with(self.timeout()); })
      .def_property_readonly("is_open",
                             [](const Backend& self) { return self.shared_contexts() != nullptr; })
      .def("get_error", &Backend::getError, ReleasesGil())
      .def("_set_default_timeout", &Backend::setTimeout, ReleasesGil())
      // PyTorch calls it on the ranks that a new group leaves out, which have nothing to do here.
      .def("perform_nocolor_split", [](const Backend& /*self*/, const py::object& /*device*/) {})
      .def("drop_coalescing", &Backend::drop_coalescing)
      .def("subgroup", &Backend::subgroup, ReleasesGil());
}

void bind(py::module_& module) {
  share_python_threads();
  watch_for_ctrl_c();
  bind_backend(module);
  module.def("new_id", [] { return unwrap(UniqueId::generate()).to_string(); });
  module.def("has_driver_error", [] { return !cuda_driver_status().ok(); });
  module.def("skip_frames_in", skip_frames_in);
  module.def("counters", total_counters, ReleasesGil());
  module.def("group_counters", group_counters_as_dicts);
  // Returns the message of a failure that the program has not seen, or None.
  module.def(
      "close_all",
      [](bool lets_calls_finish) {
        const Status unseen = SharedContexts::close_all(lets_calls_finish);
        return unseen.ok() ? std::nullopt : std::optional(unseen.message());
      },
      ReleasesGil());
  module.def("set_package", [](decltype(Backend::Package::finish_destroying) finish_destroying,
                               decltype(Backend::Package::join_through_store) join_through_store) {
    if (Backend::package().join_through_store) return;  // Other threads may be using them.
    Backend::package() = {std::move(finish_destroying), std::move(join_through_store)};
  });
  // These return the value that they replace.
  module.def("set_tag", [](std::optional<std::uint64_t> tag) {
    return std::exchange(thread_options().tag, tag);
  });
  module.def("set_priority",
             [](int value) { return std::exchange(thread_options().priority, value); });
}

}  // namespace
}  // namespace unjam::pytorch

// NOLINTNEXTLINE: the macro's body is pybind11's.
PYBIND11_MODULE(_backend, module) { unjam::pytorch::bind(module); }

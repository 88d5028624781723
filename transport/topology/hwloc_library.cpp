#include "transport/topology/hwloc_library.hpp"

#ifdef UNJAM_USES_HWLOC

#include <algorithm>

#define UNJAM_HWLOC(function) library_.get<decltype(hwloc_##function)>("hwloc_" #function)

namespace unjam::core::topology {

Hwloc::Hwloc(const char* library, const std::string& xml)
    : library_(library), topology_(nullptr, UNJAM_HWLOC(topology_destroy)) {
  hwloc_topology_t topology = nullptr;
  if (UNJAM_HWLOC(topology_init)(&topology) != 0) fail_system("start hwloc");
  topology_.reset(topology);

  // x86 would move this thread from CPU to CPU. The others start drivers, which is slow.
  for (const char* name : {"x86", "cuda", "nvml", "opencl", "gl", "rsmi", "levelzero"}) {
    UNJAM_HWLOC(topology_set_components)(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, name);
  }
  // So that ranks in different cgroups see one tree.
  UNJAM_HWLOC(topology_set_flags)(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  UNJAM_HWLOC(topology_set_cache_types_filter)(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
  // An NVSwitch that a file does not mark as one would not count as important.
  const auto filter = xml.empty() ? HWLOC_TYPE_FILTER_KEEP_IMPORTANT : HWLOC_TYPE_FILTER_KEEP_ALL;
  UNJAM_HWLOC(topology_set_io_types_filter)(topology, filter);

  const int bytes = static_cast<int>(xml.size()) + 1;
  if ((!xml.empty() && UNJAM_HWLOC(topology_set_xmlbuffer)(topology, xml.c_str(), bytes) != 0) ||
      UNJAM_HWLOC(topology_load)(topology) != 0) {
    if (xml.empty()) fail_system("discover this host with hwloc");
    if (xml.starts_with(R"(<topology version="3)")) {
      fail(Code::kInvalidArgument,
           "it is in hwloc 3's format: add `--export-xml-flags v2` to lstopo");
    }
    fail(Code::kInvalidArgument, "hwloc refuses it, and says why under HWLOC_XML_VERBOSE=1");
  }
}

std::vector<hwloc_obj_t> Hwloc::objects(hwloc_obj_type_t type) const {
  const int depth = UNJAM_HWLOC(get_type_depth)(topology_.get(), type);
  std::vector<hwloc_obj_t> found;
  for (hwloc_obj_t object = UNJAM_HWLOC(get_obj_by_depth)(topology_.get(), depth, 0);
       object != nullptr; object = object->next_cousin) {
    found.push_back(object);
  }
  return found;
}

std::vector<int> Hwloc::cpus_of(hwloc_obj_t object) const {
  while (object->cpuset == nullptr) object = object->parent;
  const auto is_set = UNJAM_HWLOC(bitmap_isset);
  std::vector<int> cpus;
  // Not bit by bit: a file's set can be endless.
  for (hwloc_obj_t cpu : objects(HWLOC_OBJ_PU)) {
    const int number = static_cast<int>(cpu->os_index);
    if (number >= 0 && is_set(object->cpuset, number) != 0) cpus.push_back(number);
  }
  std::sort(cpus.begin(), cpus.end());
  return cpus;
}

std::vector<Hwloc::Bandwidth> Hwloc::nvlinks() const {
  const auto get = UNJAM_HWLOC(distances_get_by_name);
  unsigned count = 1;
  hwloc_distances_s* matrix = nullptr;
  if (get(topology_.get(), "NVLinkBandwidth", &count, &matrix, 0) != 0 || count == 0) return {};
  std::vector<Bandwidth> links;
  const std::size_t size = matrix->nbobjs;
  for (std::size_t cell = 0; cell < size * size; ++cell) {
    const Bandwidth link{matrix->objs[cell / size], matrix->objs[cell % size],
                         matrix->values[cell]};
    if (link.from != link.to && link.rate != 0) links.push_back(link);
  }
  UNJAM_HWLOC(distances_release)(topology_.get(), matrix);
  return links;
}

bool Hwloc::is_this_host() const {
  return UNJAM_HWLOC(topology_is_thissystem)(topology_.get()) != 0;
}

}  // namespace unjam::core::topology

#endif

#include "transport/topology/hwloc_reader.hpp"

#include "base/fail.hpp"
#include "transport/topology/hwloc_library.hpp"

#ifdef UNJAM_USES_HWLOC

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <limits>

namespace unjam::core::topology {
namespace {

constexpr unsigned kNvidia = 0x10de;
constexpr unsigned kDisplayClass = 0x03;
// Far above any link's, and keeps sums of a file's rates from overflowing.
constexpr u64 kRateMax = 1'000'000'000;

std::string text_of(const char* text) { return printable(text == nullptr ? "" : text); }

std::string info_of(hwloc_obj_t object, const std::string& name) {
  return text_of(hwloc_obj_get_info_by_name(object, name.c_str()));
}

template <class Pci>
std::string address_of(const Pci& pci) {
  return format_bus_id(pci.domain, pci.bus, pci.dev, pci.func);
}

bool is_from_nvidia(hwloc_obj_t object) {
  return object->type == HWLOC_OBJ_PCI_DEVICE && object->attr->pcidev.vendor_id == kNvidia;
}

bool is_gpu(hwloc_obj_t object) {
  return is_from_nvidia(object) && object->attr->pcidev.class_id >> 8 == kDisplayClass;
}

bool is_pci_bridge(hwloc_obj_t object) {
  return object->type == HWLOC_OBJ_BRIDGE &&
         object->attr->bridge.upstream_type == HWLOC_OBJ_BRIDGE_PCI;
}

// A switch shows as a bridge with another below it for each port. So from a root port down, ports
// and switches alternate, unless a hypervisor has left out the root port.
bool is_pcie_switch(hwloc_obj_t object) {
  if (!is_pci_bridge(object)) return false;
  if (is_pci_bridge(object->parent)) return !is_pcie_switch(object->parent);
  return object->io_arity > 1 && is_pci_bridge(object->io_first_child);
}

u64 whole_rate(double rate) { return rate > 0 && rate < kRateMax ? static_cast<u64>(rate) : 0; }

std::string first_word_of(const std::string& path) {
  std::string word;
  std::ifstream(path) >> word;
  return word;
}

class Reader {
 public:
  explicit Reader(const Hwloc& hwloc) : hwloc_(hwloc) {}

  Machine read() && {
    read_processors();
    read_gpus();
    read_nvlinks();
    read_nics();
    return std::move(machine_);
  }

 private:
  // What a card's interfaces and HCAs say of its ports. Both may speak of the same ones.
  struct Ports {
    u64 interface_mbits = 0;
    u64 hca_mbits = 0;
    bool any_is_up = false;
    bool any_is_down = false;
  };

  int add_part(Path kind, int parent, std::string name, std::vector<int> cpus) {
    machine_.parts.push_back({kind, parent, std::move(name), std::move(cpus)});
    return static_cast<int>(machine_.parts.size()) - 1;
  }

  // The smallest NUMA node, or else package, that has all of these CPUs.
  int part_around(const std::vector<int>& cpus, Path nearest) const {
    int best = 0;
    for (int index = 0; const Part& part : machine_.parts) {
      const Part& other = machine_.parts[best];
      const bool is_nearer = part.kind > other.kind ||
                             (part.kind == other.kind && part.cpus.size() < other.cpus.size());
      if (part.kind <= nearest && is_nearer && !cpus.empty() &&
          std::includes(part.cpus.begin(), part.cpus.end(), cpus.begin(), cpus.end())) {
        best = index;
      }
      ++index;
    }
    return best;
  }

  void read_processors() {
    const std::vector<hwloc_obj_t> roots = hwloc_.objects(HWLOC_OBJ_MACHINE);
    if (roots.empty()) fail(Code::kInvalidArgument, "its first object is not a Machine");
    add_part(Path::kMachine, kUnknown, "", hwloc_.cpus_of(roots.front()));
    for (hwloc_obj_t package : hwloc_.objects(HWLOC_OBJ_PACKAGE)) {
      add_part(Path::kPackage, 0, number_of(package), hwloc_.cpus_of(package));
    }
    for (hwloc_obj_t node : hwloc_.objects(HWLOC_OBJ_NUMANODE)) {
      const std::vector<int> cpus = hwloc_.cpus_of(node);
      add_part(Path::kNumaNode, part_around(cpus, Path::kPackage), number_of(node), cpus);
    }
  }

  static std::string number_of(hwloc_obj_t object) {
    const bool has_own = object->os_index != HWLOC_UNKNOWN_INDEX;
    return std::to_string(has_own ? object->os_index : object->logical_index);
  }

  // Bridges become parts only here, so those with no GPU or NIC below them are left out.
  int part_above(hwloc_obj_t device) {
    hwloc_obj_t above = device->parent;
    if (above->cpuset != nullptr) return part_around(hwloc_.cpus_of(above), Path::kNumaNode);
    if (const auto known = parts_.find(above); known != parts_.end()) return known->second;
    int part = part_above(above);
    const std::vector<int> cpus = machine_.parts[part].cpus;
    if (is_pcie_switch(above)) {
      part = add_part(Path::kPcieSwitch, part, address_of(above->attr->bridge.upstream.pci), cpus);
    } else if (above->type == HWLOC_OBJ_BRIDGE && !is_pci_bridge(above)) {
      const auto& buses = above->attr->bridge.downstream.pci;
      part = add_part(Path::kHostBridge, part,
                      fmt::format("{:04x}:{:02x}", buses.domain, buses.secondary_bus), cpus);
    }
    return parts_[above] = part;
  }

  void read_gpus() {
    std::map<std::pair<long, std::string>, std::pair<hwloc_obj_t, Gpu>> in_order;
    for (hwloc_obj_t device : hwloc_.objects(HWLOC_OBJ_PCI_DEVICE)) {
      if (!is_gpu(device)) continue;
      Gpu gpu;
      gpu.bus_id = address_of(device->attr->pcidev);
      gpu.name = info_of(device, "PCIDevice");
      gpu.part = part_above(device);
      long number = std::numeric_limits<long>::max();
      for (hwloc_obj_t view = device->io_first_child; view != nullptr; view = view->next_sibling) {
        const std::string name = text_of(view->name);
        if (name.starts_with("nvml")) number = std::strtol(name.c_str() + 4, nullptr, 10);
        if (const std::string model = info_of(view, "GPUModel"); !model.empty()) gpu.name = model;
        if (gpu.uuid.empty()) gpu.uuid = info_of(view, "NVIDIAUUID");
      }
      if (!in_order.insert({{number, gpu.bus_id}, {device, gpu}}).second) {
        fail(Code::kInvalidArgument, "two GPUs have the bus id {}", gpu.bus_id);
      }
    }
    for (const auto& [order, found] : in_order) {
      gpus_[found.first] = static_cast<int>(machine_.gpus.size());
      machine_.gpus.push_back(found.second);
    }
  }

  int gpu_of(hwloc_obj_t object) const {
    const auto found = gpus_.find(object->type == HWLOC_OBJ_OS_DEVICE ? object->parent : object);
    return found == gpus_.end() ? kUnknown : found->second;
  }

  // Links to a processor, as on POWER, join no two GPUs and are left out.
  void read_nvlinks() {
    for (const Hwloc::Bandwidth& link : hwloc_.nvlinks()) {
      const int from = gpu_of(link.from);
      if (from == kUnknown) continue;
      const u64 rate = std::min<u64>(link.rate, kRateMax);
      if (const int to = gpu_of(link.to); to != kUnknown) {
        machine_.gpus[from].nvlink_to_gpus[to] = rate;
      } else if (is_from_nvidia(link.to) || text_of(link.to->subtype) == "NVSwitch") {
        machine_.gpus[from].nvlink_to_switches += rate;
      }
    }
  }

  void read_interface(const std::string& name, Ports& ports) const {
    if (!hwloc_.is_this_host()) return;
    const std::string folder = "/sys/class/net/" + name;
    const std::string state = first_word_of(folder + "/operstate");
    const bool is_up = state == "up" || state == "unknown";  // Some drivers never say.
    (is_up ? ports.any_is_up : ports.any_is_down) = true;
    if (!is_up) return;
    const std::string mbits = first_word_of(folder + "/speed");
    ports.interface_mbits += whole_rate(std::strtod(mbits.c_str(), nullptr));
  }

  void read_hca(hwloc_obj_t hca, const std::string& name, Ports& ports) const {
    for (int port = 1;; ++port) {
      const std::string state = info_of(hca, fmt::format("Port{}State", port));
      if (state.empty()) return;
      const bool is_up = state == "4";  // IBV_PORT_ACTIVE
      (is_up ? ports.any_is_up : ports.any_is_down) = true;
      if (!is_up || !hwloc_.is_this_host()) continue;
      const std::string gbits =
          first_word_of(fmt::format("/sys/class/infiniband/{}/ports/{}/rate", name, port));
      ports.hca_mbits += whole_rate(1000 * std::strtod(gbits.c_str(), nullptr));
    }
  }

  void read_nics() {
    std::map<std::string, std::pair<Nic, Ports>> cards;
    for (hwloc_obj_t view : hwloc_.objects(HWLOC_OBJ_OS_DEVICE)) {
      const bool is_hca = view->attr->osdev.type == HWLOC_OBJ_OSDEV_OPENFABRICS;
      if (!is_hca && view->attr->osdev.type != HWLOC_OBJ_OSDEV_NETWORK) continue;
      const std::string name = text_of(view->name);
      if (view->parent->type != HWLOC_OBJ_PCI_DEVICE || name.empty()) continue;
      const auto& pci = view->parent->attr->pcidev;
      // A card's ports are functions of one device.
      const std::string bus_id = format_bus_id(pci.domain, pci.bus, pci.dev, 0);
      auto& [nic, ports] = cards[bus_id];
      nic.bus_id = bus_id;
      nic.part = part_above(view->parent);
      nic.pcie_mbits = std::max(nic.pcie_mbits, whole_rate(8000.0 * pci.linkspeed));
      (is_hca ? nic.hcas : nic.interfaces).push_back(name);
      is_hca ? read_hca(view, name, ports) : read_interface(name, ports);
    }
    for (auto& [bus_id, card] : cards) {
      auto& [nic, ports] = card;
      nic.port_mbits = std::max(ports.interface_mbits, ports.hca_mbits);
      nic.is_down = ports.any_is_down && !ports.any_is_up;
      machine_.nics.push_back(nic);
    }
  }

  const Hwloc& hwloc_;
  Machine machine_;
  std::map<hwloc_obj_t, int> parts_;
  std::map<hwloc_obj_t, int> gpus_;
};

}  // namespace

Machine read_with_hwloc(const char* library, const std::string& xml) {
  const Hwloc hwloc(library, xml);
  return Reader(hwloc).read();
}

}  // namespace unjam::core::topology

#else

namespace unjam::core::topology {

Machine read_with_hwloc(const char* /*library*/, const std::string& /*xml*/) {
  fail(Code::kSystem, "Unjam was built without the headers of hwloc 2.1 or a later 2.x");
}

}  // namespace unjam::core::topology

#endif

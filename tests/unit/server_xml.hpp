#pragma once

// Writes hwloc's XML for made-up servers, in the shape that lstopo gives real ones.

#include <fmt/core.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <functional>
#include <string>
#include <vector>

namespace unjam::server_xml {

// Objects' gp_index, by which the NVLink matrix names them.
constexpr int kFirstGpuIndex = 1000;
constexpr int kFirstSwitchIndex = 2000;

inline std::string pci_device(int bus, int function, const std::string& type,
                              const std::string& inside, double gigabytes = 31.5) {
  return fmt::format(R"(<object type="PCIDev" pci_busid="0000:{:02x}:00.{}" )"
                     R"(pci_type="{} [0000:0000] 00" pci_link_speed="{}">{}</object>)"
                     "\n",
                     bus, function, type, gigabytes, inside);
}

inline std::string uuid(int number) {
  return fmt::format("GPU-00010203-0405-0607-0809-0a0b0c0dfe{:02x}", number);
}

inline std::string gpu(int number, int bus, const std::string& model = "Model X") {
  return pci_device(
      bus, 0, "0302 [10de:2330]",
      fmt::format(
          R"(<object type="OSDev" gp_index="{}" name="nvml{}" osdev_type="5">)"
          R"(<info name="GPUModel" value="{}"/><info name="NVIDIAUUID" value="{}"/></object>)",
          kFirstGpuIndex + number, number, model, uuid(number)));
}

// The interface ibN and the HCA mlx5_N. State 4 is active.
inline std::string hca(int number, int bus, int function = 0, int state = 4) {
  return pci_device(bus, function, "0207 [15b3:1021]",
                    fmt::format(R"(<object type="OSDev" name="ib{0}" osdev_type="2"/>)"
                                R"(<object type="OSDev" name="mlx5_{0}" osdev_type="3">)"
                                R"(<info name="Port1State" value="{1}"/></object>)",
                                number, state));
}

inline std::string management_nic(int bus) {
  return pci_device(bus, 0, "0200 [8086:1533]",
                    R"(<object type="OSDev" name="eno1" osdev_type="2"/>)", 0.25);
}

inline std::string nvswitch(int number) {
  return fmt::format(R"(<object type="PCIDev" gp_index="{}" pci_busid="0000:{:02x}:00.0" )"
                     R"(pci_type="0680 [10de:22a3] [0000:0000] 00"/>)",
                     kFirstSwitchIndex + number, 0xf0 + number);
}

inline std::string pci_bridge(int bus, const std::string& inside) {
  return fmt::format(R"(<object type="Bridge" bridge_type="1-1" bridge_pci="0000:[00-ff]" )"
                     R"(pci_busid="0000:{:02x}:00.0" pci_type="0604 [1000:c030] [0000:0000] 00">)"
                     "\n{}</object>\n",
                     bus, inside);
}

inline std::string behind_ports(int bus, const std::vector<std::string>& devices) {
  std::string ports;
  for (const std::string& device : devices) ports += pci_bridge(bus, device);
  return ports;
}

inline std::string pcie_switch(int bus, const std::vector<std::string>& devices) {
  return pci_bridge(bus, behind_ports(bus + 1, devices));
}

inline std::string host_bridge(int bus, const std::vector<std::string>& devices) {
  return fmt::format(R"(<object type="Bridge" bridge_type="0-1" bridge_pci="0000:[{:02x}-ff]">)"
                     "\n{}</object>\n",
                     bus, behind_ports(bus, devices));
}

// `rate` is asked for pairs in ascending order. The switches are numbered after the GPUs.
inline std::string nvlinks(int gpus, int switches, const std::function<int(int, int)>& rate) {
  std::string objects, rates;
  for (int from = 0; from < gpus + switches; ++from) {
    objects += from < gpus ? fmt::format("OSDev:{} ", kFirstGpuIndex + from)
                           : fmt::format("PCIDev:{} ", kFirstSwitchIndex + from - gpus);
    for (int to = 0; to < gpus + switches; ++to) {
      rates += fmt::format("{} ", from == to  ? 1'000'000
                                  : from < to ? rate(from, to)
                                              : rate(to, from));
    }
  }
  return fmt::format(R"(<distances2hetero nbobjs="{}" kind="25" name="NVLinkBandwidth">)"
                     R"(<indexes length="{}">{}</indexes><u64values length="{}">{}</u64values>)"
                     "</distances2hetero>\n",
                     gpus + switches, objects.size(), objects, rates.size(), rates);
}

inline std::string on_cpus(const char* type, int number, int cpus, int nodes,
                           const std::string& inside) {
  return fmt::format(
      R"(<object type="{0}" os_index="{1}" cpuset="{2:#x}" complete_cpuset="{2:#x}" )"
      R"(nodeset="{3:#x}" complete_nodeset="{3:#x}">{4}</object>)"
      "\n",
      type, number, cpus, nodes, inside);
}

// Takes each NUMA node's host bridges. Node n has the CPUs 2n and 2n + 1.
inline std::string server(const std::vector<std::string>& nodes, const std::string& links = "",
                          int nodes_a_socket = 1) {
  const int count = static_cast<int>(nodes.size());
  const auto bits = [](int first, int many) { return ((1 << many) - 1) << first; };
  std::string sockets;
  for (int first = 0; first < count; first += nodes_a_socket) {
    std::string groups;
    for (int node = first; node < first + nodes_a_socket; ++node) {
      std::string inside = on_cpus("NUMANode", node, bits(2 * node, 2), 1 << node, "");
      for (const int cpu : {2 * node, 2 * node + 1}) {
        inside += on_cpus("PU", cpu, 1 << cpu, 1 << node, "");
      }
      groups += on_cpus("Group", node, bits(2 * node, 2), 1 << node, inside + nodes[node]);
    }
    sockets += on_cpus("Package", first / nodes_a_socket, bits(2 * first, 2 * nodes_a_socket),
                       bits(first, nodes_a_socket), groups);
  }
  return "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<topology version=\"2.0\">\n" +
         on_cpus("Machine", 0, bits(0, 2 * count), bits(0, count), sockets) + links +
         "</topology>\n";
}

// Eight GPUs with 450 GB/s to two NVSwitches, and an HCA by each pair.
inline std::string nvswitch_server() {
  std::vector<std::string> nodes{host_bridge(0xe0, {nvswitch(0), nvswitch(1)}), ""};
  for (int pair = 0; pair < 4; ++pair) {
    const int bus = 0x10 * (pair + 1);
    nodes[pair / 2] +=
        host_bridge(bus, {pcie_switch(bus + 1, {gpu(2 * pair, bus + 3), gpu(2 * pair + 1, bus + 4),
                                                hca(pair, bus + 5)})});
  }
  return server(nodes, nvlinks(8, 2, [](int a, int b) { return a < 8 && b >= 8 ? 225'000 : 0; }));
}

// GPUs n and n + 4 share a switch, and odd ones are on the second socket. That has no fast NIC.
inline std::string pcie_server() {
  const auto pair = [](int first) {
    const int bus = 0x10 * (first + 1);
    return pcie_switch(bus + 1, {gpu(first, bus + 3), gpu(first + 4, bus + 4)});
  };
  return server({host_bridge(0x10, {pair(0), hca(0, 0x18)}) + host_bridge(0x30, {pair(2)}),
                 host_bridge(0x20, {pair(1), pair(3), management_nic(0x28)})});
}

class TemporaryFile {
 public:
  explicit TemporaryFile(const std::string& text)
      : path_(std::filesystem::temp_directory_path() / "unjam-topology-XXXXXX") {
    close(mkstemp(path_.data()));
    std::ofstream(path_) << text;
  }
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile() { unlink(path_.c_str()); }

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

}  // namespace unjam::server_xml

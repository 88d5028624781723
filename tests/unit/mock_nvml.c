// Stands in for libnvidia-ml.so.1, with the GPUs 0 to 3 of server_xml's pcie_server and one between
// them that may not be opened. MOCK_NVML picks the links: "switch" or "pairs". With "broken"
// there is no driver, and with "hung" it never answers.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#pragma GCC visibility push(default)

enum { kUninitialized = 1, kInvalid = 2, kNotSupported = 3, kNoPermission = 4, kNoDriver = 9 };

struct Pci {
  char short_bus_id[16];
  unsigned domain, bus, device, device_id, subsystem_id;
  char bus_id[32];
};

static unsigned gpus[] = {0, 1, 2, 3};
int mock_nvml_users;

static int is_mode(const char* mode) {
  const char* value = getenv("MOCK_NVML");
  return value != NULL && strcmp(value, mode) == 0;
}

static int locate(unsigned gpu, struct Pci* pci) {
  *pci = (struct Pci){.bus = 0x10 * (gpu + 1) + 3};
  return 0;
}

int nvmlInit_v2(void) {
  while (is_mode("hung")) pause();
  if (is_mode("broken")) return kNoDriver;
  ++mock_nvml_users;
  return 0;
}

int nvmlShutdown(void) { return --mock_nvml_users < 0 ? kUninitialized : 0; }

const char* nvmlErrorString(int error) {
  return error == kNoDriver ? "Driver Not Loaded" : "Other";
}

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = 5;
  return mock_nvml_users > 0 ? 0 : kUninitialized;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, unsigned** gpu) {
  if (index == 2) return kNoPermission;
  *gpu = &gpus[index < 2 ? index : index - 1];
  return 0;
}

int nvmlDeviceGetPciInfo_v3(const unsigned* gpu, struct Pci* pci) { return locate(*gpu, pci); }

int nvmlDeviceGetName(const unsigned* gpu, char* name, unsigned bytes) {
  // NOLINTNEXTLINE(clang-analyzer-security.*): glibc has no snprintf_s.
  return snprintf(name, bytes, "Mock %u", *gpu) < 0;
}

int nvmlDeviceGetUUID(const unsigned* gpu, char* uuid, unsigned bytes) {
  // NOLINTNEXTLINE(clang-analyzer-security.*)
  return snprintf(uuid, bytes, "GPU-00010203-0405-0607-0809-0a0b0c0dfe%02x", *gpu) < 0;
}

// Of 18 links, the second is down.
int nvmlDeviceGetNvLinkState(const unsigned* gpu, unsigned link, unsigned* state) {
  (void)gpu;
  *state = link != 1;
  return link < 18 ? 0 : kInvalid;
}

// NVLink 5.0 and 3.0.
int nvmlDeviceGetNvLinkVersion(const unsigned* gpu, unsigned link, unsigned* version) {
  (void)gpu, (void)link;
  *version = is_mode("switch") ? 7 : 4;
  return 0;
}

int nvmlDeviceGetNvLinkRemoteDeviceType(const unsigned* gpu, unsigned link, unsigned* type) {
  (void)gpu, (void)link;
  *type = is_mode("switch") ? 2 : 0;
  return 0;
}

// Five links join 0 to 3 and 1 to 2. The others lead to a GPU that is not shown.
int nvmlDeviceGetNvLinkRemotePciInfo_v2(const unsigned* gpu, unsigned link, struct Pci* pci) {
  return is_mode("switch") ? kNotSupported : locate(link < 5 ? 3 - *gpu : 9, pci);
}

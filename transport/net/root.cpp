#include "transport/net/root.hpp"

#include <sys/stat.h>

#include <charconv>
#include <cstring>
#include <fstream>

#include "base/fail.hpp"
#include "transport/net/secret.hpp"
#include "transport/net/sockets.hpp"

namespace unjam::core {
namespace {

// Below the ports that Linux gives to outgoing connections.
constexpr u32 kFirstRootPort = 20'000;
constexpr u32 kRootPorts = 12'000;

struct IdLayout {
  Key name;
  Key secret;  // The job's name is a hash of all this, and must not give the secret away.
  u64 host;
  u16 port;
  u16 count;
  u32 check;  // Ids of other makers have anything or nothing here.
  std::array<std::array<u8, 16>, 5> ips;

  u32 right_check() const { return low_half(mix(mix(host, port), count)); }
};
static_assert(sizeof(IdLayout) == sizeof(UniqueId));

u16 root_port(u64 number) { return static_cast<u16>(kFirstRootPort + number % kRootPorts); }

}  // namespace

u64 host_key(const NetworkSettings& settings) {
  if (!settings.host_id.empty()) return siphash({}, settings.host_id)[0];
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::array<char, 256> name{};
  if (boot.empty()) gethostname(name.data(), name.size() - 1);
  struct stat network {};
  stat("/proc/thread-self/ns/net", &network);
  return siphash({network.st_ino, geteuid()}, boot + name.data())[0];
}

UniqueId make_id(const NetworkSettings& settings) {
  IdLayout id{random_key(), random_key(), host_key(settings), 0, 0, 0, {}};
  try {
    for (const Interface& interface : find_interfaces(settings.interfaces)) {
      if (id.count < id.ips.size()) id.ips[id.count++] = interface.address.ip;
    }
  } catch (const Error&) {  // A sandbox may forbid it, and a job on one host needs none.
  }
  for (u64 attempt = 0; attempt < 16; ++attempt) {
    id.port = root_port(id.name[0] + attempt);
    if (is_free(id.port)) break;
  }
  id.check = id.right_check();
  return std::bit_cast<UniqueId>(id);
}

Root root_in(const UniqueId& id) {
  const auto layout = std::bit_cast<IdLayout>(id);
  if (layout.check != layout.right_check() || layout.count > layout.ips.size()) return {};
  Root root{{}, layout.host};
  for (u32 i = 0; i < layout.count; ++i) root.addresses.push_back({layout.ips[i], layout.port});
  return root;
}

Root parse_root(std::string_view text, std::string_view variable, const UniqueId& id) {
  std::string_view host = text;
  u16 port = root_port(siphash({}, bytes_of(id))[0]);
  const std::size_t colon = text.rfind(':');
  if (colon != text.npos && (text.find(':') == colon || text[colon - 1] == ']')) {
    host = text.substr(0, colon);
    const auto [end, error] =
        std::from_chars(text.data() + colon + 1, text.data() + text.size(), port);
    if (error != std::errc() || end != text.data() + text.size() || port == 0) {
      fail(Code::kInvalidSetting, "{} is {:?}, but its port must be from 1 to 65535", variable,
           text);
    }
  }
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  return {resolve(std::string(host), port, variable)};
}

}  // namespace unjam::core

#include "tests/support/hosts.hpp"

#include <fcntl.h>
#include <sched.h>

#include <cstdlib>
#include <system_error>

#include "base/file.hpp"

namespace unjam::test {
namespace {

// Empty if all ranks share a host.
std::string host_of(int rank) {
  const char* pattern = std::getenv("UNJAM_TEST_HOSTS");
  const std::string hosts = pattern != nullptr ? pattern : "";
  return hosts.empty() ? "" : hosts.substr(rank % hosts.size(), 1);
}

const char* namespaces_folder() { return std::getenv("UNJAM_TEST_NAMESPACES"); }

}  // namespace

void enter_host_of(int rank) {
  if (namespaces_folder() == nullptr || host_of(rank).empty()) return;
  const std::string path = std::string(namespaces_folder()) + "/host" + host_of(rank);
  const core::File space(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (setns(space.get(), CLONE_NEWNET) != 0)
    throw std::system_error(errno, std::generic_category(), path);
}

Variables settings_for_host_of(int rank) {
  if (namespaces_folder() != nullptr || host_of(rank).empty()) return {};
  Variables settings{{"UNJAM_HOST_ID", host_of(rank)}};
  if (const char* prefix = std::getenv("UNJAM_TEST_HCAS")) {
    settings["UNJAM_IB_HCA"] = prefix + host_of(rank);
  }
  return settings;
}

}  // namespace unjam::test

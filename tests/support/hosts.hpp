#pragma once

// With UNJAM_TEST_HOSTS, any suite's ranks are spread over hosts. Its value has a character for
// each rank, and repeats: "0112" puts ranks 1, 2, 5 and 6 on one host. Under tests/network/in_hosts
// those are network namespaces, and elsewhere they share the loopback. A host's HCAs begin with
// UNJAM_TEST_HCAS, if that is set, and its character.

#include "tests/support/job.hpp"

namespace unjam::test {

/// For the rank's thread, before it joins.
void enter_host_of(int rank);
Variables settings_for_host_of(int rank);

}  // namespace unjam::test

#pragma once

#include "transport/verbs/hca/hca.hpp"

namespace unjam::core::verbs {

// Only one that `flushes` may take pieces into device memory. Throws Fault.
std::unique_ptr<QueuePair> make_reliable_pair(Hca& hca, bool flushes);

}  // namespace unjam::core::verbs

#pragma once

#include <new>

#include "unjam/status.hpp"

namespace unjam::core {

// Runs the body of a public function, and turns what it throws into a Status.
template <class Outcome = Status, class Body>
Outcome guarded(Body body) {
  try {
    return body();
  } catch (const Error& error) {
    return error.status();
  } catch (const std::bad_alloc&) {
    return Status(Code::kOutOfMemory, "out of host memory");
  } catch (const std::exception& error) {
    return Status(Code::kSystem, error.what());
  }
}

}  // namespace unjam::core

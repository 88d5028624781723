#pragma once

#include <new>
#include <type_traits>

#include "host_api/sites/locator.hpp"
#include "unjam/status.hpp"

namespace unjam::core {

// Runs the body of a public function, and turns what it throws into a Status.
template <class Outcome = Status, class Body>
Outcome guarded(Body body, std::chrono::milliseconds patience = kPatienceOfAGlance) {
  try {
    Outcome outcome = body();
    if constexpr (std::is_same_v<Outcome, Status>) {
      if (!outcome.ok()) outcome = with_lines(std::move(outcome), patience);
    }
    return outcome;
  } catch (const Error& error) {
    return with_lines(error.status(), patience);
  } catch (const std::bad_alloc&) {
    return Status(Code::kOutOfMemory, "out of host memory");
  } catch (const std::exception& error) {
    return Status(Code::kSystem, error.what());
  }
}

}  // namespace unjam::core

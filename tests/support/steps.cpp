#include "tests/support/steps.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <stdexcept>
#include <string>

namespace unjam::test {
namespace {

std::string describe(const Status& status) {
  if (status.ok()) return "success";
  return fmt::format("code {}, \"{}\"", static_cast<int>(status.code()), status.message());
}

}  // namespace

void Step::require(const Status& status) const {
  if (status.ok()) return;
  throw std::runtime_error(
      fmt::format("{}:{}: {} gave {}", where_.file, where_.line, what_, describe(status)));
}

void Step::expect_failure(const Status& status, Code code, Words words) const {
  std::string problem;
  if (status.code() != code) problem = fmt::format(", not code {}", static_cast<int>(code));
  if (!status.ok() && status.message().empty()) problem += ", with no message";
  for (const std::string_view word : words) {
    if (status.message().find(word) == std::string::npos) {
      problem += fmt::format(", without \"{}\"", word);
    }
  }
  if (problem.empty()) return;
  ADD_FAILURE_AT(where_.file, where_.line) << what_ << " gave " << describe(status) << problem;
}

Status complete(const Group& group, const Call& call) {
  Result<Work> work = group.start(call);
  return work.ok() ? work.value().wait() : work.status();
}

}  // namespace unjam::test

#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <ostream>

namespace unjam::test {

enum class Backend : std::uint8_t { kCpu, kCuda };

std::ostream& operator<<(std::ostream& out, Backend backend);

/// The fixture of every suite. It skips CUDA tests where there is no GPU.
class BackendTest : public testing::TestWithParam<Backend> {
 protected:
  void SetUp() override;
};

/// Whether the running test is on the CUDA back end.
inline bool on_cuda() { return BackendTest::GetParam() == Backend::kCuda; }

}  // namespace unjam::test

#define UNJAM_SUITE(Name, ...)             \
  using Name = ::unjam::test::BackendTest; \
  INSTANTIATE_TEST_SUITE_P(, Name, testing::Values(__VA_ARGS__), testing::PrintToStringParamName())

// These declare a suite for TEST_P. unjam_add_suites in tests/CMakeLists.txt looks for them at the
// start of a line, and registers one ctest test for each back end.
#define SUITE_ON_CPU_AND_CUDA(Name) UNJAM_SUITE(Name, Backend::kCpu, Backend::kCuda)
#define SUITE_ON_CPU(Name) UNJAM_SUITE(Name, Backend::kCpu)
#define SUITE_ON_CUDA(Name) UNJAM_SUITE(Name, Backend::kCuda)

#pragma once

#include <fmt/core.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <fstream>
#include <sstream>

#include "tests/support/processes.hpp"

namespace unjam::test {

// Collects what all ranks write to standard error.
class Printed {
 public:
  Printed() {
    if (!child_role()) dup2(file_, STDERR_FILENO);
  }
  Printed(const Printed&) = delete;
  Printed& operator=(const Printed&) = delete;
  ~Printed() {
    dup2(saved_, STDERR_FILENO);
    if (testing::Test::HasFailure() && !child_role()) std::fputs(text().c_str(), stderr);
    close(saved_), close(file_);
  }

  std::string text() const {
    std::ostringstream all;
    all << std::ifstream(fmt::format("/proc/self/fd/{}", child_role() ? saved_ : file_)).rdbuf();
    return all.str();
  }

 private:
  int saved_ = dup(STDERR_FILENO);
  int file_ = memfd_create("printed", MFD_CLOEXEC);
};

}  // namespace unjam::test

#pragma once

// What a job says about itself, for tests to read.

#include <fmt/core.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <fstream>
#include <nlohmann/json.hpp>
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

  std::vector<nlohmann::json> reports() const {
    std::vector<nlohmann::json> found;
    std::istringstream lines(text());
    for (std::string line; std::getline(lines, line);) {
      if (line.starts_with('{')) found.push_back(nlohmann::json::parse(line));
    }
    return found;
  }

 private:
  int saved_ = dup(STDERR_FILENO);
  int file_ = memfd_create("printed", MFD_CLOEXEC);
};

inline std::string status_output(const std::string& arguments) {
  const std::string line = fmt::format("'{}' status {}", UNJAM_COMMAND_PATH, arguments);
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> pipe(popen(line.c_str(), "r"), pclose);
  std::string text;
  for (int c = 0; (c = std::fgetc(pipe.get())) != EOF;) text += static_cast<char>(c);
  return text;
}

}  // namespace unjam::test

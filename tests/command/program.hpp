#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/types.h>

#include <cstdio>
#include <memory>
#include <string>
#include <vector>

#include "unjam/context.hpp"

namespace unjam::command_test {

struct Outcome {
  int status = -1;  ///< The exit status, or 128 plus the signal.
  std::string out;
  std::string err;
};

/// A running `unjam` command. Destroying it kills the command if it has not been waited for.
class Program {
 public:
  /// Words are split at spaces. Leading NAME=VALUE words go to the environment, as in a shell.
  explicit Program(const std::string& line);
  /// Any NAME=VALUE words, then a program and its arguments.
  explicit Program(std::vector<std::string> words);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program();

  [[nodiscard]] pid_t pid() const { return pid_; }
  /// Its standard output so far.
  [[nodiscard]] std::string out() const;
  Outcome wait();

 private:
  using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

  File out_;
  File err_;
  pid_t pid_ = 0;
};

inline Outcome run(const std::string& line) { return Program(line).wait(); }

using Row = std::vector<std::string>;

/// The words of each line that starts with a number.
std::vector<Row> table_rows(const std::string& text);

/// A suite that runs with "cpu" and with "cuda".
class OnBackend : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (on_gpu() && cuda_device_count() == 0) GTEST_SKIP() << "there is no GPU";
  }
  static bool on_gpu() { return GetParam() == "cuda"; }
  static Outcome run_here(const std::string& line) { return run(line + " --device " + GetParam()); }
};

#define ON_BOTH_BACKENDS(suite)                                     \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::Values("cpu", "cuda"), \
                           [](const auto& backend) { return backend.param; })

}  // namespace unjam::command_test

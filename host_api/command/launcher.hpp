#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "host_api/command/placement.hpp"
#include "host_api/command/rank.hpp"

namespace unjam::command {

/// Runs a function on every rank of a job. A rank that is a process runs this program again, with
/// the same arguments after a hidden option, and so comes to the same call of run().
class Launcher {
 public:
  Launcher(int argc, const char* const* argv);

  /// Without the program's name and the hidden option.
  [[nodiscard]] const std::vector<std::string>& arguments() const { return arguments_; }

  /// Returns the exit status. `place` is called in the first process only. If `body` throws on any
  /// rank, that error is printed and the other ranks are ended.
  int run(const std::function<Placement()>& place, const std::function<void(Rank&)>& body) const;

 private:
  struct Child {
    int rank = 0;
    int board_descriptor = -1;
  };

  [[nodiscard]] int run_processes(const SharedBoard& shared) const;

  std::string program_;
  std::vector<std::string> arguments_;
  std::optional<Child> child_;
};

/// Prints "program: message" on standard error.
void print_error(std::string_view message) noexcept;

}  // namespace unjam::command

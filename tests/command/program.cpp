#include "tests/command/program.hpp"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cctype>
#include <csignal>
#include <iterator>
#include <sstream>
#include <stdexcept>
#include <utility>

namespace unjam::command_test {
namespace {

Row words_of(const std::string& line) {
  std::istringstream stream(line);
  return {std::istream_iterator<std::string>(stream), std::istream_iterator<std::string>()};
}

Row with_command(Row words) {
  auto first_argument = words.begin();
  while (first_argument != words.end() && first_argument->starts_with("UNJAM_")) ++first_argument;
  words.insert(first_argument, UNJAM_COMMAND_PATH);
  return words;
}

// By pread, because the command shares the file's position.
std::string read_all(std::FILE* file) {
  std::string text;
  std::array<char, 4096> block{};
  while (true) {
    const ssize_t got =
        pread(fileno(file), block.data(), block.size(), static_cast<off_t>(text.size()));
    if (got <= 0) return text;
    text.append(block.data(), got);
  }
}

}  // namespace

Program::Program(const std::string& line) : Program(with_command(words_of(line))) {}

Program::Program(Row words) : out_(std::tmpfile(), std::fclose), err_(std::tmpfile(), std::fclose) {
  if (!out_ || !err_) throw std::runtime_error("could not make a temporary file");

  // env executes the command in its own process, so the pid is the command's.
  words.insert(words.begin(), "env");
  std::vector<char*> argv;
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, fileno(out_.get()), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, fileno(err_.get()), STDERR_FILENO);
  const int error = posix_spawnp(&pid_, "env", &actions, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::runtime_error("could not start " UNJAM_COMMAND_PATH);
}

Program::~Program() {
  if (pid_ == 0) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

std::string Program::out() const { return read_all(out_.get()); }

Outcome Program::wait() {
  int status = 0;
  if (waitpid(std::exchange(pid_, 0), &status, 0) < 0) throw std::runtime_error("waitpid failed");
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), out(),
          read_all(err_.get())};
}

std::vector<Row> table_rows(const std::string& text) {
  std::vector<Row> rows;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    Row row = words_of(line);
    if (!row.empty() && std::isdigit(row.front().front()) != 0) rows.push_back(std::move(row));
  }
  return rows;
}

}  // namespace unjam::command_test

#include "host_api/command/board.hpp"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <stdexcept>
#include <system_error>

namespace unjam::command {
namespace {

int create_file() {
  const int descriptor = memfd_create("unjam-board", 0);
  if (descriptor < 0 || ftruncate(descriptor, sizeof(Board)) != 0) {
    throw std::system_error(errno, std::generic_category(), "could not make shared memory");
  }
  return descriptor;
}

Board* map_file(int descriptor) {
  struct stat file {};
  if (fstat(descriptor, &file) != 0 || file.st_size != sizeof(Board)) {
    throw std::runtime_error("this rank has no job to join");
  }
  void* memory = mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (memory == MAP_FAILED) {
    throw std::system_error(errno, std::generic_category(), "could not map shared memory");
  }
  return static_cast<Board*>(memory);
}

}  // namespace

SharedBoard::SharedBoard(const Placement& placement)
    : descriptor_(create_file()), board_(std::construct_at(map_file(descriptor_))) {
  board_->placement = placement;
  board_->parent = getpid();
}

SharedBoard::SharedBoard(int inherited_descriptor)
    : descriptor_(inherited_descriptor), board_(map_file(descriptor_)) {}

SharedBoard::~SharedBoard() {
  munmap(board_, sizeof(Board));
  close(descriptor_);
}

}  // namespace unjam::command

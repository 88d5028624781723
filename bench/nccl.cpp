#include "bench/nccl.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <exception>
#include <stdexcept>

namespace unjam::bench {
namespace {

// ncclSuccess, ncclFloat32 and ncclSum.
constexpr int kSuccess = 0;
constexpr int kFloat32 = 7;
constexpr int kSum = 0;

void* load(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw std::runtime_error(fmt::format("cannot load NCCL: {}", dlerror()));
  return library;
}

template <class Function>
Function find(void* library, const char* name) {
  void* address = dlsym(library, name);
  if (address == nullptr) {
    throw std::runtime_error(fmt::format("the library is not NCCL: it has no {}", name));
  }
  return reinterpret_cast<Function>(address);
}

}  // namespace

Nccl::Nccl(const std::string& path)
    : library_(load(path)),
      get_version_(find<decltype(get_version_)>(library_, "ncclGetVersion")),
      get_error_string_(find<decltype(get_error_string_)>(library_, "ncclGetErrorString")),
      get_unique_id_(find<decltype(get_unique_id_)>(library_, "ncclGetUniqueId")),
      comm_init_rank_(find<decltype(comm_init_rank_)>(library_, "ncclCommInitRank")),
      comm_destroy_(find<decltype(comm_destroy_)>(library_, "ncclCommDestroy")),
      comm_abort_(find<decltype(comm_abort_)>(library_, "ncclCommAbort")),
      all_reduce_(find<decltype(all_reduce_)>(library_, "ncclAllReduce")) {}

Nccl::~Nccl() {
  if (communicator_ == nullptr) return;
  // After a failure a call may be pending, and destroying would wait for it.
  (std::uncaught_exceptions() > 0 ? comm_abort_ : comm_destroy_)(communicator_);
}

std::string Nccl::version() const {
  int code = 0;
  check(get_version_(&code), "ncclGetVersion");
  const int major_unit = code < 10000 ? 1000 : 10000;  // The minor got a second digit with 2.9.
  return fmt::format("{}.{}.{}", code / major_unit, code % major_unit / 100, code % 100);
}

void Nccl::join(command::Rank& rank) {
  Id id{};
  if (rank.is_first()) check(get_unique_id_(&id), "ncclGetUniqueId");
  id = rank.team().gather(id).front();
  Communicator* joined = nullptr;
  check(comm_init_rank_(&joined, rank.placement().ranks, id, rank.index()), "ncclCommInitRank");
  communicator_ = joined;
}

void Nccl::all_reduce(const void* input, void* output, std::size_t count, Stream stream) const {
  check(all_reduce_(input, output, count, kFloat32, kSum, communicator_, stream), "ncclAllReduce");
}

void Nccl::check(int result, const char* function) const {
  if (result == kSuccess) return;
  throw std::runtime_error(fmt::format("{} failed: {}", function, get_error_string_(result)));
}

}  // namespace unjam::bench

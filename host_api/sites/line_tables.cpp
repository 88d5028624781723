#include "host_api/sites/line_tables.hpp"

#include <cxxabi.h>
#include <dlfcn.h>
#include <fmt/core.h>
#include <link.h>

#include <cerrno>
#include <cstdlib>
#include <memory>

#ifdef UNJAM_BACKTRACE_HEADER
#include UNJAM_BACKTRACE_HEADER
#endif

namespace unjam::core {
namespace {

constexpr std::size_t kLongestObject = 70;
constexpr std::size_t kLongestFunction = 100;

void* pointer_to(std::uintptr_t code) {
  return reinterpret_cast<void*>(code);  // NOLINT(performance-no-int-to-ptr)
}

std::string offset_in(const link_map* object, std::uintptr_t code) {
  if (object == nullptr) return fmt::format("{:#x}", code);
  const std::string_view path = *object->l_name != 0 ? object->l_name : program_invocation_name;
  return fmt::format("{}+{:#x}", path.substr(path.rfind('/') + 1, kLongestObject),
                     code - object->l_addr);
}

// `symbol` may be null. The loader knows only those that are exported.
Location without_line(std::uintptr_t code, const char* symbol) {
  Dl_info found{};
  void* object = nullptr;
  dladdr1(pointer_to(code), &found, &object, RTLD_DL_LINKMAP);
  const std::string offset = offset_in(static_cast<const link_map*>(object), code);
  if (symbol == nullptr) symbol = found.dli_sname;
  if (symbol == nullptr) return {offset};
  const bool is_mangled = std::string_view(symbol).starts_with("_Z");
  const std::unique_ptr<char, void (*)(void*)> plain(
      is_mangled ? abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr) : nullptr, std::free);
  const std::string_view function = plain ? plain.get() : symbol;
  return {fmt::format("{} in {}", offset, function.substr(0, kLongestFunction))};
}

#ifdef UNJAM_BACKTRACE_HEADER

// libbacktrace frees nothing.
constexpr u32 kMostReadings = 4;

void ignore_error(void* /*data*/, const char* /*message*/, int /*number*/) {}

Location line_of(backtrace_state* state, std::uintptr_t code) {
  // It gets the inlined frames from the innermost outwards, until it returns 1.
  const auto take = [](void* data, std::uintptr_t, const char* file, int line, const char*) {
    if (file == nullptr || line <= 0) return 0;
    const std::string_view path = file;
    *static_cast<Location*>(data) = make_location(path, line);
    const auto is_under = [&](const char* folder) { return path.find(folder) != path.npos; };
    return is_under("include/unjam/") || is_under("include/c++/") ? 0 : 1;
  };
  Location location;
  if (state != nullptr) backtrace_pcinfo(state, code, take, ignore_error, &location);
  return location;
}

const char* symbol_of(backtrace_state* state, std::uintptr_t code) {
  const auto take = [](void* data, std::uintptr_t, const char* name, std::uintptr_t,
                       std::uintptr_t) { *static_cast<const char**>(data) = name; };
  const char* symbol = nullptr;
  if (state != nullptr) backtrace_syminfo(state, code, take, ignore_error, &symbol);
  return symbol;
}

#endif

}  // namespace

std::string object_and_offset(std::uintptr_t code) {
#if __GLIBC_PREREQ(2, 35)
  // dladdr would wait for a dlopen, which may in turn be waiting for a call.
  dl_find_object found{};
  if (_dl_find_object(pointer_to(code), &found) == 0) return offset_in(found.dlfo_link_map, code);
#endif
  return offset_in(nullptr, code);
}

#ifdef UNJAM_BACKTRACE_HEADER

Location LineTables::find(std::uintptr_t code) {
  if (symbol_of(state_, code) == nullptr) read_again_if_stale();
  const Location location = line_of(state_, code);
  return location.line != 0 ? location : without_line(code, symbol_of(state_, code));
}

// A state knows only the objects that were loaded at its first use.
void LineTables::read_again_if_stale() {
  u64 loaded = 0;
  const auto count = [](dl_phdr_info* object, std::size_t, void* data) {
    *static_cast<u64*>(data) = object->dlpi_adds;
    return 1;
  };
  dl_iterate_phdr(count, &loaded);
  if (loaded == objects_loaded_ || readings_ == kMostReadings) return;
  objects_loaded_ = loaded;
  ++readings_;
  state_ = backtrace_create_state(nullptr, 0, ignore_error, nullptr);
}

#else

Location LineTables::find(std::uintptr_t code) { return without_line(code, nullptr); }

#endif

}  // namespace unjam::core

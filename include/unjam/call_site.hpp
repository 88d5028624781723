#pragma once

#include <cstddef>
#include <cstdint>
#include <source_location>
#include <string_view>

#include "unjam/export.h"

namespace unjam {

/// Says where this thread's calls come from, for errors and reports, as long as it lives. Without
/// one, a call comes from the caller of Group::start, Group::run or Batch::add, which has a file
/// and line only in a program with debug info.
///
///     const unjam::CallSite here;
///     group.run(call, stream).check();
///
/// The outermost one counts, so a program overrides the libraries that it calls. The thread that
/// made it must destroy it. It never blocks or fails.
class UNJAM_API CallSite {
 public:
  /// By default, the place of its own declaration. The name is copied; an empty one names nothing.
  explicit CallSite(std::string_view file = __builtin_FILE(),
                    std::uint32_t line = __builtin_LINE()) noexcept;
#ifdef __cpp_lib_source_location
  explicit CallSite(const std::source_location& where) noexcept
      : CallSite(where.file_name(), where.line()) {}
#endif
  /// For a wrapper that passes on its own caller, with `__builtin_return_address(0)`.
  [[nodiscard]] static CallSite returning_to(const void* return_address) noexcept;

  CallSite(const CallSite&) = delete;
  CallSite& operator=(const CallSite&) = delete;
  ~CallSite();

 private:
  CallSite(std::nullptr_t, const void* return_address) noexcept;

  bool is_outermost_;
};

}  // namespace unjam

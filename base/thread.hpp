#pragma once

#include <pthread.h>
#include <unistd.h>

namespace unjam::core {

// The monitor takes a thread whose name starts with "unjam-" to run none of the program's code.
inline void name_this_thread(const char* name) { pthread_setname_np(pthread_self(), name); }

// As /proc knows it. Asking the kernel each time would slow the CPU's blocking calls.
inline pid_t this_thread_id() {
  thread_local pid_t known = 0;
  static const int forgets_in_children = pthread_atfork(nullptr, nullptr, [] { known = 0; });
  static_cast<void>(forgets_in_children);
  if (known == 0) known = gettid();
  return known;
}

}  // namespace unjam::core

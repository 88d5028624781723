// Links no NCCL. It prints which one it finds anyway, the loader's variables and its arguments, and
// exits with the number of those.

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <initializer_list>

int main(int argc, char** argv) {
  void* function = dlsym(RTLD_DEFAULT, "ncclGetVersion");
  Dl_info found{};
  int version = 0;
  if (function != nullptr && dladdr(function, &found) != 0) {
    reinterpret_cast<int (*)(int*)>(function)(&version);
    std::printf("%d from %s\n", version, found.dli_fname);
  }
  for (const char* name : {"LD_PRELOAD", "LD_LIBRARY_PATH"}) {
    const char* value = std::getenv(name);
    std::puts(value != nullptr ? value : "");
  }
  for (int i = 1; i < argc; ++i) std::printf("<%s>", argv[i]);
  return argc - 1;
}

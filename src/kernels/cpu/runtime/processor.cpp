#include "runtime/processor.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#if defined(__APPLE__)
#include <sys/sysctl.h>
#endif

namespace heurcache {
namespace {

// Linux lists a core's caches as first-level data, first-level instructions, and then by level.
[[maybe_unused]] Index listed_cache(int level) {
  char path[64];
  std::snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu0/cache/index%d/size",
                level == 1 ? 0 : level);
  std::FILE* file = std::fopen(path, "r");
  if (!file) return 0;
  int kib = 0;
  const bool read = std::fscanf(file, "%dK", &kib) == 1;
  std::fclose(file);
  return read ? Index(kib) << 10 : 0;
}

// Zero if the system does not say. glibc does not on most Arm processors.
Index reported_cache([[maybe_unused]] int level) {
#if defined(__APPLE__)
  std::int64_t bytes = 0;
  std::size_t size = sizeof bytes;
  const char* names[] = {"hw.l1dcachesize", "hw.l2cachesize", "hw.l3cachesize"};
  sysctlbyname(names[level - 1], &bytes, &size, nullptr, 0);
  return bytes;
#elif defined(_SC_LEVEL2_CACHE_SIZE)
  const int names[] = {_SC_LEVEL1_DCACHE_SIZE, _SC_LEVEL2_CACHE_SIZE, _SC_LEVEL3_CACHE_SIZE};
  const Index bytes = sysconf(names[level - 1]);
  return bytes > 0 ? bytes : listed_cache(level);
#else
  return listed_cache(level);
#endif
}

// A cache above the upper bound is shared among more cores than is usual for its level.
Index cache(int level, Index usual) {
  const Index bytes = reported_cache(level);
  return bytes > 0 ? std::clamp(bytes, usual / 2, usual * 4) : usual;
}

double bfloat_dot_cost() {
#if defined(__x86_64__)
  if (__builtin_cpu_is("intel")) return 3;
#endif
  return 1;
}

}  // namespace

const Processor& processor() {
  static const Processor found{cache(1, 32 << 10), cache(2, 512 << 10), cache(3, 8 << 20) * 3 / 8,
                               bfloat_dot_cost()};
  return found;
}

}  // namespace heurcache

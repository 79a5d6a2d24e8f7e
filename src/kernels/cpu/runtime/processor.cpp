#include "runtime/processor.h"

#include <unistd.h>

#include <algorithm>

#if defined(__APPLE__)
#include <sys/sysctl.h>
#endif

namespace heurcache {
namespace {

// Zero if the system does not say, as glibc does not on most Arm processors.
Index reported_cache([[maybe_unused]] int level) {
#if defined(__APPLE__)
  std::int64_t bytes = 0;
  std::size_t size = sizeof bytes;
  sysctlbyname(level == 1 ? "hw.l1dcachesize" : "hw.l2cachesize", &bytes, &size, nullptr, 0);
  return bytes;
#elif defined(_SC_LEVEL2_CACHE_SIZE)
  return sysconf(level == 1 ? _SC_LEVEL1_DCACHE_SIZE : _SC_LEVEL2_CACHE_SIZE);
#else
  return 0;
#endif
}

// A second-level cache above the upper bound is shared among cores.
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
  static const Processor found{cache(1, 32 << 10), cache(2, 512 << 10), bfloat_dot_cost()};
  return found;
}

}  // namespace heurcache

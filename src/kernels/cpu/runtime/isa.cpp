#include "runtime/isa.h"

#include <cstring>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace heurcache {

#define HC_DECLARE_TABLE(isa)       \
  namespace isa {                   \
  extern const TableEntry kTable[]; \
  }
HC_DECLARE_TABLE(avx512)
HC_DECLARE_TABLE(avx2)
HC_DECLARE_TABLE(neon)
HC_DECLARE_TABLE(baseline)

namespace {

[[maybe_unused]] bool always() { return true; }

#if defined(__x86_64__)
// Not every compiler's __builtin_cpu_supports knows F16C.
bool has_f16c() {
  unsigned eax, ebx, ecx, edx;
  return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}

// The builtin also checks that the operating system saves the wide registers. The answer is kept
// because CPUID traps under a hypervisor.
[[maybe_unused]] bool has_avx2() {
  static const bool has =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c();
  return has;
}

[[maybe_unused]] bool has_avx512() {
  return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}
#endif

struct InstructionSet {
  const char* name;
  bool (*runs)();
  const TableEntry* table;
};

constexpr InstructionSet kSets[] = {
#if defined(HC_BUILT_avx512) && defined(HC_EMULATE_AVX512)
    {"avx512", always, avx512::kTable},
#elif defined(HC_BUILT_avx512)
    {"avx512", has_avx512, avx512::kTable},
#endif
#if defined(HC_BUILT_avx2)
    {"avx2", has_avx2, avx2::kTable},
#endif
#if defined(HC_BUILT_neon)
    {"neon", always, neon::kTable},
#endif
#if defined(HC_BUILT_baseline)
    {"baseline", always, baseline::kTable},
#endif
};

}  // namespace

const char* instruction_set(int index) {
  for (const InstructionSet& set : kSets) {
    if (set.runs() && index-- == 0) return set.name;
  }
  return nullptr;
}

const TableEntry* find_table(const char* isa) {
  for (const InstructionSet& set : kSets) {
    if (std::strcmp(set.name, isa) == 0 && set.runs()) return set.table;
  }
  return nullptr;
}

}  // namespace heurcache

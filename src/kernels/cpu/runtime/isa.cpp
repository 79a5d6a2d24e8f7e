// Which instruction sets were built, and which sets and features this processor has.
#include <cstring>

#include "runtime/table.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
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

unsigned detect_features() {
  unsigned found = 0;
#if defined(__x86_64__)
  unsigned eax, ebx, ecx, edx;
  if (!has_avx2() || !__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx)) return 0;
  if (has_avx512() && (ecx >> 11 & 1)) found |= kAvx512Vnni;
  if (has_avx512() && (edx >> 22 & 0b1101) == 0b1101) found |= kAmx;
  if (eax < 1 || !__get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx)) return found;
  if (eax >> 4 & 1) found |= kAvxVnni;
  if (has_avx512() && (eax >> 5 & 1)) found |= kAvx512Bf16;
#elif defined(__aarch64__) && defined(__linux__)
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) found |= kDotProduct;
#endif
  return found;
}

// Linux lets a process use the tiles only once it has asked. That raises the least size of a signal
// stack, so it waits until a kernel needs them.
bool may_use_amx() {
#if defined(__x86_64__) && defined(__linux__)
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  static const bool granted = syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  return granted;
#else
  return false;
#endif
}

bool has_feature(Feature feature) {
  static const unsigned found = detect_features();
  return (found & feature) && (feature != kAmx || may_use_amx());
}

struct NamedFeature {
  Feature feature;
  const char *name, *refusal;
};

#define HC_FEATURE(feature, name) {feature, name, "needs " name ", which this processor lacks"}
constexpr NamedFeature kFeatures[] = {
    HC_FEATURE(kAvxVnni, "avx_vnni"),
    HC_FEATURE(kAvx512Vnni, "avx512_vnni"),
    HC_FEATURE(kAvx512Bf16, "avx512_bf16"),
    HC_FEATURE(kDotProduct, "dotprod"),
    HC_FEATURE(kAmx, "amx"),
};

struct InstructionSet {
  const char* name;
  bool (*runs)();
  const TableEntry* table;
  unsigned extensions = 0;
  bool emulated = false;  // Then its extensions are emulated too.
};

constexpr InstructionSet kSets[] = {
#if defined(HC_BUILT_avx512) && defined(HC_EMULATE_AVX512)
    {"avx512", always, avx512::kTable, kAvx512Vnni | kAvx512Bf16 | kAmx, true},
#elif defined(HC_BUILT_avx512)
    {"avx512", has_avx512, avx512::kTable, kAvx512Vnni | kAvx512Bf16 | kAmx},
#endif
#if defined(HC_BUILT_avx2) && defined(HC_EMULATE_AVX512)
    {"avx2", has_avx2, avx2::kTable, kAvxVnni, true},
#elif defined(HC_BUILT_avx2)
    {"avx2", has_avx2, avx2::kTable, kAvxVnni},
#endif
#if defined(HC_BUILT_neon)
    {"neon", always, neon::kTable, kDotProduct},
#endif
#if defined(HC_BUILT_baseline)
    {"baseline", always, baseline::kTable},
#endif
};

const InstructionSet* find_set(const char* isa) {
  for (const InstructionSet& set : kSets) {
    if (std::strcmp(set.name, isa) == 0 && set.runs()) return &set;
  }
  return nullptr;
}

}  // namespace

const char* instruction_set(int index) {
  for (const InstructionSet& set : kSets) {
    if (set.runs() && index-- == 0) return set.name;
  }
  return nullptr;
}

const char* feature(int index) {
  for (const NamedFeature& named : kFeatures) {
    if (has_feature(named.feature) && index-- == 0) return named.name;
  }
  return nullptr;
}

const TableEntry* find_table(const char* isa) {
  const InstructionSet* set = find_set(isa);
  return set ? set->table : nullptr;
}

const char* check_features(const char* isa, unsigned features) {
  if (!features) return nullptr;
  const InstructionSet* set = find_set(isa);
  const unsigned required = set ? features & set->extensions : 0;
  if (!required) return "needs a processor feature of another instruction set";
  for (const NamedFeature& named : kFeatures) {
    if ((required & named.feature) && !set->emulated && !has_feature(named.feature)) {
      return named.refusal;
    }
  }
  return nullptr;
}

}  // namespace heurcache

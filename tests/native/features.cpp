// A kernel that requires a feature runs exactly where the processor has it.
#include <cstdio>
#include <map>
#include <set>

#include "driver.h"

namespace heurcache::test {
namespace {

bool check_features() {
  std::set<std::string> present;
  for (int i = 0; const char* name = feature(i); ++i) present.insert(name);
  std::map<std::string, std::string> needed{
      {"avx2", "avx_vnni"}, {"avx512", "avx512_vnni"}, {"neon", "dotprod"}};
#if defined(HC_EMULATE_AVX512)
  present.insert("avx512_vnni");
#endif
  Operand out(DType::kInt32, {1}, {{0}});
  const Call call{"probe", {out.tensor}, {attribute("byte", {5})}, {out.data}};
  check_kernels(call, out, {"the probe", {100}});

  bool passed = true;
  for (int i = 0; const char* isa = instruction_set(i); ++i) {
    NativeKernel kernel;
    const char* refusal = plan("probe", "bytes", isa, call.problem(), Options{1}, kernel);
    const std::string reason = needed.count(isa) ? needed[isa] : "another instruction set";
    passed &= present.count(reason)
                  ? !refusal
                  : refusal && std::string(refusal).find(reason) != std::string::npos;
    std::printf("a kernel that requires a feature, in %s: %s\n", isa, refusal ? refusal : "runs");
  }
  return passed;
}

const Test registered("features", check_features);

}  // namespace
}  // namespace heurcache::test

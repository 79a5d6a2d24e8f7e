// A kernel that requires a feature runs exactly where the processor has it, or it is emulated.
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
  present.insert({"avx_vnni", "avx512_vnni"});
#endif
  const Operand bytes(DType::kInt8, {4, 4}, {{0, 1}}), out(DType::kInt32, {4, 4}, {{0, 1}});
  const Call call{"matmul", {bytes.tensor, bytes.tensor, out.tensor}};

  bool passed = true;
  for (int i = 0; const char* isa = instruction_set(i); ++i) {
    NativeKernel kernel;
    const char* refusal = plan("matmul", "int8_dot", isa, call.problem(), Options{1}, kernel);
    const std::string reason = needed.count(isa) ? needed[isa] : "another instruction set";
    passed &= present.count(reason)
                  ? !refusal
                  : refusal && std::string(refusal).find(reason) != std::string::npos;
#if defined(HC_UNDER_EMULATOR)
    passed &= !refusal;
#endif
    std::printf("a kernel that requires a feature, in %s: %s\n", isa, refusal ? refusal : "runs");
  }
  return passed;
}

const Test registered("features", check_features);

}  // namespace
}  // namespace heurcache::test

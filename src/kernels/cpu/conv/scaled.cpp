// The kernels of "scaled_conv" are those of "conv" that can scale their input as they stage it.
#include "conv/conv.h"

namespace heurcache::HC_ISA {

#define HC_SCALED(name)                                                                         \
  const char* plan_conv_##name(const ConvProblem&, const Options&, NativeKernel&);              \
  const char* plan_scaled_conv_##name(const ScaledConvProblem& problem, const Options& options, \
                                      NativeKernel& kernel) {                                   \
    return plan_conv_##name(problem, options, kernel);                                          \
  }

HC_SCALED(implicit_gemm)
HC_SCALED(line_gemm)
HC_SCALED(split_bf16)
HC_SCALED(winograd_f2)
HC_SCALED(winograd_f4)

}  // namespace heurcache::HC_ISA

#include "simd/strided.h"

namespace heurcache::HC_ISA {

Floats gather(const float* source, Index stride, int count) {
  Floats value{};
  HC_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) {
    if (lane < count) value[lane] = source[lane * stride];
  }
  return value;
}

void scatter(float* target, Index stride, Floats value, int count) {
  for (int lane = 0; lane < count; ++lane) target[lane * stride] = value[lane];
}

}  // namespace heurcache::HC_ISA

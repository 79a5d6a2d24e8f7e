// What the image filters share. Each plane of the result comes from one plane of the input.
#pragma once

#include "conv/problem.h"
#include "simd/block.h"

namespace heurcache::HC_ISA {

// Returns a refusal. The type of the sums is then sum_type(p.out.dtype).
const char* check_planes(const ConvProblem& p);

HC_INLINE View plane_of(const Tensor& t, void* data, Index image, Index channel) {
  const View whole{data, t.dtype, t.strides[2], t.shape[3] == 1 ? 1 : t.strides[3]};
  return whole.moved(image * t.strides[0] + channel * t.strides[1]);
}

HC_INLINE bool has_epilogue(const ConvProblem& p) {
  return p.bias.present() || p.z.present() || p.activation != Activation::kNone;
}

// One plane of the result, and what it is made from. T is the type of the sums.
template <class T>
struct Plane {
  Plane(const ConvProblem& problem, void* const* operands, Index image, Index channel);

  // Reads the kernel in row-major order, reversed if the problem has `flip`.
  void read_kernel(T* target) const;

  // Reads `count` pixels, `step` apart, from (y, x) in the padded image.
  void read_row(Index y, Index x, Index step, Index count, T* target) const;

  // Runs the epilogue on part of a row, and writes it. `sums` and `spare` are overwritten, up to a
  // whole vector.
  void write_row(Index y, Index x, Index count, T* sums, T* spare) const;

  const ConvProblem& p;
  View input, kernel, bias, z, out;
};

}  // namespace heurcache::HC_ISA

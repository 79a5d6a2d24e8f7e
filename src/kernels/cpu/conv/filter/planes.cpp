#include "conv/filter/planes.h"

#include "simd/activation.h"

namespace heurcache::HC_ISA {
namespace {

template <class T>
void add_row(const View& addend, Index count, T* sums, T* spare) {
  const bool constant = addend.column == 0;
  read_block(addend, 1, constant ? 1 : count, spare, 0);
  const Vector<T> first = splat(spare[0]);
  for (Index i = 0; i < count; i += kLanesOf<T>) {
    store(sums + i, load(sums + i) + (constant ? first : load(spare + i)));
  }
}

}  // namespace

const char* check_planes(const ConvProblem& p) {
  if (p.w.shape[1] != 1) return "needs one input channel in each group";
  const DType sum = sum_type(p.out.dtype);
  const auto fits = [=](const Tensor& t) { return !t.present() || sum_type(t.dtype) == sum; };
  const bool floats = sum == DType::kFloat32 || sum == DType::kFloat64;
  if (floats && fits(p.x) && fits(p.w) && fits(p.bias) && fits(p.z)) return nullptr;
  return "needs float64, or floats of at most 32 bits, throughout";
}

template <class T>
Plane<T>::Plane(const ConvProblem& problem, void* const* operands, Index image, Index channel)
    : p(problem), bias{}, z{} {
  input = plane_of(p.x, operands[kConvX], image, channel / (p.out.shape[1] / p.groups));
  kernel = plane_of(p.w, operands[kConvW], channel, 0);
  if (p.bias.present()) bias = plane_of(p.bias, operands[kConvBias], image, channel);
  if (p.z.present()) z = plane_of(p.z, operands[kConvZ], image, channel);
  out = plane_of(p.out, operands[kConvOut], image, channel);
}

template <class T>
void Plane<T>::read_kernel(T* target) const {
  const Index rows = p.w.shape[2], columns = p.w.shape[3];
  View source = kernel;
  if (p.flip)
    source = {kernel.at(rows - 1, columns - 1).data, p.w.dtype, -kernel.row, -kernel.column};
  read_block(source, rows, columns, target, columns);
}

template <class T>
void Plane<T>::read_row(Index y, Index x, Index step, Index count, T* target) const {
  y -= p.pad_before[0], x -= p.pad_before[1];
  const auto steps = [=](Index distance) HC_LAMBDA {
    return distance <= 0 ? 0 : min(count, step == 1 ? distance : ceil_div(distance, step));
  };
  const bool inside = y >= 0 && y < p.x.shape[2];
  const Index first = inside ? steps(-x) : 0, last = inside ? steps(p.x.shape[3] - x) : 0;
  if (first) __builtin_memset(target, 0, first * sizeof(T));
  if (first < last) {
    View source = input.at(y, x + first * step);
    source.column *= step;
    read_block(source, 1, last - first, target + first, 0);
  }
  if (last < count) __builtin_memset(target + last, 0, (count - last) * sizeof(T));
}

template <class T>
void Plane<T>::write_row(Index y, Index x, Index count, T* sums, T* spare) const {
  if (bias.data) add_row(bias.at(y, x), count, sums, spare);
  if (z.data) add_row(z.at(y, x), count, sums, spare);
  Activator::of(p.activation, p.slope).apply(sums, count);
  write_block(sums, 0, 1, count, out.at(y, x));
}

template struct Plane<float>;
template struct Plane<double>;

}  // namespace heurcache::HC_ISA

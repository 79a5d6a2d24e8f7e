#include "filter/problem.h"

#include <algorithm>
#include <cstdlib>

namespace heurcache {
namespace {

constexpr double kMaxTerms = 1 << 27;

DType part_of(DType dtype) {
  return dtype == DType::kComplex64    ? DType::kFloat32
         : dtype == DType::kComplex128 ? DType::kFloat64
                                       : dtype;
}

Index real_stride(const Tensor& t, int axis) {
  return t.shape[axis] == 1 ? 0 : t.strides[axis] * (part_of(t.dtype) == t.dtype ? 1 : 2);
}

const char* check_types(const FilterProblem& p, bool complex_out) {
  const DType sum = p.wide ? DType::kFloat64 : DType::kFloat32;
  const auto half = [](DType dtype) {
    return dtype == DType::kFloat16 || dtype == DType::kBFloat16;
  };
  if (std::max({p.x, p.kernel, p.out}) > DType::kFloat64) return "needs types of at most 64 bits";
  if (half(p.kernel) || ((half(p.x) || half(p.out)) && (p.wide || p.out < DType::kFloat16))) {
    return "takes 16-bit floats only as x and out, with sums in float32";
  }
  if (complex_out != (p.complex_x || p.complex_kernel)) return kInconsistent;
  if ((complex_out || p.interpolates) && p.out != sum) return "needs out in the type of the sums";
  return complex_out && p.interpolates ? "cannot interpolate complex numbers" : nullptr;
}

// Appends an axis that is not filtered, or merges it with the one before.
void append(FilterAxis* axes, int& count, const FilterAxis& next) {
  FilterAxis* last = count ? axes + count - 1 : nullptr;
  const Index size = next.length;
  if (last && last->x == next.x * size && last->out == next.out * size &&
      last->kernel == next.kernel * size) {
    const Index merged = last->length * size;
    *last = next;
    last->length = last->outputs = merged;
  } else {
    axes[count++] = next;
  }
}

}  // namespace

const char* FilterProblem::read(ProblemReader& reader) {
  Tensor input, weights, cval, result;
  reader.operands({&input, &weights, &cval, &result});
  if (!input.present()) return reader.refusal() ? reader.refusal() : kInconsistent;
  const int ndim = input.ndim;
  Index taps[kMaxDims], before[kMaxDims], border[kMaxDims], start[kMaxDims];
  reader.integers("taps", taps, ndim, 0);
  reader.integers("before", before, ndim, 0);
  reader.integers("border", border, ndim, 0);
  reader.integers("start", start, ndim, 0);
  separable = reader.integer("separable", 0);
  wide = reader.integer("wide", 0);
  truncates = reader.integer("truncates", 0);
  interpolates = reader.integer("interpolates", 0);
  skips_border = reader.integer("skips_border", 0);
  skips_zeros = reader.integer("skips_zeros", 0);
  if (const char* refusal = reader.refusal()) return refusal;

  if (!has_axes(result, ndim) || !has_axes(weights, separable ? 1 : ndim)) return kInconsistent;
  x = part_of(input.dtype), kernel = part_of(weights.dtype), out = part_of(result.dtype);
  complex_x = x != input.dtype, complex_kernel = kernel != weights.dtype;
  if (const char* refusal = check_types(*this, out != result.dtype)) return refusal;
  if (cval.present() && cval.dtype != (complex_x ? DType::kComplex128 : DType::kFloat64)) {
    return "needs cval as float64, or complex128";
  }

  FilterAxis axes[kMaxDims];
  double terms = 1;
  for (int i = 0; i < ndim; ++i) {
    const Index own = separable ? 0 : weights.shape[i];
    if (before[i] < 0 || before[i] >= std::max<Index>(taps[i], 1) || border[i] < 0 ||
        border[i] > int(Border::kWrap) || (!taps[i] && input.shape[i] != result.shape[i]) ||
        (separable ? start[i] < 0 || start[i] + taps[i] > weights.shape[0]
                   : own != (taps[i] ? taps[i] : result.shape[i]))) {
      return kInconsistent;
    }
    if (taps[i] > Index{1} << 22) return kTooLarge;
    const Index step = !separable ? real_stride(weights, i) : taps[i] ? real_stride(weights, 0) : 0;
    axes[i] = {input.shape[i],
               result.shape[i],
               std::max<Index>(taps[i], 1),
               before[i],
               real_stride(input, i),
               step,
               real_stride(result, i),
               start[i] * step,
               -1,
               Border(border[i])};
    const bool single = taps[i] == 1 && input.shape[i] == result.shape[i];
    if (taps[i] && (separable || !single)) axes[i].factor = 0;
    terms *= double(axes[i].taps);
  }
  if (terms > (separable ? double(kMaxExtent) : kMaxTerms)) return kTooLarge;

  const auto step_of = [](const FilterAxis& a) { return a.out ? std::abs(a.out) : kMaxExtent; };
  for (int i = 1; i < ndim; ++i) {
    for (int j = i; j && step_of(axes[j - 1]) < step_of(axes[j]); --j)
      std::swap(axes[j - 1], axes[j]);
  }
  for (const FilterAxis* axis = axes; axis < axes + ndim; ++axis) {
    if (axis->filtered()) {
      if (rank == 3) return "filters at most three axes";
      filtered[rank] = *axis;
      filtered[rank].factor = rank, ++rank;
    } else if (axis->length > 1) {
      axis->kernel ? append(varying, varying_rank, *axis) : append(batch, batch_rank, *axis);
    }
  }
  if (!rank) {  // A single weight is a filter of one tap along any axis.
    if (separable) return kInconsistent;
    if (batch_rank) filtered[0] = batch[--batch_rank];
    filtered[rank++].factor = 0;
  }
  return nullptr;
}

}  // namespace heurcache

#include "filter/rows.h"

namespace heurcache::HC_ISA::filter {
namespace {

HC_INLINE bool is_whole(double value) {
  return __builtin_fabs(value) < 0x1p62 && double(Index(value)) == value;
}

Index common_divisor(Index a, Index b) { return b ? common_divisor(b, a % b) : a; }

// Divides a factor by what its weights have in common if they are whole, and otherwise by the sum
// of their magnitudes, so that its pass cannot overflow.
void normalise(double* factor, Index taps, bool integral) {
  double divisor = 0;
  for (Index i = 0; i < taps; ++i) {
    const double size = __builtin_fabs(factor[i]);
    divisor = integral ? double(common_divisor(Index(divisor), Index(size))) : divisor + size;
  }
  for (Index i = 0; i < taps; ++i) factor[i] /= divisor;
}

}  // namespace

Index Weights::size(const FilterProblem& p, bool expands) {
  return p.taps() + (expands || !p.separable || is_tiny(p) ? p.terms() : 0);
}

void Weights::read(const FilterProblem& p, const char* kernel, int parts, double* memory) {
  for (int i = 0; i < 3; memory += p.filtered[i++].taps) factors[i] = memory;
  full = memory;
  has_full = !p.separable, integral = true, has_zeros = has_negatives = false;
  sum = magnitude = 1;
  const auto examine = [&](const double* values, Index count) {
    double total = 0, size = 0;
    for (Index i = 0; i < count; ++i) {
      total += values[i], size += __builtin_fabs(values[i]);
      integral = integral && is_whole(values[i]);
      has_zeros |= values[i] == 0, has_negatives |= values[i] < 0;
    }
    sum *= total, magnitude *= size;
  };
  const Index word = size_of(p.kernel);
  if (p.separable) {
    for (int i = 0; i < p.rank; ++i) {
      const FilterAxis& axis = p.filtered[i];
      convert(p.kernel, kernel + (axis.start + (parts >> i & 1)) * word, axis.kernel, axis.taps,
              factors[i]);
      examine(factors[i], axis.taps);
    }
    separable = !is_tiny(p);
    if (!separable) expand(p);
    return;
  }
  const FilterAxis none, &a = p.rank > 2 ? p.filtered[0] : none;
  const FilterAxis &b = p.rank > 1 ? p.filtered[p.rank - 2] : none, &c = p.filtered[p.rank - 1];
  for (Index i = 0; i < a.taps; ++i) {
    for (Index j = 0; j < b.taps; ++j) {
      convert(p.kernel, kernel + (i * a.kernel + j * b.kernel + parts) * word, c.kernel, c.taps,
              full + (i * b.taps + j) * c.taps);
    }
  }
  examine(full, p.terms());
  if (p.rank == 1) factors[0] = full;
  separable = p.rank == 1 || (!is_tiny(p) && factorise(p));
}

// The factors are the lines through the largest weight.
bool Weights::factorise(const FilterProblem& p) {
  if (!(magnitude > 0x1p-60 && magnitude < 0x1p53)) return false;
  Index pivot = 0;
  for (Index i = 0; i < p.terms(); ++i) {
    if (__builtin_fabs(full[i]) > __builtin_fabs(full[pivot])) pivot = i;
  }
  const bool whole = integral && (is_integer(p.x) || magnitude < 0x1p12);
  double others = 1;
  for (Index axis = 0, stride = p.terms(); axis < p.rank; ++axis) {
    const Index taps = p.filtered[axis].taps, at = pivot / (stride /= taps) % taps;
    double* factor = factors[axis];
    for (Index i = 0; i < taps; ++i)
      factor[i] = full[pivot + (i - at) * stride] / (axis == p.rank - 1 ? others : 1);
    if (axis == p.rank - 1) break;
    normalise(factor, taps, whole);
    others *= factor[at];
  }
  const double tolerance = whole ? 0 : p.wide ? 0x1p-48 : 0x1p-20;
  const Index taps = p.filtered[p.rank - 1].taps, inner = p.rank == 3 ? p.filtered[1].taps : 1;
  const double *weight = full, *last = factors[p.rank - 1];
  for (Index i = 0; i < p.filtered[0].taps; ++i) {
    for (Index j = 0; j < inner; ++j, weight += taps) {
      const double scale = factors[0][i] * (p.rank == 3 ? factors[1][j] : 1);
      for (Index k = 0; k < taps; ++k) {
        const double error = __builtin_fabs(scale * last[k] - weight[k]);
        if (!(error <= tolerance * __builtin_fabs(weight[k]))) return false;
      }
    }
  }
  return true;
}

void Weights::expand(const FilterProblem& p) {
  if (has_full) return;
  full[0] = 1;
  for (Index axis = 0, count = 1; axis < p.rank; count *= p.filtered[axis++].taps) {
    const Index taps = p.filtered[axis].taps;
    for (Index i = count; i-- > 0;) {
      const double scale = full[i];
      for (Index j = 0; j < taps; ++j) full[i * taps + j] = scale * factors[axis][j];
    }
  }
  has_full = true;
}

}  // namespace heurcache::HC_ISA::filter

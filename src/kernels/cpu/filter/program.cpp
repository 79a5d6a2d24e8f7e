#include "filter/program.h"

namespace heurcache::HC_ISA::filter {
namespace {

// The fewest equal weights for which running sums, and sums of sums, beat plain ones.
constexpr Index kRunsFrom = 5, kLevelsFrom = 11;

bool all_equal(const double* factor, Index taps) {
  for (Index i = 1; i < taps; ++i) {
    if (factor[i] != factor[0]) return false;
  }
  return factor[0] != 0 && __builtin_fabs(factor[0]) < 0x1p60;
}

// Collects the terms of one pass after another.
template <class A, class T = typename A::T>
struct Builder {
  Term<T>* next;
  bool skips_zeros;
  Term<T>* first = next;
  // For fractions, in units of the last place: what rounding has taken from the weights so far, and
  // a bound on the error of all passes. The weights' errors cancel, so only half of them count.
  double owed = 0, error = 0;

  // A fraction's term reads two places, which may be the same.
  void add(Index row, Index offset, Index other_row, Index other_offset, double weight) {
    if (weight == 0 && (skips_zeros || std::is_integral_v<T>)) return;
    if constexpr (A::kFraction) {
      const double exact = weight * 65536;
      weight = min(max(__builtin_rint(exact + owed), 0.0), 65535.0);
      owed += exact - weight, error += __builtin_fabs(exact - weight) / 2;
    }
    const T value = std::is_integral_v<T> ? T(Index(weight)) : T(weight);
    *next++ = {int(row), int(offset), int(other_row), int(other_offset), value, 0};
  }

  void add(Index row, Index offset, double weight) {
    add(row, offset, row, offset, A::kFraction ? weight / 2 : weight);
  }

  // Tap i is at row `row + i * down`, and offset `i * along`.
  template <class Weight>
  void add_line(Index taps, Index row, Index down, Index along, const Weight& weight) {
    for (Index i = 0, j = taps - 1; i < taps; ++i, --j) {
      if (!A::kFraction || weight(i) != weight(j) || i == j) {
        add(row + i * down, i * along, weight(i));
      } else if (i < j) {
        add(row + i * down, i * along, row + j * down, j * along, weight(i));
      }
    }
  }

  // Joins the taps of a row of floats in twos, a vector apart. Returns how many twos it made.
  Index join(Index channels) {
    const Index gap = kLanesOf<T> / channels, taps = next - first;
    if (std::is_integral_v<T> || gap * channels != kLanesOf<T> || taps <= gap ||
        next[-1].offset - first->offset != (taps - 1) * channels) {
      return 0;
    }
    const auto second = [=](Index i) { return i / gap % 2 == 1; };
    Index twos = 0;
    next = first;
    for (Index i = 0; i < taps; ++i) {
      if (second(i)) continue;
      *next = first[i];
      if (i + gap < taps) next->next_weight = first[i + gap].weight, ++twos;
      ++next;
    }
    return twos;
  }

  Pass<T> finish(Index twofold = 0) {
    const Pass<T> pass{first, next - first, twofold, T((next - first) / 2)};
    error += double(pass.count + 1) / 2 + __builtin_fabs(owed);
    first = next, owed = 0;
    return pass;
  }
};

}  // namespace

Outline::Outline(const FilterProblem& p, const Geometry& g, const Weights* weights)
    : separable(weights ? weights->separable : p.separable || p.rank == 1), levels(0), terms{} {
  if (!separable) {
    const bool gaps = weights && weights->has_zeros && (p.skips_zeros || is_integer(p.x));
    downwards = gaps || g.axes[1].taps < kFilterRows - 1 ? Downwards::kTerms : Downwards::kBlock;
    terms[1] = p.terms();
    for (Index i = 0; gaps && i < p.terms(); ++i) terms[1] -= weights->full[i] == 0;
    return;
  }
  const auto is_box = [&](const FilterAxis& axis, Index least) {
    return weights && axis.taps >= least && all_equal(weights->factors[axis.factor], axis.taps);
  };
  for (int i = 0; i < 3; ++i) terms[i] = g.axes[i].filtered() ? g.axes[i].taps : 0;
  downwards = terms[1] ? Downwards::kTerms : Downwards::kNothing;
  if (is_box(g.axes[1], kRunsFrom + !is_integer(p.x)))
    downwards = Downwards::kSegments, terms[1] = kRunsFrom;
  if (!is_box(g.axes[2], kLevelsFrom)) return;
  Index left = g.axes[2].taps;
  for (terms[2] = 0; left >= kLevelsFrom && levels < kMostLevels; left /= kRadix, ++levels) {
    terms[2] += kRadix + 1 + left % kRadix;
  }
  terms[2] += left;
}

double Outline::cycles(const FilterProblem& p, const Geometry& g, Index word) const {
  const FilterAxis &deep = g.axes[0], &down = g.axes[1], &along = g.axes[2];
  const Index lanes = kVectorBytes / word, channels = g.channel.length;
  const auto vectors = [=](Index pixels) {
    return double(round_up(pixels * channels, kFewestVectors * lanes) / lanes);
  };
  const double inputs = vectors(along.outputs + along.taps - 1), sums = vectors(along.outputs);
  // A load that straddles cache lines counts twice, and the widest always do.
  const double shifted = kVectorBytes == 64 ? 1.1 : 0.75, strided = 1.5 * double(lanes);
  const double read = (inputs * (g.dense_x() ? 3 : strided) + 70) *
                      double(down.outputs + down.taps - 1) * double(separable ? 1 : deep.taps);
  double row =
      sums * double(terms[2]) * (terms[2] > 2 * lanes && channels == 1 ? 0.65 : shifted) + 40;
  if (separable) {
    row += inputs * double(terms[1]) * 0.75;
  } else {
    row += sums * double(terms[1]) *
           (downwards == Downwards::kBlock ? kMultiplyCycles * 1.15 : shifted);
  }
  const double planes = double(deep.outputs + (separable ? deep.taps - 1 : 0));
  const double write = sums * (double(terms[0]) * 1.5 + (g.dense_out() ? 4 : strided)) + 30;
  return double(g.batch_size) * (planes * (read + row * double(down.outputs)) +
                                 write * double(deep.outputs * down.outputs)) +
         double(separable ? p.taps() : p.terms()) * 8 + 400;
}

template <class A>
Index Program<A>::bytes(const FilterProblem& p) {
  return (Weights::size(p, false) + 2 * kRadix * kMostLevels) * sizeof(Term<T>);
}

template <class A>
Program<A>::Program(const Job& job, const Geometry& g, const Outline& wanted, char* memory)
    : outline(wanted) {
  const Weights& w = job.weights;
  const Index channels = g.channel.length, height = g.axes[1].taps, width = g.axes[2].taps;
  const bool finite = is_integer(job.p.x) && __builtin_isfinite(job.cval);
  Builder<A> builder{reinterpret_cast<Term<T>*>(memory), job.p.skips_zeros || finite};
  if (A::kFraction) fixed.input_shift = fixed.output_shift = kFractionBits;
  if (std::is_integral_v<T> && outline.downwards == Downwards::kBlock) {
    outline.downwards = Downwards::kTerms;
  }

  if (outline.downwards == Downwards::kBlock) {
    block = reinterpret_cast<T*>(memory);
    for (Index i = 0; i < job.p.terms(); ++i) block[i] = T(w.full[i]);
  } else if (!outline.separable) {
    for (Index line = 0; line < g.axes[0].taps * height; ++line) {
      const Index row = line / height * (height + kFilterRows - 1) + line % height;
      builder.add_line(width, row, 0, channels, [&](Index i) { return w.full[line * width + i]; });
    }
    down = builder.finish();
  }

  // The factors of fractions are scaled to sum to 1, and the first of them gets what is left.
  const double* factors[3] = {};
  double scales[3] = {1, 1, 1};
  for (int i = 0; outline.separable && i < 3; ++i) {
    if (!g.axes[i].filtered()) continue;
    factors[i] = w.factors[g.axes[i].factor];
    if (!A::kFraction) continue;
    double total = 0;
    for (Index tap = 0; tap < g.axes[i].taps; ++tap) total += factors[i][tap];
    scales[i] = (g.axes[i].factor ? 1 : w.sum) / total;
  }
  const auto weight = [&](int axis) {
    return [=](Index i) { return factors[axis][i] * scales[axis]; };
  };

  if (outline.downwards == Downwards::kSegments) {
    double value = weight(1)(0);
    const double exact_below = sizeof(T) == 8 ? 0x1p53 : sizeof(T) == 4 ? 0x1p24 : 0x1p16;
    const bool whole = job.largest > 0 && job.cval == __builtin_rint(job.cval);
    if ((whole && job.largest * double(height) < exact_below) || std::is_same_v<A, Whole>) {
      outline.downwards = Downwards::kSliding;
    } else if (A::kFraction) {
      outline.downwards = Downwards::kTerms;
    }
    if (A::kFraction && outline.downwards == Downwards::kSliding) {
      // A column's sum must fit.
      while ((255 * height << fixed.input_shift) > 65535) --fixed.input_shift, value *= 2;
      value = min(__builtin_rint(value * 65536), 65535.0), builder.error += 1.5;
    }
    running = std::is_integral_v<T> ? T(Index(value)) : T(value);
  }
  if (factors[1] && outline.downwards == Downwards::kTerms) {
    builder.add_line(height, 0, 1, 0, weight(1));
    down = builder.finish();
  }

  // Floats and fractions take means, which cannot overflow.
  const double share = std::is_same_v<A, Whole> ? 1 : 1.0 / kRadix;
  Index span = channels, left = width;
  for (int level = 0; level < outline.levels; ++level, span *= kRadix) {
    builder.add_line(kRadix, level, 0, span, [=](Index) { return share; });
    levels[level] = builder.finish();
  }
  if (outline.levels) {
    double value = weight(2)(0);
    span = channels;
    for (int level = 0; level < outline.levels; ++level, span *= kRadix, value /= share) {
      for (; left % kRadix; --left) builder.add(level, (left - 1) * span, value);
      left /= kRadix;
    }
    builder.add_line(left, outline.levels, 0, span, [=](Index) { return value; });
  } else if (factors[2]) {
    builder.add_line(width, 0, 0, channels, weight(2));
  }
  if (factors[2])
    along = builder.finish(outline.levels || g.invariant ? 0 : builder.join(channels));
  if (factors[0]) {
    builder.add_line(g.axes[0].taps, 0, 1, 0, weight(0));
    across = builder.finish();
  }

  if (A::kFraction) {
    error = builder.error / (1 << kFractionBits);
    fixed.offset = Short(job.p.truncates ? min(builder.error + 1, 64.0) : 64);
  }
}

template struct Program<Single>;
template struct Program<Double>;
template struct Program<Whole>;
template struct Program<Fraction>;

}  // namespace heurcache::HC_ISA::filter

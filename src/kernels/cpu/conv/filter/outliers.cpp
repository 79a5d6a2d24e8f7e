#include "conv/filter/outliers.h"

namespace heurcache::HC_ISA {
namespace {

// A transform's error is relative to the largest pixel of the tile. So pixels this many times
// larger than a typical row's bound are outliers too, even if they cannot overflow, provided that
// adding their terms is cheap.
constexpr double kOutlierRatio = 4096;
constexpr Index kSpareTermsPerPixel = 64;

template <class V>
HC_INLINE V magnitude(V x) {
  using Bits = decltype(x < x);
  return V(Bits(x) & ~Bits(-V{}));
}

template <class T>
HC_INLINE bool within(T x, T bound) {
  return x <= bound && x >= -bound;
}

// The bound of a typical row: within a factor of two above the median of those that are not zero.
template <class T>
double typical(const T* bounds, Index count) {
  constexpr int kExponents = 2048;
  std::uint16_t counts[kExponents] = {};
  Index left = 0;
  for (Index i = 0; i < count; ++i) {
    const double bound = bounds[i];
    std::uint64_t bits;
    __builtin_memcpy(&bits, &bound, sizeof bits);
    if (bound > 0) ++counts[bits >> 52], ++left;
  }
  int exponent = 0;
  for (left = (left + 1) / 2; (left -= counts[exponent]) > 0;) ++exponent;
  return __builtin_ldexp(1.0, exponent - 1022);
}

}  // namespace

template <class T>
void CheckedTile<T>::read(T limit) {
  constexpr int kStep = kLanesOf<T>;
  const ConvProblem& p = plane.p;
  const Grid<T> g = grid;
  const Index x0 = left - p.pad_before[1];
  const bool in_place = plane.input.dtype == sum_type(plane.input.dtype) &&
                        plane.input.column == 1 && x0 >= 0 && x0 + g.width <= p.x.shape[3];
  T highest = 0;
  bool has_nan = false;
  for (Index y = 0; y < g.height; ++y) {
    const Index y0 = top + y - p.pad_before[0];
    const T* row = buffer;
    if (in_place && y0 >= 0 && y0 < p.x.shape[2]) {
      row = static_cast<const T*>(plane.input.at(y0, x0).data);
    } else {
      plane.read_row(top + y, left, 1, g.width, buffer);
    }
    // The sum of magnitudes is a bound on each of them, and is NaN if any is.
    Vector<T> total{};
    Vector<T>* target = &g.at(part, y, 0);
    for (Index x = 0; x < g.width; x += kStep, target += 2 * (g.height + 1)) {
      total += magnitude(*target = load(row + x));
    }
    const T bound = bounds[y] = sum_lanes(total);
    has_nan |= bound != bound;
    highest = max(highest, bound);
  }
  const double usual = typical(bounds, g.height);
  clean = !has_nan && highest <= limit && highest <= kOutlierRatio * usual;
  threshold = T(min<double>(limit, kOutlierRatio * usual));
  if (!clean) remove_outliers(limit);
}

template <class T>
void CheckedTile<T>::remove_outliers(T limit) {
  constexpr int kStep = kLanesOf<T>;
  const auto for_rows_over_threshold = [&](const auto& body) HC_LAMBDA {
    for (Index y = 0; y < grid.height; ++y) {
      if (bounds[y] <= threshold) continue;
      for (Index x = 0; x < grid.width; x += kStep) body(grid.at(part, y, x));
    }
  };
  decltype(Vector<T>{} < 0) optional{};
  for_rows_over_threshold([&](Vector<T> pixels) HC_LAMBDA {
    optional -= (magnitude(pixels) > threshold) & (magnitude(pixels) <= limit);
  });
  const Index taps = plane.p.w.shape[2] * plane.p.w.shape[3];
  if (sum_lanes(optional) * taps > kSpareTermsPerPixel * grid.height * grid.width)
    threshold = limit;
  for_rows_over_threshold([&](Vector<T>& pixels) HC_LAMBDA {
    pixels = magnitude(pixels) <= threshold ? pixels : Vector<T>{};
  });
}

template <class T>
void CheckedTile<T>::add_terms(T pixel, Index y, Index x, const T* reversed) const {
  constexpr int kStep = kLanesOf<T>;
  const Index height = plane.p.w.shape[2], width = plane.p.w.shape[3], first = x - width + 1;
  Vector<T> numbers{};
  for (int lane = 0; lane < kStep; ++lane) numbers[lane] = T(lane);
  for (Index j = max<Index>(first, 0) / kStep * kStep; j <= min(x, grid.width - width);
       j += kStep) {
    const auto reached = (numbers >= T(first - j)) & (numbers <= T(x - j));
    for (Index i = max<Index>(y - height + 1, 0); i <= min(y, grid.height - height); ++i) {
      Vector<T>& sums = grid.at(part, i, j);
      sums = reached ? sums + pixel * load(reversed + (y - i) * width + j - first) : sums;
    }
  }
}

template <class T>
void CheckedTile<T>::write(T scale, const T* reversed) const {
  constexpr int kStep = kLanesOf<T>;
  const ConvProblem& p = plane.p;
  const Grid<T> g = grid;
  const Index height = p.w.shape[2], width = p.w.shape[3];
  const Index rows = min(g.height - height + 1, p.out.shape[2] - top);
  const Index columns = min(g.width - width + 1, p.out.shape[3] - left);
  // For each column of results, the last row so far with a NaN in reach. A NaN needs no terms, so
  // this takes the same time for a whole masked region as for one pixel.
  T *last_nan = buffer + 2 * g.width, *spare = buffer + g.width;
  if (!clean) {
    for (Index x = 0; x < columns; x += kStep) {
      store(last_nan + x, splat(T(-1)));
      for (Index y = 0; y < rows; ++y) g.at(part, y, x) *= scale;
    }
  }
  const bool in_place =
      plane.out.dtype == sum_type(plane.out.dtype) && plane.out.column == 1 && !has_epilogue(p);
  for (Index y = 0; y < rows + height - 1; ++y) {
    if (!clean && !(bounds[y] <= threshold)) {
      plane.read_row(top + y, left, 1, columns + width - 1, buffer);
      for (Index x = 0, marked = 0; x < columns + width - 1; ++x) {
        if (within(buffer[x], threshold)) continue;
        if (buffer[x] == buffer[x]) {
          add_terms(buffer[x], y, x, reversed);
          continue;
        }
        for (marked = max(marked, x - width + 1); marked <= x; ++marked) last_nan[marked] = T(y);
      }
    }
    const Index done = y - height + 1;
    if (done < 0) continue;
    T* target = in_place ? static_cast<T*>(plane.out.at(top + done, left).data) : buffer;
    const Vector<T>* source = &g.at(part, done, 0);
    const bool plain = clean;
    for (Index x = 0; x < columns; x += kStep, source += 2 * (g.height + 1)) {
      const Vector<T> value = plain                           ? *source * scale
                              : load(last_nan + x) >= T(done) ? splat(T(__builtin_nan("")))
                                                              : *source;
      if (x + kStep <= columns) {
        store(target + x, value);
      } else {
        for (Index lane = 0; x + lane < columns; ++lane) target[x + lane] = value[lane];
      }
    }
    if (!in_place) plane.write_row(top + done, left, columns, buffer, spare);
  }
}

template struct CheckedTile<float>;
template struct CheckedTile<double>;

}  // namespace heurcache::HC_ISA

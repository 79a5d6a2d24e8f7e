#include "fourier/tile.h"

namespace heurcache::HC_ISA {
namespace {

// How many times larger than a window's largest value the largest of its transform may be. A
// transform's error is about 3 eps of the latter, so this gives 5e-5 and 3e-12 of the former.
template <class T>
constexpr T kRange = sizeof(T) == 4 ? 128 : 4096;

// Adding so many terms for each element of a tile takes about as long as two transforms.
constexpr Index kOutlierTermsPerInput = 8;

template <class T>
constexpr T kLargest = T(sizeof(T) == 4 ? __FLT_MAX__ : __DBL_MAX__);

template <class T>
constexpr T kInfinity = T(__builtin_inf());

template <class V>
HC_INLINE V absolute(V x) {
  using Mask = decltype(x < x);
  return V(Mask(x) & ~Mask(-V{}));
}

}  // namespace

// From a transform's values to results, which keep the sign that the exact sums must have.
template <class T>
struct Tile<T>::Scaling {
  T kernel_unit = 1, unit = 1, least = -kInfinity<T>, most = kInfinity<T>;

  Scaling() = default;
  Scaling(const Tile& tile, const KernelTraits<T>& kernel)
      : kernel_unit(kernel.unit), unit(tile.unit_) {
    const int sign = kernel.sign * (tile.lowest_ >= 0 ? 1 : tile.highest_ <= 0 ? -1 : 0);
    if (sign > 0) least = tile.signal_.least;
    if (sign < 0) most = -tile.signal_.least;
  }

  HC_INLINE Vector<T> operator()(Vector<T> value) const {
    return min(max(value * kernel_unit * unit, splat(least)), splat(most));
  }
};

template <class T>
Tile<T>::Tile(const Tiling& t, const Signal<T>& signal, char* memory, int part, Index index)
    : t_(t),
      signal_(signal),
      grid_{reinterpret_cast<Complex<T>*>(memory + t.grid_at), t.depth * t.height, t.width},
      kept_{reinterpret_cast<Complex<T>*>(memory + t.kept_at), t.depth * t.height, t.width},
      kernel_(reinterpret_cast<T*>(memory + t.kernel_at)),
      buffer_(reinterpret_cast<T*>(memory + t.buffer_at)),
      part_(part),
      ceiling_(kLargest<T>) {
  const Index words = Bits::words_for(t.size());
  auto* next = reinterpret_cast<Bits::Word*>(memory + t.bits_at) + part * kTileBitSets * words;
  Bits* const sets[kTileBitSets] = {&pending_, &accepted_, &zero_, &rising_, &falling_, &spare_};
  for (Bits* bits : sets) {
    *bits = {next, t.size() / 64};
    bits->clear();
    next += words;
  }
  const bool exists = index < t.tiles();
  // The rows of a folded tiling may be interleaved channels, which should be read together.
  const int order[] = {t.folded ? 1 : 2, t.folded ? 2 : 1, 0};
  for (int axis : order) {
    start_[axis] = index % t.counts[axis] * t.step[axis];
    results_[axis] = exists ? min(t.step[axis], t.outputs[axis] - start_[axis]) : 0;
    index /= t.counts[axis];
  }
  for_results([&](Index z, Index y, Index row) { pending_.add_run(row * t.width, results_[2]); });
}

// Calls visit(row of the grid, its values) for each. What no result needs is zero.
template <class T>
template <class Visit>
HC_INLINE void Tile<T>::for_inputs(const Visit& visit) const {
  const Index run = t_.run(), rows = run / t_.width, needed = results_[2] + t_.taps[2] - 1;
  for (Index z = 0, row = 0; z < t_.depth; ++z) {
    for (Index y = 0; y < t_.height; y += rows) {
      const bool wanted = unfinished_ && results_[0] && z < results_[0] + t_.taps[0] - 1 &&
                          y < results_[1] + t_.taps[1] - 1;
      const Index count = wanted ? needed : 0, at[] = {start_[0] + z, start_[1] + y, start_[2]};
      const T* values = count == run ? signal_.input_at(at, count) : nullptr;
      if (!values) {
        if (count) signal_.read(at, count, buffer_);
        __builtin_memset(buffer_ + count, 0, (run - count) * sizeof(T));
        values = buffer_;
      }
      for (Index i = 0; i < rows; ++i) visit(row++, values + i * t_.width);
    }
  }
}

// Calls visit(plane, row, row of the grid) for each run of results.
template <class T>
template <class Visit>
HC_INLINE void Tile<T>::for_results(const Visit& visit) const {
  for (Index z = 0; z < results_[0]; ++z) {
    for (Index y = 0; y < results_[1]; ++y) visit(z, y, z * t_.height + y);
  }
}

// From a set of inputs to the results whose windows hold one.
template <class T>
void Tile<T>::widen(const Bits& bits) const {
  bits.widen(t_.taps[2], 1);
  bits.widen(t_.taps[1], t_.width);
  bits.widen(t_.taps[0], t_.width * t_.height);
}

template <class T>
void Tile<T>::fill_grid() {
  constexpr int kStep = kLanesOf<T>;
  const Grid<T> g = grid_;
  const Index pitch = 2 * (g.height + 1);
  const T ceiling = ceiling_;
  Vector<T> low{}, high{};
  decltype(low < low) all_within = low == low;
  for_inputs([&](Index row, const T* values) HC_LAMBDA {
    Vector<T>* target = &g.at(part_, row, 0);
    for (Index x = 0; x < g.width; x += kStep, target += pitch) {
      const Vector<T> given = load(values + x);
      const auto within = absolute(given) <= ceiling;
      const Vector<T> value = *target = within ? given : Vector<T>{};
      low = min(low, value), high = max(high, value), all_within &= within;
    }
  });
  lowest_ = highest_ = 0;
  for (int lane = 0; lane < kStep; ++lane) {
    lowest_ = min(lowest_, low[lane]), highest_ = max(highest_, high[lane]);
  }
  if (ceiling == kLargest<T> && to_bits(~all_within)) mark_not_finite();
}

// Scales the tile to about 1, so that neither tile's rounding errors swamp the other. Lowers the
// ceiling, and leaves the inputs above it in `accepted_` and those that are not zero in `spare_`.
template <class T>
void Tile<T>::scale_and_mark() {
  constexpr int kStep = kLanesOf<T>;
  const Grid<T> g = grid_;
  const Index pitch = 2 * (g.height + 1);
  const T top = max(highest_, -lowest_), floor = ceiling_ = top / kRange<T>;
  constexpr int kMostExponent = sizeof(T) == 4 ? 126 : 1022;
  int exponent;
  __builtin_frexp(top, &exponent);
  unit_ = T(__builtin_ldexp(1.0, max(-kMostExponent, min(exponent, kMostExponent))));
  const T shrink = 1 / unit_;
  const Bits large = accepted_, nonzero = spare_;
  for (Index x = 0; x < g.width; x += 16) {
    Vector<T>* values = &g.at(part_, 0, x);
    for (Index row = 0, place = x; row < g.height; ++row, values += 2, place += g.width) {
      unsigned above = 0, present = 0;
      HC_UNROLL
      for (int i = 0; i < 16 / kStep; ++i) {
        const Vector<T> value = values[i * pitch];
        above |= to_bits(absolute(value) > floor) << i * kStep;
        present |= to_bits(value != 0) << i * kStep;
        values[i * pitch] = value * shrink;
      }
      large.group(place) = above, nonzero.group(place) = present;
    }
  }
}

// Appends the large inputs to the outliers. Returns the new count, or 0 if they are too many.
template <class T>
int Tile<T>::list_outliers() {
  const Index most = min<Index>(kMaxOutliers, kOutlierTermsPerInput * t_.size() / t_.terms());
  Index count = outlier_count_;
  for (Index i = 0; i < accepted_.count && count <= most; ++i) {
    count += __builtin_popcountll(accepted_.words[i]);
  }
  if (count > most || count == outlier_count_) return 0;
  Outlier* next = outliers_ + outlier_count_;
  for (Index i = 0; i < accepted_.count; ++i) {
    for (Bits::Word word = accepted_.words[i]; word; word &= word - 1) {
      const Index place = 64 * i + __builtin_ctzll(word), run = place / t_.run();
      const T scaled = grid_.at(part_, place / t_.width, place % t_.width)[place % kLanesOf<T>];
      *next++ = {int(run / t_.height), int(run % t_.height), int(place % t_.run()), scaled * unit_};
    }
  }
  return int(count);
}

template <class T>
bool Tile<T>::read() {
  const Bits large = accepted_, nonzero = spare_;
  Bits::Word gained = 0, left;
  for (;;) {
    fill_grid();
    scale_and_mark();
    const int outliers = first_ ? list_outliers() : 0;
    widen(large);
    left = 0;
    for (Index i = 0; i < large.count; ++i) left |= pending_.words[i] & ~large.words[i];
    if (!left || !outliers) break;
    outlier_count_ = outliers;
  }
  for (Index i = 0; i < large.count; ++i) {
    gained |= large.words[i] &= pending_.words[i];
    pending_.words[i] ^= large.words[i];
  }
  if (left && (first_ || ceiling_ == 0)) {
    widen(nonzero);
    left = 0, has_zeros_ = true;
    for (Index i = 0; i < large.count; ++i) {
      zero_.words[i] |= pending_.words[i] & ~nonzero.words[i];
      left |= pending_.words[i] &= nonzero.words[i];
    }
  }
  first_ = false, unfinished_ = left;
  return gained;
}

template <class T>
void Tile<T>::add_outliers(Index z, Index y, T* results) const {
  for (const Outlier* o = outliers_; o < outliers_ + outlier_count_; ++o) {
    if (o->z < z || o->z >= z + t_.taps[0] || o->y < y || o->y >= y + t_.taps[1]) continue;
    const T* weights = kernel_ + ((o->z - z) * t_.taps[1] + o->y - y) * t_.taps[2];
    const Index end = min<Index>(o->x + 1, results_[2]);
    for (Index x = max<Index>(o->x - t_.taps[2] + 1, 0); x < end; ++x) {
      results[x] += o->value * weights[o->x - x];
    }
  }
}

template <class T>
void Tile<T>::mark_not_finite() {
  constexpr int kStep = kLanesOf<T>;
  const Bits nans = zero_, plus = accepted_, minus = spare_;  // They are not yet in use.
  for_inputs([&](Index row, const T* values) HC_LAMBDA {
    for (Index x = 0; x < t_.width; x += kStep) {
      const Vector<T> value = load(values + x);
      if (!to_bits(~(absolute(value) <= kLargest<T>))) continue;
      const Index place = row * t_.width + x;
      nans.add(place, to_bits(value != value));
      plus.add(place, to_bits(value == kInfinity<T>));
      minus.add(place, to_bits(value == -kInfinity<T>));
    }
  });
  add_terms(plus, 1);
  add_terms(minus, -1);
  bool has_gaps = false;
  for (Index i = 0; signal_.skips_zeros && i < t_.terms(); ++i) has_gaps |= kernel_[i] == 0;
  if (has_gaps) {
    add_terms(nans, 0);
    nans.clear();
  }
  widen(nans);
  for (Index i = 0; i < nans.count; ++i) {
    pending_.words[i] &=
        ~((rising_.words[i] |= nans.words[i]) | (falling_.words[i] |= nans.words[i]));
  }
  nans.clear();
  has_infinities_ = true;
}

// Multiplies a set of infinities of one sign, or with 0 of NaNs, by each weight.
template <class T>
void Tile<T>::add_terms(const Bits& values, int sign) const {
  for (Index i = 0; i < values.count; ++i) {
    const Bits::Word word = values.words[i];
    const T* weight = kernel_;
    for (Index line = 0; word && line < t_.taps[0] * t_.taps[1]; ++line) {
      const Index place = 64 * i - (line / t_.taps[1] * t_.height + line % t_.taps[1]) * t_.width;
      for (Index x = 0; x < t_.taps[2]; ++x, ++weight) {
        if (*weight == 0 && signal_.skips_zeros) continue;
        if (*weight * T(sign) >= 0) rising_.add(place - x, word);
        if (*weight * T(sign) <= 0) falling_.add(place - x, word);
      }
    }
  }
}

template <class T>
void Tile<T>::keep(const KernelTraits<T>& kernel) const {
  constexpr int kStep = kLanesOf<T>;
  const Scaling scaled(*this, kernel);
  for (Index x = 0; x < grid_.width; x += kStep) {
    const Vector<T>* source = &grid_.at(part_, 0, x);
    Vector<T>* target = &kept_.at(part_, 0, x);
    for (Index row = 0; row < grid_.height; ++row, source += 2, target += 2) {
      *target = to_mask<T>(accepted_.from(row * grid_.width + x)) ? scaled(*source) : *target;
    }
  }
}

template <class T>
void Tile<T>::write(const KernelTraits<T>& kernel, bool kept) const {
  constexpr int kStep = kLanesOf<T>;
  const Grid<T> g = kept ? kept_ : grid_;
  const Scaling scaled = kept ? Scaling() : Scaling(*this, kernel);
  const Index count = results_[2], pitch = 2 * (g.height + 1);
  const bool plain = !has_zeros_ && !has_infinities_;
  const auto result = [&](Vector<T> value, Index place) HC_LAMBDA {
    value = scaled(value);
    if (plain) return value;
    const unsigned zero = zero_.from(place), up = rising_.from(place), down = falling_.from(place);
    if (!(zero | up | down)) return value;
    value = to_mask<T>(zero | up | down) ? Vector<T>{} : value;
    value = to_mask<T>(up) ? splat(kInfinity<T>) : value;
    return to_mask<T>(down) ? value - kInfinity<T> : value;
  };
  for_results([&](Index z, Index y, Index row) HC_LAMBDA {
    const Index at[] = {start_[0] + z, start_[1] + y, start_[2]};
    T* const in_place = signal_.result_at(at);
    T* target = in_place ? in_place : buffer_;
    Index place = row * g.width;
    for (Index left = count; left > 0; ++row) {
      const Vector<T>* source = &g.at(part_, row, 0);
      for (Index x = 0; x < g.width && left > 0; x += kStep, source += pitch) {
        const Vector<T> value = result(*source, place);
        if (left >= kStep || !in_place) {
          store(target, value);
        } else {
          for (Index lane = 0; lane < left; ++lane) target[lane] = value[lane];
        }
        target += kStep, place += kStep, left -= kStep;
      }
    }
    add_outliers(z, y, in_place ? in_place : buffer_);
    if (!in_place) signal_.write(at, count, buffer_, buffer_ + t_.run());
  });
}

template class Tile<float>;
template class Tile<double>;

}  // namespace heurcache::HC_ISA

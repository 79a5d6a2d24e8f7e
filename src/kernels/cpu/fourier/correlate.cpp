#include "fourier/correlate.h"

#include "fourier/tile.h"

namespace heurcache::HC_ISA {
namespace {

template <bool kConjugate, class T>
HC_INLINE void multiply(Complex<T>* values, const Complex<T>* factors, Index count) {
  for (Index i = 0; i < count; ++i) {
    const Vector<T> re = values[i].re, im = values[i].im;
    const Vector<T> cosine = factors[i].re, sine = kConjugate ? -factors[i].im : factors[i].im;
    values[i].re = re * cosine - im * sine;
    values[i].im = im * cosine + re * sine;
  }
}

template <class T>
struct Worker {
  static constexpr int kStep = kLanesOf<T>;

  Worker(const Tiling& tiling, char* memory)
      : t(tiling),
        traits(kernel_traits<T>(memory)),
        grid{reinterpret_cast<Complex<T>*>(memory + t.grid_at), t.depth * t.height, t.width},
        twiddles{reinterpret_cast<Complex<T>*>(memory + t.twiddles_at), t.height, t.width},
        spectrum(reinterpret_cast<Complex<T>*>(memory + t.spectrum_at)),
        line(reinterpret_cast<Complex<T>*>(memory + t.line_at)),
        down{t.height, reinterpret_cast<T*>(memory + t.roots_at)},
        along{t.width, down.roots + 2 * t.height},
        deep{t.depth, along.roots + 2 * t.width},
        kernel(reinterpret_cast<T*>(memory + t.kernel_at)) {}

  // With these factors between them, transforms down and along a grid are one transform of all its
  // elements in row-major order. That of frequency k and column x is root k * x of the whole size.
  void fill_twiddles() const {
    T* fine = reinterpret_cast<T*>(line);
    for (Index i = 0; i < t.width; ++i) {
      const double angle = -6.28318530717958647693 * double(i) / double(t.size());
      fine[2 * i] = T(__builtin_cos(angle)), fine[2 * i + 1] = T(__builtin_sin(angle));
    }
    // Calls visit(i, re, im) with roots 0, step, 2 * step and so on.
    const auto for_roots = [&](Index count, Index step, const auto& visit) HC_LAMBDA {
      const Index whole = step / t.width, rest = step % t.width;
      for (Index i = 0, high = 0, low = 0; i < count; ++i, high += whole, low += rest) {
        if (low >= t.width) low -= t.width, ++high;
        const T *a = down.roots + 2 * high, *b = fine + 2 * low;
        visit(i, a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]);
      }
    };
    for (Index y = 0; y < t.height; ++y) {
      const Index frequency = down.frequency(y);
      T cosines[kStep], sines[kStep];
      for_roots(kStep, frequency, [&](Index i, T re, T im) { cosines[i] = re, sines[i] = im; });
      const Vector<T> cosine = load(cosines), sine = load(sines);
      for_roots(t.width / kStep, frequency * kStep, [&](Index i, T re, T im) {
        twiddles.strip(i * kStep)[y] = {cosine * re - sine * im, sine * re + cosine * im};
      });
    }
  }

  template <bool kInverse>
  void across_planes(Complex<T>* strip) const {
    for (Index y = 0; t.depth > 1 && y < t.height; ++y) {
      for (Index z = 0; z < t.depth; ++z) line[z] = strip[z * t.height + y];
      kInverse ? deep.inverse(line) : deep.forward(line);
      for (Index z = 0; z < t.depth; ++z) strip[z * t.height + y] = line[z];
    }
  }

  // Along every axis but the rows. Only the first `planes` planes hold anything.
  void forward(Index x, Index planes) const {
    for (Index z = 0; z < planes; ++z) down.forward(grid.strip(x) + z * t.height);
    if (t.folded) multiply<false>(grid.strip(x), twiddles.strip(x), t.height);
    across_planes<false>(grid.strip(x));
  }

  void inverse(Index x) const {
    across_planes<true>(grid.strip(x));
    if (t.folded) multiply<true>(grid.strip(x), twiddles.strip(x), t.height);
    for (Index z = 0; z < t.step[0]; ++z) down.inverse(grid.strip(x) + z * t.height);
  }

  // Transforms the kernel, scaled by a power of two so that its magnitudes sum to about 1.
  bool prepare(const Signal<T>& signal) const {
    if (!traits.identity) {
      down.fill_roots(), along.fill_roots();
      if (t.depth > 1) deep.fill_roots();
      if (t.folded) fill_twiddles();
    }
    traits.identity = signal.kernel_identity;
    signal.read_kernel(kernel);
    double total = 0;
    bool negative = false, positive = false;
    for (Index i = 0; i < t.terms(); ++i) {
      total += __builtin_fabs(kernel[i]);
      negative |= kernel[i] < 0, positive |= kernel[i] > 0;
    }
    constexpr double kRange = sizeof(T) == 4 ? 0x1p90 : 0x1p960;
    if (!(total < kRange) || (total > 0 && total < 1 / kRange)) return false;
    int exponent;
    __builtin_frexp(total, &exponent);
    const double norm = __builtin_ldexp(1.0, exponent);
    traits.unit = T(norm / double(t.size())), traits.sign = positive - negative;

    const Grid<T> used{grid.data, grid.height, round_up(min(t.taps[2], t.width), kStep)};
    __builtin_memset(grid.data, 0, Grid<T>::bytes(used.height, used.width));
    const T shrink = T(1 / norm), *weight = kernel;
    for (Index i = 0; i < t.taps[0] * t.taps[1]; ++i) {
      Index row = i / t.taps[1] * t.height + i % t.taps[1];
      for (Index left = t.taps[2]; left > 0; left -= t.width, ++row) {
        for (Index x = 0; x < min(left, t.width); ++x) {
          grid.at(0, row, x)[x % kStep] = *weight++ * shrink;
        }
      }
    }
    for (Index x = 0; x < used.width; x += kStep) forward(x, t.taps[0]);
    for (Index y = 0; y < grid.height; y += kStep) {
      Complex<T>* target = spectrum + y / kStep * t.width;
      used.gather_rows(y, target);
      __builtin_memset(target + used.width, 0, (t.width - used.width) * sizeof(Complex<T>));
      along.forward(target);
    }
    return true;
  }

  void correlate() const {
    const Index columns = t.folded ? t.width : t.step[2];
    for (Index x = 0; x < t.width; x += kStep) forward(x, t.depth);
    for (Index y = 0; y < grid.height; y += kStep) {
      grid.gather_rows(y, line);
      along.forward(line);
      multiply<true>(line, spectrum + y / kStep * t.width, t.width);
      along.inverse(line);
      grid.scatter_rows(y, columns, line);
    }
    for (Index x = 0; x < columns; x += kStep) inverse(x);
  }

  const Tiling& t;
  KernelTraits<T>& traits;
  const Grid<T> grid, twiddles;
  Complex<T>*const spectrum, *const line;
  const Transform<T> down, along, deep;
  T* const kernel;
};

}  // namespace

template <class T>
void correlate_pair(const Tiling& t, const Signal<T>& signal, Index pair, char* memory) {
  const Worker<T> worker(t, memory);
  KernelTraits<T>& traits = worker.traits;
  if (!traits.declined && signal.kernel_identity != traits.identity) {
    traits.declined = !worker.prepare(signal);
  }
  if (traits.declined) return;
  Tile<T> tiles[] = {{t, signal, memory, 0, 2 * pair}, {t, signal, memory, 1, 2 * pair + 1}};
  bool keeps = false;
  for (bool unfinished = true; unfinished;) {
    if (keeps && interrupted()) return;
    const bool gains[] = {tiles[0].read(), tiles[1].read()};
    if (gains[0] || gains[1]) worker.correlate();
    unfinished = tiles[0].unfinished() || tiles[1].unfinished();
    keeps |= unfinished;
    for (int part = 0; keeps && part < 2; ++part) {
      if (gains[part]) tiles[part].keep(traits);
    }
  }
  for (const Tile<T>& tile : tiles) tile.write(traits, keeps);
}

template void correlate_pair(const Tiling&, const Signal<float>&, Index, char*);
template void correlate_pair(const Tiling&, const Signal<double>&, Index, char*);

}  // namespace heurcache::HC_ISA

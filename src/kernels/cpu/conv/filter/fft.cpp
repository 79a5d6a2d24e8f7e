// An image filter by overlapping tiles and their Fourier transforms. The kernel is real, so two
// tiles go through one complex transform, as its real and imaginary parts, and do not mix.
#include "conv/filter/outliers.h"
#include "runtime/thread_pool.h"
#include "runtime/workspace.h"

namespace heurcache::HC_ISA {
namespace {

constexpr Index kMaxSize = 9216;

struct State {
  ConvProblem p;
  int threads;
  Index height, width;  // Of a tile's input.
  Index across, tiles;  // In one plane.
  Index grid_at, spectrum_at, line_at, roots_at, kernel_at, bounds_at, buffer_at, slot_bytes;
};

// Describes the kernel whose spectrum a thread has computed.
template <class T>
struct Prepared {
  const void* kernel;
  bool declined;
  T scale, limit;
};

template <class T>
struct Worker {
  static constexpr int kStep = kLanesOf<T>;

  Worker(const State& state, char* memory)
      : s(state),
        prepared(*reinterpret_cast<Prepared<T>*>(memory)),
        grid{reinterpret_cast<Complex<T>*>(memory + s.grid_at), s.height, s.width},
        spectrum(reinterpret_cast<Complex<T>*>(memory + s.spectrum_at)),
        line(reinterpret_cast<Complex<T>*>(memory + s.line_at)),
        down{s.height, reinterpret_cast<T*>(memory + s.roots_at)},
        along{s.width, down.roots + 2 * s.height},
        kernel(reinterpret_cast<T*>(memory + s.kernel_at) + kStep),
        bounds(reinterpret_cast<T*>(memory + s.bounds_at)),
        buffer(reinterpret_cast<T*>(memory + s.buffer_at)) {}

  // Transforms the kernel, scaled by a power of two so that its magnitudes sum to about 1: the
  // products of the spectra then have the range of the image, whatever the kernel's.
  bool prepare(const Plane<T>& plane) {
    const Index height = s.p.w.shape[2], width = s.p.w.shape[3];
    if (!prepared.kernel) down.fill_roots(), along.fill_roots();
    prepared.kernel = plane.kernel.data;
    plane.read_kernel(kernel);
    double total = 0;
    for (Index i = 0; i < height * width; ++i) total += __builtin_fabs(kernel[i]);
    constexpr double kRange = sizeof(T) == 4 ? 0x1p90 : 0x1p960;
    if (!(total < kRange) || (total > 0 && total < 1 / kRange)) return false;
    int exponent;
    __builtin_frexp(total, &exponent);
    const double norm = __builtin_ldexp(1.0, exponent), size = double(s.height * s.width);
    constexpr double kLargest = sizeof(T) == 4 ? __FLT_MAX__ : __DBL_MAX__;
    prepared.scale = T(norm / size);
    prepared.limit = T(kLargest / 4 / max(size * size, norm));

    const T shrink = T(1 / norm);
    for (Index x = 0; x < width; x += kStep) {
      __builtin_memset(grid.strip(x), 0, s.height * sizeof(Complex<T>));
      for (Index y = 0; y < height; ++y) {
        for (Index lane = 0; lane < min<Index>(kStep, width - x); ++lane) {
          grid.at(0, y, x)[lane] = kernel[y * width + x + lane] * shrink;
        }
      }
      down.forward(grid.strip(x));
    }
    const Grid<T> used{grid.data, s.height, round_up(width, kStep)};
    for (Index y = 0; y < s.height; y += kStep) {
      Complex<T>* target = spectrum + y / kStep * s.width;
      used.gather_rows(y, target);
      __builtin_memset(target + used.width, 0, (s.width - used.width) * sizeof(Complex<T>));
      along.forward(target);
    }
    for (T* row = kernel; row < kernel + height * width; row += width) {
      for (Index x = 0; x < width / 2; ++x) {
        const T first = row[x];
        row[x] = row[width - 1 - x], row[width - 1 - x] = first;
      }
    }
    return true;
  }

  void correlate() const {
    const Index width = s.width, columns = width - s.p.w.shape[3] + 1;
    for (Index x = 0; x < width; x += kStep) down.forward(grid.strip(x));
    const Complex<T>* factor = spectrum;
    for (Index y = 0; y < s.height; y += kStep, factor += width) {
      grid.gather_rows(y, line);
      along.forward(line);
      for (Index x = 0; x < width; ++x) {
        const Vector<T> re = line[x].re, im = line[x].im;
        line[x].re = re * factor[x].re + im * factor[x].im;
        line[x].im = im * factor[x].re - re * factor[x].im;
      }
      along.inverse(line);
      grid.scatter_rows(y, columns, line);
    }
    for (Index x = 0; x < columns; x += kStep) down.inverse(grid.strip(x));
  }

  CheckedTile<T> tile(const Plane<T>& plane, Index index) const {
    const int part = index % 2;
    return {plane,
            grid,
            part,
            index / s.across * (s.height - s.p.w.shape[2] + 1),
            index % s.across * (s.width - s.p.w.shape[3] + 1),
            bounds + part * s.height,
            buffer};
  }

  void filter_pair(const Plane<T>& plane, Index pair) {
    if (prepared.declined) return;
    if (plane.kernel.data != prepared.kernel && !prepare(plane)) {
      prepared.declined = true;
      return;
    }
    CheckedTile<T> first = tile(plane, 2 * pair), second = tile(plane, 2 * pair + 1);
    const bool both = 2 * pair + 1 < s.tiles;
    first.read(prepared.limit);
    if (both) second.read(prepared.limit);
    for (Index x = 0; !both && x < s.width; x += kStep) {
      for (Index y = 0; y < s.height; ++y) grid.at(1, y, x) = Vector<T>{};
    }
    correlate();
    first.write(prepared.scale, kernel);
    if (both) second.write(prepared.scale, kernel);
  }

  const State& s;
  Prepared<T>& prepared;
  const Grid<T> grid;
  Complex<T>*const spectrum, *const line;
  const Transform<T> down, along;
  T *const kernel, *const bounds, *const buffer;
};

template <class T>
int run(const void* state, void* const* operands) {
  const State& s = *static_cast<const State*>(state);
  const Workspace workspace(s.slot_bytes * s.threads);
  if (!workspace) return kOutOfMemory;
  const auto prepared = [&](int slot) { return workspace.at<Prepared<T>>(slot * s.slot_bytes); };
  for (int slot = 0; slot < s.threads; ++slot) *prepared(slot) = {};
  // Channels vary slowest, so that a spectrum serves the whole batch.
  const Index pairs = ceil_div(s.tiles, 2), images = s.p.out.shape[0];
  parallel_for(s.threads, s.p.out.shape[1] * images * pairs, [&](Index item, int slot) {
    const Plane<T> plane(s.p, operands, item / pairs % images, item / pairs / images);
    Worker<T>(s, workspace.at<char>(slot * s.slot_bytes)).filter_pair(plane, item % pairs);
  });
  for (int slot = 0; slot < s.threads; ++slot) {
    if (prepared(slot)->declined) return kDeclined;
  }
  return kDone;
}

// Cycles for each complex vector of a transform.
double transform_cycles(Index size) {
  double cycles = 0;
  for (; size % 3 == 0; size /= 3) cycles += 2.6;
  for (; size >= 4; size /= 4) cycles += 2.6;
  return size == 2 ? cycles + 2.2 : cycles;
}

struct Tiling {
  Index height, width, across, tiles;
  double pair_cycles, kernel_cycles;

  double cycles() const { return double(ceil_div(tiles, 2)) * pair_cycles + kernel_cycles; }
};

Tiling tiling(const ConvProblem& p, Index height, Index width) {
  const Index word = size_of(sum_type(p.out.dtype));
  const Index across = ceil_div(p.out.shape[3], width - p.w.shape[3] + 1);
  const Index tiles = across * ceil_div(p.out.shape[2], height - p.w.shape[2] + 1);
  const double vectors = double(height * width * word / kVectorBytes);
  // A strip should fit in the first-level cache, and the grid and the spectrum in the second.
  const auto strip = [](Index size) {
    return transform_cycles(size) * (2 * size * kVectorBytes > 24 << 10 ? 1.5 : 1);
  };
  const Index bytes = 4 * height * width * word;
  const double moves = (bytes > 2 << 20     ? 44
                        : bytes > 480 << 10 ? 36
                                            : 28) +
                       (p.x.strides[3] == 1 ? 0 : 4.0 * kVectorBytes / word) +
                       (p.out.strides[3] == 1 ? 0 : 4.0 * kVectorBytes / word);
  return {height,
          width,
          across,
          tiles,
          vectors * (2 * strip(height) + 2 * strip(width) + moves) + double(height) * 120 + 2000,
          vectors * (strip(width) + 5) + double(p.w.shape[2] * p.w.shape[3]) * 8 + 4000};
}

// It looks at one plane only, so that the batch cannot change any bit of the result.
bool choose_tiling(const ConvProblem& p, Index largest, Tiling& best) {
  Index sizes[2][64], counts[2] = {};
  for (int axis = 0; axis < 2; ++axis) {
    const Index taps = p.w.shape[2 + axis], whole = p.out.shape[2 + axis] + taps - 1;
    for (Index size = round_up(taps, 16); size <= kMaxSize; size += 16) {
      if (!is_transform_size(size)) continue;
      sizes[axis][counts[axis]++] = size;
      if (size >= whole || size >= max(largest, 2 * taps) || size >= max<Index>(512, 8 * taps))
        break;
    }
  }
  for (Index i = 0; i < counts[0] * counts[1]; ++i) {
    const Tiling next = tiling(p, sizes[0][i / counts[1]], sizes[1][i % counts[1]]);
    if (i == 0 || next.cycles() < best.cycles()) best = next;
  }
  return counts[0] && counts[1];
}

}  // namespace

const char* plan_conv_fft(const ConvProblem& p, const Options& options, NativeKernel& kernel) {
  if (const char* refusal = check_planes(p)) return refusal;
  if (p.stride[0] * p.stride[1] > 1 || p.dilation[0] * p.dilation[1] > 1) {
    return "needs a stride and a dilation of 1";
  }
  Tiling t{};
  if (!choose_tiling(p, options.get("tile", kMaxSize), t)) return "the kernel is too large";
  State& s = kernel.emplace<State>();
  s.p = p, s.height = t.height, s.width = t.width, s.across = t.across, s.tiles = t.tiles;
  const Index items = p.out.shape[0] * p.out.shape[1] * ceil_div(s.tiles, 2);
  s.threads =
      int(min<Index>(useful_threads(double(items) * t.pair_cycles, options.threads), items));

  const bool single = sum_type(p.out.dtype) == DType::kFloat32;
  const Index word = single ? 4 : 8;
  Arena<char> arena{64};
  s.grid_at = arena.take((single ? Grid<float>::bytes : Grid<double>::bytes)(s.height, s.width));
  s.spectrum_at = arena.take(2 * s.height * s.width * word);
  s.line_at = arena.take(2 * s.width * kVectorBytes);
  s.roots_at = arena.take(2 * (s.height + s.width) * word);
  s.kernel_at = arena.take(p.w.shape[2] * p.w.shape[3] * word + 2 * kVectorBytes);
  s.bounds_at = arena.take(2 * s.height * word);
  s.buffer_at = arena.take(3 * s.width * word);
  s.slot_bytes = arena.size;
  kernel.run = single ? run<float> : run<double>;
  kernel.workspace = s.slot_bytes * s.threads;
  const Index each = ceil_div(items, s.threads), kernels = p.w.strides[0] ? p.w.shape[0] : 1;
  kernel.estimate =
      (double(each) * t.pair_cycles + double(min(each, kernels)) * t.kernel_cycles) * kCycleSeconds;
  return nullptr;
}

}  // namespace heurcache::HC_ISA

// A few rows times a matrix, or a matrix times a few columns. Packing the matrix would cost more
// than the arithmetic, so it is read in place, along whichever axis is dense. The rows and their
// sums are copied a block at a time, and stay in the first-level cache.
#include "matmul/products.h"
#include "runtime/thread_pool.h"
#include "runtime/workspace.h"

namespace heurcache::HC_ISA {
namespace {

constexpr Index kMaxRows = 16;
constexpr Index kLeastElements = 256;
constexpr Index kMaxDepth = 1024;
// Rows of a dense `b` that are read side by side. More or fewer are slower, as is prefetching.
constexpr Index kStreams = 16;

// Both tiles fill the registers with their sums and one step of `b`.
constexpr int kDotColumns = kRegisters == 32 ? 4 : 3, kDotRows = kRegisters == 32 ? 6 : 4;
constexpr int kAddVectors = 3, kAddRows = kRegisters / 4;
constexpr Index kMaxGroups = ceil_div(kMaxRows, min(kDotRows, kAddRows));

template <class T>
struct Block {
  const T *a, *b;
  T* sums;
  Index a_row, b_step, sums_row;  // `b_step` is the stride that is not 1.
  Index depth, columns;
};

template <class T>
HC_INLINE Vector<T> load_some(const T* source, Index count) {
  const int words = int(count * sizeof(T) / sizeof(float));
  return Vector<T>(load_first(reinterpret_cast<const float*>(source), words));
}

// For dense columns of `b`. The rows of `a` are padded with zeros to a whole vector.
template <class T, int kRows, int kColumns>
void dot_tile(const Block<T>& block, Index first) {
  constexpr int kStep = kLanesOf<T>;
  const T *a = block.a, *b = block.b + first * block.b_step;
  const Index a_row = block.a_row, b_step = block.b_step, depth = block.depth;
  Vector<T> sums[kRows][kColumns] = {};
  const auto add = [&](Index k, const auto& read) HC_LAMBDA {
    Vector<T> right[kColumns];
    HC_UNROLL
    for (int c = 0; c < kColumns; ++c) right[c] = read(b + c * b_step + k);
    HC_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const Vector<T> left = load(a + r * a_row + k);
      HC_UNROLL
      for (int c = 0; c < kColumns; ++c) sums[r][c] = fused(left, right[c], sums[r][c]);
    }
  };
  Index k = 0;
  for (; k + kStep <= depth; k += kStep) add(k, [](const T* at) HC_LAMBDA { return load(at); });
  if (k < depth) add(k, [=](const T* at) HC_LAMBDA { return load_some(at, depth - k); });
  HC_UNROLL
  for (int r = 0; r < kRows; ++r) {
    HC_UNROLL
    for (int c = 0; c < kColumns; ++c)
      block.sums[r * block.sums_row + first + c] += sum_lanes(sums[r][c]);
  }
}

// For dense rows of `b`. The rows of the sums are padded to a whole vector.
template <class T, int kRows, int kVectors>
void add_tile(const Block<T>& block, Index first) {
  constexpr int kStep = kLanesOf<T>;
  const T *a = block.a, *b = block.b + first;
  T* target = block.sums + first;
  const Index a_row = block.a_row, b_step = block.b_step, sums_row = block.sums_row;
  const Index last = min<Index>(block.columns - first - (kVectors - 1) * kStep, kStep);
  Vector<T> sums[kRows][kVectors];
  HC_UNROLL
  for (int r = 0; r < kRows; ++r) {
    HC_UNROLL
    for (int v = 0; v < kVectors; ++v) sums[r][v] = load(target + r * sums_row + v * kStep);
  }
  for (const T* const end = a + block.depth; a != end; ++a, b += b_step) {
    Vector<T> right[kVectors];
    HC_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      right[v] = v < kVectors - 1 ? load(b + v * kStep) : load_some(b + v * kStep, last);
    }
    HC_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const Vector<T> left = splat(a[r * a_row]);
      HC_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[r][v] = fused(left, right[v], sums[r][v]);
    }
  }
  HC_UNROLL
  for (int r = 0; r < kRows; ++r) {
    HC_UNROLL
    for (int v = 0; v < kVectors; ++v) store(target + r * sums_row + v * kStep, sums[r][v]);
  }
}

template <class T>
using Tile = void (*)(const Block<T>&, Index);

// `width` counts columns for dot products, and otherwise vectors.
template <class T>
Tile<T> tile_for(bool dots, Index rows, Index width) {
  if (dots) {
    return with_constant<kDotRows>(rows, [=](auto r) {
      return width == kDotColumns ? dot_tile<T, r(), kDotColumns> : dot_tile<T, r(), 1>;
    });
  }
  return with_constant<kAddRows>(rows, [=](auto r) {
    return with_constant<kAddVectors>(width,
                                      [](auto v) { return add_tile<T, decltype(r)::value, v()>; });
  });
}

struct State {
  Products products;
  bool dots;
  int threads;
  Index groups;                  // Of rows, each of which has its own tiles.
  Index columns, blocks, depth;  // A thread takes so many columns, and copies so much of `a`.
  Index a_row, sums_row, sums_at, slot_bytes;
};

template <class T>
void multiply_block(const State& s, const Block<T>& block) {
  const Index unit = s.dots ? 1 : kLanesOf<T>, full = s.dots ? kDotColumns : kAddVectors;
  const Index units = ceil_div(block.columns, unit);
  Block<T> parts[kMaxGroups];
  Tile<T> whole[kMaxGroups], edge[kMaxGroups];
  const Index rest = s.dots ? 1 : max<Index>(units % full, 1);
  for (Index g = 0; g < s.groups; ++g) {
    const Share rows(s.products.m, s.groups, g);
    parts[g] = block;
    parts[g].a += rows.begin * block.a_row, parts[g].sums += rows.begin * block.sums_row;
    whole[g] = tile_for<T>(s.dots, rows.size, full), edge[g] = tile_for<T>(s.dots, rows.size, rest);
  }
  const Index piece = s.dots || units <= 2 * full ? block.depth : kStreams;
  for (Index k = 0; k < block.depth; k += piece) {
    for (Index g = 0; g < s.groups; ++g) parts[g].depth = min(piece, block.depth - k);
    for (Index j = 0; j < units;) {
      const bool fits = j + full <= units;
      for (Index g = 0; g < s.groups; ++g) (fits ? whole : edge)[g](parts[g], j * unit);
      j += fits ? full : rest;
    }
    if (k + piece >= block.depth) return;
    for (Index g = 0; g < s.groups; ++g) parts[g].a += piece, parts[g].b += piece * block.b_step;
  }
}

template <class T>
int run(const void* state, void* const* operands) {
  const State& s = *static_cast<const State*>(state);
  const Products& p = s.products;
  const Workspace workspace(s.slot_bytes * s.threads);
  if (!workspace) return kOutOfMemory;
  parallel_for(s.threads, p.count * s.blocks, [&](Index item, int slot) {
    T* a = workspace.at<T>(slot * s.slot_bytes);
    T* sums = workspace.at<T>(slot * s.slot_bytes + s.sums_at);
    const Matrices m = p.at(operands, item / s.blocks);
    const Index left = item % s.blocks * s.columns, columns = min(s.columns, p.n - left);
    __builtin_memset(sums, 0, p.m * s.sums_row * sizeof(T));
    for (Index k = 0; k < p.k; k += s.depth) {
      if (k > 0 && interrupted()) return;
      const Index depth = min(s.depth, p.k - k);
      read_block(m.a.at(0, k), p.m, depth, a, s.a_row);
      for (Index i = 0; i < p.m; ++i) store(a + i * s.a_row + depth, Vector<T>{});
      const T* b = static_cast<const T*>(m.b.at(k, left).data);
      const Index step = s.dots ? m.b.column : m.b.row;
      multiply_block<T>(s, {a, b, sums, s.a_row, step, s.sums_row, depth, columns});
    }
    write_block(sums, s.sums_row, p.m, columns, m.out.at(0, left));
  });
  return kDone;
}

template <class T>
void plan_few_rows(const Products& p, const Options& options, NativeKernel& kernel) {
  constexpr Index kSize = sizeof(T), kStep = kLanesOf<T>;
  State& s = kernel.emplace<State>();
  s.products = p;
  s.dots = p.layout.b.column != 1;
  s.groups = ceil_div(p.m, s.dots ? kDotRows : kAddRows);
  const Index room = near_bytes() / (p.m * kSize);
  s.depth = even_part(p.k, min(room, kMaxDepth), kStep);

  const double rows = double(p.m) / double(s.groups), bytes = double(p.k) * double(p.n * kSize);
  const double width = s.dots ? kDotColumns : double(min<Index>(ceil_div(p.n, kStep), kAddVectors));
  const double vectors = s.dots ? double(ceil_div(p.k, kStep)) * double(p.n)
                                : double(ceil_div(p.n, kStep)) * double(p.k);
  double cycles = vectors / width * double(s.groups) * (step_cycles(rows * width) + width);
  cycles += s.dots ? 5 * double(p.m * p.n) * double(ceil_div(p.k, s.depth)) : 0.1 * cycles;
  cycles = max(cycles, reading_cycles(bytes)) + 300;
  cycles += double(p.m * p.k) * move_cycles(p.layout.a, p.m, p.k);
  cycles += double(p.m * p.n) * move_cycles(p.layout.out, p.m, p.n);
  cycles *= double(p.count);

  s.threads = useful_threads(cycles, options.threads);
  const Index parts = p.count >= 4 * s.threads ? 1 : s.threads;
  s.columns = even_part(p.n, min(room, ceil_div(p.n, parts)), kAddVectors * kStep);
  s.blocks = ceil_div(p.n, s.columns);
  s.threads = int(min<Index>(s.threads, p.count * s.blocks));
  // An odd number of vectors, so that the rows fall into different sets of the cache.
  s.a_row = ((s.depth / kStep + 1) | 1) * kStep, s.sums_row = (s.columns / kStep | 1) * kStep;
  Arena<char> arena{};
  arena.take(p.m * s.a_row * kSize);
  s.sums_at = arena.take(p.m * s.sums_row * kSize);
  s.slot_bytes = arena.size;
  kernel.run = run<T>;
  kernel.workspace = s.slot_bytes * s.threads;
  kernel.estimate = (100 + cycles / s.threads) * kCycleSeconds;
}

}  // namespace

const char* plan_matmul_few_rows(const MatmulProblem& problem, const Options& options,
                                 NativeKernel& kernel) {
  if (const char* refusal = check_wide_floats(problem)) return refusal;
  Products p = simplify(problem, true);
  if (p.n < p.m) p = p.transposed();
  if (p.m < 2 || p.m > kMaxRows) return "needs a result of 2 to 16 rows or columns";
  if (p.n < kLeastElements && p.k * p.n < kLeastElements) return "the matrix is too small";
  if (p.layout.b.row != 1 && p.layout.b.column != 1) {
    return "neither the rows nor the columns of the matrix are dense";
  }
  (problem.a.dtype == DType::kFloat32 ? plan_few_rows<float> : plan_few_rows<double>)(p, options,
                                                                                      kernel);
  return nullptr;
}

}  // namespace heurcache::HC_ISA

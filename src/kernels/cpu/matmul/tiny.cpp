// Products so small that packing would cost more than it saves. The loop over the batch is inside
// the kernel, and there are no partial blocks: a last block of rows or columns moves back to
// overlap the one before. With AVX-512, a row shorter than a vector goes through a mask instead.
#include "matmul/tiny.h"

#include "runtime/thread_pool.h"
#include "runtime/workspace.h"

namespace heurcache::HC_ISA {
namespace {

constexpr int kMaxRows = 4;
[[maybe_unused]] constexpr int kMaskedRows = 6;
constexpr int kMaxVectors = 3;
// Beyond this `b` leaves the second-level cache, and walking down its columns is slow.
constexpr Index kMaxBytesOfB = 256 << 10;
constexpr Index kCopyBytes = 16 << 10;

// With kSingle one block covers a row of the result, and the loop over columns disappears.
template <class T, int kWidth, int kRows, int kVectors, bool kSingle>
void multiply(const Run& run) {
  using Value = typename LanesOf<T, kWidth>::Value;
  using Unaligned = typename LanesOf<T, kWidth>::Unaligned;
  const T* a = static_cast<const T*>(run.first.a.data);
  const T* b = static_cast<const T*>(run.first.b.data);
  T* out = static_cast<T*>(run.first.out.data);
  const Index a_row = run.first.a.row, a_column = run.first.a.column;
  const Index b_row = run.first.b.row, out_row = run.first.out.row, depth = run.k;
  const Index span = kSingle ? run.n : kVectors * kWidth, last_vector = span - kWidth;
  const Index last_row = run.m - kRows, last_column = kSingle ? 0 : run.n - span;
  const auto offset = [=](int v)
                          HC_LAMBDA { return v && v == kVectors - 1 ? last_vector : v * kWidth; };

  for (Index left = run.count; left;
       --left, a += run.step.a, b += run.step.b, out += run.step.out) {
    for (Index j = 0;; j = min(j + span, last_column)) {
      for (Index i = 0;; i = min(i + kRows, last_row)) {
        Value sums[kRows][kVectors] = {};
        const T *x = a + i * a_row, *y = b + j;
        Index steps = depth;
        do {
          HC_UNROLL
          for (int r = 0; r < kRows; ++r) {
            HC_UNROLL
            for (int v = 0; v < kVectors; ++v) {
              const Value right = *reinterpret_cast<const Unaligned*>(y + offset(v));
              sums[r][v] = fused(x[r * a_row] - Value{}, right, sums[r][v]);
            }
          }
          x += a_column, y += b_row;
        } while (--steps);
        T* target = out + i * out_row + j;
        HC_UNROLL
        for (int r = 0; r < kRows; ++r, target += out_row) {
          HC_UNROLL
          for (int v = 0; v < kVectors; ++v) {
            *reinterpret_cast<Unaligned*>(target + offset(v)) = sums[r][v];
          }
        }
        if (i == last_row) break;
      }
      if (j == last_column) break;
    }
  }
}

using Multiply = void (*)(const Run&);

#if defined(__AVX512VL__) && HC_VECTOR_BYTES == 64
// The mask has a bit for each 32 bits.
template <class Value>
HC_INLINE Value load_masked(const void* source, __mmask16 mask) {
  if constexpr (sizeof(Value) == 16) return Value(_mm_maskz_loadu_ps(__mmask8(mask), source));
  if constexpr (sizeof(Value) == 32) return Value(_mm256_maskz_loadu_ps(__mmask8(mask), source));
  if constexpr (sizeof(Value) == 64) return Value(_mm512_maskz_loadu_ps(mask, source));
}

template <class Value>
HC_INLINE void store_masked(void* target, __mmask16 mask, Value value) {
  if constexpr (sizeof(Value) == 16) _mm_mask_storeu_ps(target, __mmask8(mask), __m128(value));
  if constexpr (sizeof(Value) == 32) _mm256_mask_storeu_ps(target, __mmask8(mask), __m256(value));
  if constexpr (sizeof(Value) == 64) _mm512_mask_storeu_ps(target, mask, __m512(value));
}

template <class T, int kBytes, int kRows>
void multiply_masked(const Run& run) {
  using Value = Vector<T, kBytes / sizeof(T)>;
  const T* a = static_cast<const T*>(run.first.a.data);
  const T* b = static_cast<const T*>(run.first.b.data);
  T* out = static_cast<T*>(run.first.out.data);
  const Index a_row = run.first.a.row, a_column = run.first.a.column;
  const Index b_row = run.first.b.row, out_row = run.first.out.row, depth = run.k;
  const Index last_row = run.m - kRows;
  const BatchAxis step = run.step;
  const auto mask = __mmask16((1u << run.n * sizeof(T) / 4) - 1);
  for (Index left = run.count; left; --left, a += step.a, b += step.b, out += step.out) {
    for (Index i = 0;; i = min(i + kRows, last_row)) {
      Value sums[kRows] = {};
      const T *x = a + i * a_row, *y = b;
      Index steps = depth;
      do {
        const Value row = load_masked<Value>(y, mask);
        HC_UNROLL
        for (int r = 0; r < kRows; ++r) sums[r] = fused(x[r * a_row] - Value{}, row, sums[r]);
        x += a_column, y += b_row;
      } while (--steps);
      T* target = out + i * out_row;
      HC_UNROLL
      for (int r = 0; r < kRows; ++r, target += out_row) store_masked(target, mask, sums[r]);
      if (i == last_row) break;
    }
  }
}

template <class T, int kRows = kMaskedRows>
Multiply masked(Index n, int rows) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return masked<T, kRows - 1>(n, rows);
  }
  if (n * sizeof(T) <= 16) return multiply_masked<T, 16, kRows>;
  return n * sizeof(T) <= 32 ? multiply_masked<T, 32, kRows> : multiply_masked<T, 64, kRows>;
}
#endif

template <class T, int kWidth, int kVectors, bool kSingle = true>
Multiply with_rows(int rows) {
  if (rows == 1) return multiply<T, kWidth, 1, kVectors, kSingle>;
  if (rows == 2) return multiply<T, kWidth, 2, kVectors, kSingle>;
  if (rows == 3) return multiply<T, kWidth, 3, kVectors, kSingle>;
  return multiply<T, kWidth, kMaxRows, kVectors, kSingle>;
}

struct Shape {
  Multiply multiply;
  Index vectors, blocks;
  int rows;
};

// Takes the widest vectors that fit in a row of n elements.
template <class T, int kWidth = kLanesOf<T>>
Shape shape_for(Index m, Index n) {
  constexpr bool kWidest = kWidth == kLanesOf<T>;
#if defined(__AVX512VL__) && HC_VECTOR_BYTES == 64
  if (n < kWidth) {
    const int rows = int(even_part(m, kMaskedRows, 1));
    return {masked<T>(n, rows), 1, 1, rows};
  }
#else
  if constexpr (kWidth > 1) {
    if (n < kWidth) return shape_for<T, kWidth * sizeof(T) == 16 ? 1 : kWidth / 2>(m, n);
  }
#endif
  const int rows = m > 9 ? kMaxRows : int(even_part(m, kMaxRows, 1));
  const Index vectors = ceil_div(n, kWidth);
  if (vectors == 1) return {with_rows<T, kWidth, 1>(rows), 1, 1, rows};
  if constexpr (kWidest || kWidth == 1) {
    if (vectors == kMaxVectors)
      return {with_rows<T, kWidth, kMaxVectors>(rows), kMaxVectors, 1, rows};
  }
  if constexpr (kWidest) {
    if (vectors > kMaxVectors) {
      const Index pairs = ceil_div(vectors, 2), triples = ceil_div(vectors, kMaxVectors);
      // Eight sums hide the latency of an addition a little less well than twelve.
      if (pairs * 2 * 9 < triples * 3 * 8)
        return {with_rows<T, kWidth, 2, false>(rows), 2, pairs, rows};
      return {with_rows<T, kWidth, kMaxVectors, false>(rows), kMaxVectors, triples, rows};
    }
  }
  return {with_rows<T, kWidth, 2>(rows), 2, 1, rows};
}

struct State {
  Products products;
  Multiply multiply;
  DenseLoop dense;
  int threads;
  Index part, parts;  // Products in one item, and items along the fastest batch axis.
  Index slot_bytes;   // For dense copies of `b`, if its rows are not.
};

template <class T>
void copy_b(Run& run, T* copies) {
  const Index size = run.k * run.n;
  const View b = run.first.b;
  for (Index i = 0; i < (run.step.b ? run.count : 1); ++i) {
    read_block(b.moved(i * run.step.b), run.k, run.n, copies + i * size, run.n);
  }
  run.first.b = {copies, b.dtype, run.n, 1};
  if (run.step.b) run.step.b = size;
}

template <class T>
int run_batch(const void* state, void* const* operands) {
  const State& s = *static_cast<const State*>(state);
  const Products& p = s.products;
  const BatchAxis& inner = p.batch[p.axes - 1];
  const Workspace workspace(max<Index>(s.slot_bytes * s.threads, 1));
  if (!workspace) return kOutOfMemory;
  parallel_for(s.threads, p.count / inner.size * s.parts, [&](Index item, int slot) {
    const Index start = item % s.parts * s.part;
    const Matrices first = p.at(operands, item / s.parts * inner.size + start);
    Run run{min(s.part, inner.size - start), p.m, p.n, p.k, first, inner};
    if (s.slot_bytes) copy_b(run, workspace.at<T>(slot * s.slot_bytes));
    if (s.dense.multiply && run.count > s.dense.spare) {
      const Index done = run.count -= s.dense.spare;
      s.dense.multiply(run, s.dense);
      run.count = s.dense.spare;
      run.first = {first.a.moved(done * inner.a), first.b.moved(done * inner.b),
                   first.out.moved(done * inner.out)};
    }
    s.multiply(run);
  });
  return kDone;
}

template <class T>
const char* plan_tiny(const Products& p, const Options& options, NativeKernel& kernel) {
  const Index b_bytes = p.k * p.n * Index(sizeof(T));
  if (b_bytes > kMaxBytesOfB) return "the matrices are too large";
  const Shape shape = shape_for<T>(p.m, p.n);
  const int rows = shape.rows;
  const BatchAxis& inner = p.batch[p.axes - 1];
  const bool copies = p.layout.b.column != 1;

  const double sums = double(rows * shape.vectors);
  const double loads = p.n < kLanesOf<T> ? 0 : double(shape.vectors) * kUnalignedCycles;
  const double step = max(kMultiplyCycles * sums + 0.2, p.k > 16 ? 4.0 : 2.2) + loads;
  double cycles = double(ceil_div(p.m, rows) * shape.blocks) * (double(p.k) * step + sums + 3);
  // The compiler pairs up single lanes.
  if (p.n * sizeof(T) < 16 && shape.vectors > 1 && p.k <= 32) cycles *= 0.65;
  // Once `b` outgrows the first-level cache, or a column of `a` is spread over many lines.
  if (b_bytes > near_bytes()) cycles *= b_bytes > 4 * near_bytes() ? 1.35 : 1.12;
  if (p.layout.a.column != 1 && p.m * p.k > 4096) cycles *= 1.3;
  // Rows of `out` that lie whole pages apart evict each other before their lines are full.
  if (p.m > 8 && p.layout.out.row * sizeof(T) % 4096 == 0) {
    cycles += 6 * double(p.m * shape.blocks * shape.vectors);
  }
  // It writes down the columns of `out`, which no prefetcher follows.
  const double out_bytes = double(p.m * p.n) * sizeof(T);
  if (shape.blocks > 1 && out_bytes * double(p.count) > double(processor().second_cache)) {
    cycles += 4 * out_bytes / kLineBytes;
  }
  if (copies) {
    const double copy = 30 + double(p.k * p.n) * move_cycles(p.layout.b, p.k, p.n);
    cycles += inner.b ? copy : copy / double(inner.size);
  }

  State& s = kernel.emplace<State>();
  s.products = p, s.multiply = shape.multiply;
  if (inner.size > 1) s.dense = plan_dense_loop<T>(p);
  if (s.dense.multiply) cycles = min(cycles, s.dense.cycles);
  const double total = cycles * double(p.count) + 60.0 * double(p.count / inner.size);
  s.threads = int(min<Index>(useful_threads(total, options.threads), p.count));
  s.part = s.threads == 1 ? inner.size : min(inner.size, ceil_div(p.count, 4 * s.threads));
  s.part = min(s.part, Index(1e7 / cycles) + 1);  // Short enough for an interrupt to be noticed.
  if (copies && inner.b) s.part = min(s.part, ceil_div(kCopyBytes, b_bytes));
  s.parts = ceil_div(inner.size, s.part);
  s.slot_bytes = copies ? round_up((inner.b ? s.part : 1) * b_bytes, 64) : 0;
  kernel.run = run_batch<T>;
  kernel.workspace = s.slot_bytes * s.threads;
  kernel.estimate = (100 + total / s.threads) * kCycleSeconds;
  return nullptr;
}

}  // namespace

const char* plan_matmul_tiny(const MatmulProblem& problem, const Options& options,
                             NativeKernel& kernel) {
  if (const char* refusal = check_wide_floats(problem)) return refusal;
  // Threads divide the batch, so with several it is not folded into one product.
  Products p = simplify(problem, options.threads == 1);
  const Matrices& given = p.layout;
  if (given.out.column != 1 || (p.n == 1 && given.a.row == 1 && given.out.row == 1)) {
    p = p.transposed();
  }
  if (p.layout.out.column != 1) return "neither the rows nor the columns of the result are dense";
  const bool single = problem.a.dtype == DType::kFloat32;
  return (single ? plan_tiny<float> : plan_tiny<double>)(p, options, kernel);
}

}  // namespace heurcache::HC_ISA

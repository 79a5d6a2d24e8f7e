// A matrix times a vector. Each element of the matrix is used once, so it is read in place, along
// whichever axis is dense: as dot products of rows, or as a sum of scaled columns.
#include "matmul/products.h"
#include "runtime/thread_pool.h"
#include "runtime/workspace.h"
#include "simd/quant.h"

namespace heurcache::HC_ISA {
namespace {

// Results and vector elements that are held at once; both fit in the first-level cache.
constexpr Index kMaxRows = 4096;
constexpr Index kMaxDepth = 4096;

template <class T>
HC_INLINE Vector<Arithmetic<T>> fetch(const T* source) {
  return Vector<Arithmetic<T>>(widen(source));
}

template <class T>
HC_INLINE Vector<Arithmetic<T>> fetch_first(const T* source, Index count) {
  if constexpr (std::is_same_v<T, float>) return load_first(source, int(count));
  T some[kLanesOf<SumOf<T>>] = {};
  for (Index i = 0; i < count; ++i) some[i] = source[i];
  return fetch(some);
}

// `x` is padded with zeros to a whole vector.
template <int kRows, class T, class Sum>
HC_INLINE void dot_rows(const T* a, Index pitch, Index depth, const Sum* x, Sum* y) {
  constexpr int kStep = kLanesOf<Sum>;
  Vector<Sum> even[kRows] = {}, odd[kRows] = {};
  Index k = 0;
  for (; k + 2 * kStep <= depth; k += 2 * kStep) {
    HC_UNROLL
    for (int r = 0; r < kRows; ++r) {
      even[r] += fetch(a + r * pitch + k) * load(x + k);
      odd[r] += fetch(a + r * pitch + k + kStep) * load(x + k + kStep);
    }
  }
  if (k + kStep <= depth) {
    HC_UNROLL
    for (int r = 0; r < kRows; ++r) even[r] += fetch(a + r * pitch + k) * load(x + k);
    k += kStep;
  }
  HC_UNROLL
  for (int r = 0; r < kRows; ++r) {
    if (k < depth) odd[r] += fetch_first(a + r * pitch + k, depth - k) * load(x + k);
    y[r] += sum_lanes(even[r] + odd[r]);
  }
}

// `y` is padded to a whole vector.
template <int kColumns, class T, class Sum>
HC_INLINE void add_columns(const T* a, Index pitch, Index rows, const Sum* x, Sum* y) {
  constexpr int kStep = kLanesOf<Sum>;
  Vector<Sum> factors[kColumns];
  HC_UNROLL
  for (int c = 0; c < kColumns; ++c) factors[c] = splat(x[c]);
  Index i = 0;
  for (; i + kStep <= rows; i += kStep) {
    Vector<Sum> sum = fetch(a + i) * factors[0];
    HC_UNROLL
    for (int c = 1; c < kColumns; ++c) sum += fetch(a + c * pitch + i) * factors[c];
    store(y + i, load(y + i) + sum);
  }
  if (i == rows) return;
  Vector<Sum> sum = fetch_first(a + i, rows - i) * factors[0];
  for (int c = 1; c < kColumns; ++c) sum += fetch_first(a + c * pitch + i, rows - i) * x[c];
  store(y + i, load(y + i) + sum);
}

using Multiply = void (*)(const View& a, Index rows, Index depth, const void* x, void* y);

template <class T>
void by_rows(const View& view, Index rows, Index depth, const void* vector, void* result) {
  const T* a = static_cast<const T*>(view.data);
  const auto* x = static_cast<const Arithmetic<T>*>(vector);
  auto* y = static_cast<Arithmetic<T>*>(result);
  Index i = 0;
  for (; i + 4 <= rows; i += 4) dot_rows<4>(a + i * view.row, view.row, depth, x, y + i);
  for (; i < rows; ++i) dot_rows<1>(a + i * view.row, view.row, depth, x, y + i);
}

template <class T>
void by_columns(const View& view, Index rows, Index depth, const void* vector, void* result) {
  const T* a = static_cast<const T*>(view.data);
  const auto* x = static_cast<const Arithmetic<T>*>(vector);
  auto* y = static_cast<Arithmetic<T>*>(result);
  Index k = 0;
  for (; k + 8 <= depth; k += 8) add_columns<8>(a + k * view.column, view.column, rows, x + k, y);
  for (; k < depth; ++k) add_columns<1>(a + k * view.column, view.column, rows, x + k, y);
}

struct State {
  Products products;  // With n = 1.
  Multiply multiply;
  IntegerEpilogue epilogue;
  int threads;
  Index rows, blocks, depth;
  Index y_at, slot_bytes;
};

// The matrix is multiplied with its zero points included. This subtracts their share of each
// result, and then runs the epilogue.
void finish_integers(const State& s, const Quant& quant, std::uint32_t sum_of_x, Index top,
                     Index rows, std::int32_t* y) {
  if (!quant.table) return;
  const bool weights = s.products.swapped;
  for (Index i = 0; i < rows; ++i) {
    const std::uint32_t zero = weights ? quant.weight_zero(top + i) : quant.input_zero();
    y[i] = std::int32_t(std::uint32_t(y[i]) - zero * sum_of_x);
  }
  finish_sums(y, s.rows, 1, rows, s.epilogue, quant, top);
}

template <class Sum>
int run(const void* state, void* const* operands) {
  const State& s = *static_cast<const State*>(state);
  const Products& p = s.products;
  const Workspace workspace(s.slot_bytes * s.threads);
  if (!workspace) return kOutOfMemory;
  const void* table = std::is_integral_v<Sum> ? operands[kMatmulQuant] : nullptr;
  const Quant quant{static_cast<const std::int32_t*>(table), p.swapped ? p.m : 1};
  parallel_for(s.threads, p.count * s.blocks, [&](Index item, int slot) {
    Sum* x = workspace.at<Sum>(slot * s.slot_bytes);
    Sum* y = workspace.at<Sum>(slot * s.slot_bytes + s.y_at);
    const Matrices m = p.at(operands, item / s.blocks);
    const Index top = item % s.blocks * s.rows, rows = min(s.rows, p.m - top);
    for (Index i = 0; i < rows; i += kLanesOf<Sum>) store(y + i, Vector<Sum>{});
    [[maybe_unused]] std::uint32_t sum_of_x = 0;
    for (Index k = 0; k < p.k; k += s.depth) {
      if (k > 0 && interrupted()) return;
      const Index depth = min(s.depth, p.k - k);
      const View vector = m.b.at(k, 0).transposed();
      const bool in_place =
          vector.dtype == sum_type(vector.dtype) && vector.column == 1 && depth % kLanes == 0;
      if (!in_place) {
        read_block(vector, 1, depth, x, 0);
        store(x + depth, Vector<Sum>{});
      }
      if constexpr (std::is_integral_v<Sum>) {
        const std::int32_t zero = p.swapped ? quant.input_zero() : quant.weight_zero(0);
        for (Index i = 0; quant.table && i < depth; ++i) sum_of_x += x[i] -= zero;
      }
      s.multiply(m.a.at(top, k), rows, depth, in_place ? vector.data : x, y);
    }
    if constexpr (std::is_integral_v<Sum>) finish_integers(s, quant, sum_of_x, top, rows, y);
    write_block(y, 0, 1, rows, m.out.at(top, 0).transposed());
  });
  return kDone;
}

template <class T>
void choose(bool rows, State& s, NativeKernel& kernel) {
  s.multiply = rows ? by_rows<T> : by_columns<T>;
  kernel.run = run<SumOf<T>>;
}

}  // namespace

const char* plan_matmul_gemv(const MatmulProblem& problem, const Options& options,
                             NativeKernel& kernel) {
  if (const char* refusal = check_types(problem)) return refusal;
  Products p = simplify(problem, false);
  if (p.m == 1) {
    p = p.transposed();
  } else if (p.n != 1) {
    return "neither operand is a vector";
  } else if (is_8_bit(problem.out.dtype)) {
    return "requantises only a vector times a matrix";
  }
  const View& a = p.layout.a;
  const bool rows = a.column == 1 && (a.row != 1 || p.k >= p.m);
  if (!rows && a.row != 1) return "neither the rows nor the columns of the matrix are dense";

  State& s = kernel.emplace<State>();
  s.products = p;
  s.epilogue = integer_epilogue(problem.out.dtype, options);
  if (a.dtype == DType::kFloat32) choose<float>(rows, s, kernel);
  if (a.dtype == DType::kFloat64) choose<double>(rows, s, kernel);
  if (a.dtype == DType::kFloat16) choose<Half>(rows, s, kernel);
  if (a.dtype == DType::kBFloat16) choose<BFloat>(rows, s, kernel);
  if (a.dtype == DType::kInt8) choose<std::int8_t>(rows, s, kernel);
  if (a.dtype == DType::kUInt8) choose<std::uint8_t>(rows, s, kernel);

  const Index word = size_of(sum_type(a.dtype)), lanes = kVectorBytes / word;
  const Index dense = rows ? p.k : p.m, lines = rows ? p.m : p.k;
  const double line = double(dense / lanes) * 0.8 +
                      (dense % lanes == 0           ? 0
                       : a.dtype == DType::kFloat32 ? 4
                                                    : 25) +
                      (rows ? 5 : 1);
  const double bytes = double(p.count) * double(p.m * p.k) * double(size_of(a.dtype));
  // The results are cleared first and copied out afterwards. Columns are added eight at a time, and
  // each one left over takes another pass over the results.
  const double results = (3 + (rows ? 0 : 1.5 * double(p.k % 8))) * double(p.m / lanes);
  const double cycles =
      max((line * double(lines) + results + 150) * double(p.count), reading_cycles(bytes));
  s.threads = useful_threads(cycles, options.threads);
  const Index parts = p.count >= 4 * s.threads ? 1 : s.threads;
  s.rows = even_part(p.m, min(kMaxRows, ceil_div(p.m, parts)), kLanes);
  s.blocks = ceil_div(p.m, s.rows);
  s.threads = int(min<Index>(s.threads, p.count * s.blocks));
  s.depth = min(p.k, kMaxDepth);
  Arena<char> arena{};
  arena.take(s.depth * word + kVectorBytes);
  s.y_at = arena.take(s.rows * word);
  s.slot_bytes = arena.size;
  kernel.workspace = s.slot_bytes * s.threads;
  kernel.estimate = (100 + cycles / s.threads) * kCycleSeconds;
  return nullptr;
}

}  // namespace heurcache::HC_ISA

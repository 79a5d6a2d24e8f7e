// Dense batches of shallow products. The depth is a constant of each loop, and all of `b` stays in
// registers. A product then takes so few instructions that the next ones overlap its chains of
// additions. Vectors are stored in rising order, so each mends what the last wrote past its end.
#include "matmul/tiny.h"

namespace heurcache::HC_ISA {
namespace {

constexpr int kMaxDepth = 16;
constexpr int kMaxVectors = 3;
// Batches that outgrow the last cache arrive too late without prefetching. It slows the others.
constexpr Index kAheadBytes = 2048;

using Multiply = decltype(DenseLoop::multiply);

// Prefetches the operands of a later product, in `count` equal steps.
struct Lookahead {
  Index count, a_step, b_step, out_step;

  HC_INLINE Lookahead(const Run& run, const DenseLoop& loop, Index size) {
    const Index a = run.m * run.k * size, b = run.k * run.n * size, out = run.m * run.n * size;
    const Index lines = ceil_div(max(max(a, b), out), 64);
    count = loop.prefetches ? lines : 0;
    a_step = ceil_div(a, lines), b_step = ceil_div(b, lines), out_step = ceil_div(out, lines);
  }

  HC_INLINE void fetch(const void* a, const void* b, const void* out) const {
    auto x = std::uintptr_t(a), y = std::uintptr_t(b), z = std::uintptr_t(out);
    for (Index i = 0; i < count; ++i, x += a_step, y += b_step, z += out_step) {
      __builtin_prefetch(reinterpret_cast<const void*>(x + kAheadBytes));
      __builtin_prefetch(reinterpret_cast<const void*>(y + kAheadBytes));
      __builtin_prefetch(reinterpret_cast<const void*>(z + kAheadBytes));
    }
  }
};

// One row of the result at a time. The last of several vectors moves back to end with the row.
template <class T, int kWidth, int kVectors, int kDepth>
void by_rows(const Run& run, const DenseLoop& loop) {
  using Value = typename LanesOf<T, kWidth>::Value;
  using Unaligned = typename LanesOf<T, kWidth>::Unaligned;
  const T* a = static_cast<const T*>(run.first.a.data);
  const T* b = static_cast<const T*>(run.first.b.data);
  T* out = static_cast<T*>(run.first.out.data);
  const Index n = run.n, a_size = run.m * kDepth;
  const Lookahead ahead(run, loop, sizeof(T));
  const auto offset = [=](int v)
                          HC_LAMBDA { return v && v == kVectors - 1 ? n - kWidth : v * kWidth; };
  for (const T* const end = a + run.count * a_size; a != end;) {
    ahead.fetch(a, b, out);
    Value right[kDepth][kVectors];
    HC_UNROLL
    for (int k = 0; k < kDepth; ++k, b += n) {
      HC_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        right[k][v] = *reinterpret_cast<const Unaligned*>(b + offset(v));
      }
    }
    const T* const next = a + a_size;
    do {
      Value sums[kVectors] = {};
      HC_UNROLL
      for (int k = 0; k < kDepth; ++k) {
        HC_UNROLL
        for (int v = 0; v < kVectors; ++v) sums[v] = fused(a[k] - Value{}, right[k][v], sums[v]);
      }
      HC_UNROLL
      for (int v = 0; v < kVectors; ++v) *reinterpret_cast<Unaligned*>(out + offset(v)) = sums[v];
      a += kDepth, out += n;
    } while (a != next);
  }
}

// With a few more vectors of `b` than registers it is still the faster loop.
template <class T, int kWidth, int kVectors>
Multiply by_rows_of(Index depth) {
  return with_constant<min(kMaxDepth, (kRegisters + 4) / kVectors)>(
      depth, [](auto k) -> Multiply { return by_rows<T, kWidth, kVectors, k()>; });
}

// Takes the narrowest vectors that cover a row. Two of 32 bytes are a quarter faster than one of
// 64, whose loads are slower and nearly all span two cache lines.
template <class T, int kWidth = 16 / sizeof(T)>
DenseLoop plan_by_rows(const Products& p) {
  constexpr bool kWidest = kWidth * sizeof(T) == min(kVectorBytes, 32);
  if constexpr (!kWidest) {
    if (p.n > kWidth) return plan_by_rows<T, 2 * kWidth>(p);
  }
  const Index vectors = ceil_div(p.n, kWidth), beyond = max<Index>(kWidth - p.n, 0);
  DenseLoop loop{};
  if constexpr (!kWidest) {
    loop.multiply = by_rows_of<T, kWidth, 1>(p.k);
  } else {
    loop.multiply = with_constant<kMaxVectors>(
        vectors, [&](auto count) { return by_rows_of<T, kWidth, count()>(p.k); });
  }
  const double row = double(vectors) * (kMultiplyCycles * double(p.k) + 0.7);
  loop.cycles = double(p.m) * max(row, 2.0) + 0.7 * double(vectors * p.k) + 2;
  const Index bytes = (p.m * p.k + p.k * p.n + p.m * p.n) * Index(sizeof(T));
  loop.prefetches = bytes > 128 && p.count * bytes > processor().shared_cache;
  loop.spare = ceil_div(beyond, min(p.m, p.k) * p.n);
  return loop;
}

#if defined(__AVX2__) && (HC_VECTOR_BYTES == 32 || defined(__AVX512F__))
// The bytes from which one instruction can pick lanes.
constexpr int kWindowBytes = kVectorBytes == 64 ? 128 : 32;

// Most loads span two cache lines, so a part that is not needed is not read.
template <int kParts>
struct Window {
  Floats low, high;

  HC_INLINE explicit Window(const void* start) {
    const float* words = static_cast<const float*>(start);
    low = load(words), keep_in_register(low);
    high = kParts > 1 ? load(words + kLanes) : low, keep_in_register(high);
  }

  HC_INLINE Floats pick(Ints places) const {
#if HC_VECTOR_BYTES == 64
    return _mm512_permutex2var_ps(low, __m512i(places), high);
#else
    return _mm256_permutevar8x32_ps(low, __m256i(places));
#endif
  }
};

// One vector holds whole products, whose factors are picked from a window on each operand.
template <class T, int kDepth, int kPartsOfA, int kPartsOfB>
void by_products(const Run& run, const DenseLoop& loop) {
  constexpr int kWords = sizeof(T) / sizeof(float);
  const T* a = static_cast<const T*>(run.first.a.data);
  const T* b = static_cast<const T*>(run.first.b.data);
  T* out = static_cast<T*>(run.first.out.data);
  const Index products = loop.products;
  const BatchAxis step = run.step;
  Ints a_places[kDepth], b_places[kDepth];
  HC_UNROLL
  for (int k = 0; k < kDepth; ++k) {
    a_places[k] = load(loop.a_places) + k * kWords;
    b_places[k] = load(loop.b_places) + k * kWords * int(run.n);
  }
  for (Index left = run.count; left > 0; left -= products) {
    const Window<kPartsOfA> x(a);
    const Window<kPartsOfB> y(b);
    Vector<T> sum{};
    HC_UNROLL
    for (int k = 0; k < kDepth; ++k) {
      sum = fused(Vector<T>(x.pick(a_places[k])), Vector<T>(y.pick(b_places[k])), sum);
    }
    store(out, sum);
    a += products * step.a, b += products * step.b, out += products * step.out;
  }
}

template <class T>
DenseLoop plan_by_products(const Products& p) {
  constexpr Index kWords = sizeof(T) / sizeof(float), kWindow = kWindowBytes / sizeof(T);
  const Index outputs = p.m * p.n;
  DenseLoop loop{};
  loop.products = min(kLanesOf<T> / outputs, kWindow / (p.k * max(p.m, p.n)));
  if (loop.products == 0) return loop;
  // Beyond that depth a vector would hold a single sum.
  const auto parts = [&](Index size) { return ceil_div(loop.products * size, kLanesOf<T>); };
  const Index a_parts = parts(p.m * p.k), b_parts = parts(p.k * p.n);
  constexpr int kMost = kWindowBytes / kVectorBytes;
  loop.multiply = with_constant<kWindow / 2>(p.k, [&](auto k) {
    constexpr int kDepth = k();
    if (a_parts == 1)
      return b_parts == 1 ? by_products<T, kDepth, 1, 1> : by_products<T, kDepth, 1, kMost>;
    return b_parts == 1 ? by_products<T, kDepth, kMost, 1> : by_products<T, kDepth, kMost, kMost>;
  });
  for (Index word = 0; word < loop.products * outputs * kWords; ++word) {
    const Index row = word / kWords / p.n, column = word / kWords % p.n;
    loop.a_places[word] = std::int32_t(row * p.k * kWords + word % kWords);
    loop.b_places[word] = std::int32_t((row / p.m * p.k * p.n + column) * kWords + word % kWords);
  }
  const Index cycles = max<Index>(2 * p.k + 1, kVectorBytes / 7) + 4 * (a_parts + b_parts - 2);
  loop.cycles = double(cycles) / double(loop.products);
  loop.spare = ceil_div(kWindow, min(outputs, p.k * min(p.m, p.n)));
  return loop;
}
#else
template <class T>
DenseLoop plan_by_products(const Products&) {
  return {};
}
#endif

}  // namespace

template <class T>
DenseLoop plan_dense_loop(const Products& p) {
  const auto dense = [](const View& view, Index rows, Index columns, Index step) {
    return view.column == 1 && (rows == 1 || view.row == columns) && step == rows * columns;
  };
  const Matrices& m = p.layout;
  const BatchAxis& step = p.batch[p.axes - 1];
  if (!dense(m.a, p.m, p.k, step.a) || !dense(m.b, p.k, p.n, step.b) ||
      !dense(m.out, p.m, p.n, step.out)) {
    return {};
  }
  const DenseLoop rows = plan_by_rows<T>(p), whole = plan_by_products<T>(p);
  return whole.multiply && whole.cycles < rows.cycles ? whole : rows;
}

template DenseLoop plan_dense_loop<float>(const Products&);
template DenseLoop plan_dense_loop<double>(const Products&);

}  // namespace heurcache::HC_ISA

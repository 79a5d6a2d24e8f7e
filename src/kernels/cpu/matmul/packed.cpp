// The general product. A block of `b` is packed into panels that stay in the second-level cache,
// and is multiplied by a few rows of `a` at a time. Threads divide the batch first, and then the
// blocks of one product. Narrow types are widened as they are packed, so they run at the speed of
// the type of their sums.
#include "matmul/products.h"
#include "micro/multiply_rows.h"
#include "runtime/thread_pool.h"
#include "runtime/workspace.h"
#include "simd/quant.h"

namespace heurcache::HC_ISA {
namespace {

// Rows of `a` that are converted together: whole tiles, and whole squares for a transposition.
constexpr Index kStripRows = kLanes > 8 ? 48 : 24;
// Words in one pass over the sum. Blocks depend on k alone, so the batch cannot change any bit.
constexpr Index kDepthWords = 256;

template <class Word>
constexpr Index kPerWord = std::is_integral_v<Word> ? 2 : 1;

// Rows whose sums are kept between passes, when `out` cannot hold them.
constexpr Index kMaxKeptRows = 384;

struct State {
  Products products;
  IntegerEpilogue epilogue;
  int threads;
  Index rows, columns, depth;  // Of a block, in elements.
  Index row_blocks, column_blocks;
  Index strip_pitch;
  bool a_in_place, out_in_place;
  Index panels_at, strip_at, wide_at, sums_at, slot_bytes;
};

// One thread's work on one call.
template <class Word>
struct Worker {
  static constexpr bool kInteger = std::is_integral_v<Word>;
  static constexpr Index kWidth = kPanelOf<Word>;

  const State& s;
  const Quant quant;
  Word *panels, *strip, *wide, *sums;

  void pack_b(const View& b, Index depth, Index columns, Index first_column) const {
    // Reading a few rows across all panels follows dense rows through memory.
    const Index words = ceil_div(depth, kPerWord<Word>), piece = b.column == 1 ? 8 : depth;
    const bool copies = b.dtype == sum_type(b.dtype) && b.column == 1;
    for (Index k = 0; k < depth; k += piece) {
      const Index count = min(piece, depth - k);
      for (Index j = 0; j < columns; j += kWidth) {
        Word* target = panels + j * words + k / kPerWord<Word> * kWidth;
        if (copies && columns - j >= kWidth) {
          const Word* source = static_cast<const Word*>(b.data) + k * b.row + j;
          for (Index i = 0; i < count; ++i, source += b.row, target += kWidth) {
            __builtin_prefetch(source + piece * b.row, 0, 2);
            HC_UNROLL
            for (Index v = 0; v < kWidth; v += kLanesOf<Word>) store(target + v, load(source + v));
          }
          continue;
        }
        Word* plain = kInteger ? wide : target;
        if (columns - j < kWidth) __builtin_memset(plain, 0, count * kWidth * sizeof(Word));
        read_block(b.at(k, j), count, min(kWidth, columns - j), plain, kWidth);
        if constexpr (kInteger) pair_rows(count, first_column + j, target);
      }
    }
  }

  void pair_rows(Index count, Index channel, Word* target) const {
    for (Index v = 0; v < kWidth; v += kLanes) {
      const Ints zeros = quant.weight_zeros(channel + v);
      for (Index k = 0; k < count; k += 2) {
        const Word* first = wide + k * kWidth + v;
        const Ints second = k + 1 < count ? load(first + kWidth) - zeros : Ints{};
        store(target + k / 2 * kWidth + v, pack_pairs(load(first) - zeros, second));
      }
    }
  }

  void convert_a(const View& a, Index rows, Index depth) const {
    if constexpr (kInteger) {
      const Index pitch = 2 * s.strip_pitch;
      read_block(a, rows, depth, wide, pitch);
      for (Index i = 0; i < rows; ++i) {
        store_int16(wide + i * pitch, depth, quant.input_zero(), strip + i * s.strip_pitch);
      }
    } else {
      read_block(a, rows, depth, strip, s.strip_pitch);
    }
  }

  void multiply_strip(const View& a, Index rows, Index depth, Index columns, Word* target,
                      Index pitch, bool add) const {
    if (!s.a_in_place) convert_a(a, rows, depth);
    const Word* left = s.a_in_place ? static_cast<const Word*>(a.data) : strip;
    const Index left_pitch = s.a_in_place ? a.row : s.strip_pitch;
    const Runs runs{ceil_div(depth, kPerWord<Word>)};
    for (Index i = 0, count; i < rows; i += count) {
      count = next_tile_rows(rows - i);
      const Word* starts[kTileRows];
      for (Index r = 0; r < count; ++r) starts[r] = left + (i + r) * left_pitch;
      multiply_rows(starts, count, runs, panels, columns, target + i * pitch, pitch, add);
    }
  }

  // `packed` is the start of the block of `b` that the panels hold, so a shared one is packed once.
  void multiply_block(const Matrices& m, Index top, Index left, const void*& packed) const {
    const Products& p = s.products;
    const Index rows = min(s.rows, p.m - top), columns = min(s.columns, p.n - left);
    for (Index k = 0; k < p.k; k += s.depth) {
      const Index depth = min(s.depth, p.k - k);
      const View b = m.b.at(k, left);
      const bool whole = depth == p.k && columns == p.n;
      if (!whole || b.data != packed) pack_b(b, depth, columns, left);
      packed = b.data;
      for (Index i = 0; i < rows; i += kStripRows) {
        if (i + k > 0 && interrupted()) return;
        const Index count = min(kStripRows, rows - i);
        const View a = m.a.at(top + i, k), out = m.out.at(top + i, left);
        if (s.out_in_place) {
          multiply_strip(a, count, depth, columns, static_cast<Word*>(out.data), out.row, k > 0);
          continue;
        }
        Word* target = sums + (depth == p.k ? 0 : i * s.columns);
        multiply_strip(a, count, depth, columns, target, s.columns, k > 0);
        if (k + depth < p.k) continue;
        if constexpr (kInteger)
          finish_sums(target, s.columns, count, columns, s.epilogue, quant, left);
        write_block(target, s.columns, count, columns, out);
      }
    }
  }
};

template <class Word>
int run(const void* state, void* const* operands) {
  const State& s = *static_cast<const State*>(state);
  const Products& p = s.products;
  const Workspace workspace(s.slot_bytes * s.threads);
  if (!workspace) return kOutOfMemory;
  const void* table = std::is_integral_v<Word> ? operands[kMatmulQuant] : nullptr;
  const Quant quant{static_cast<const std::int32_t*>(table), p.n};
  for (int slot = 0; slot < s.threads; ++slot) *workspace.at<void*>(slot * s.slot_bytes) = nullptr;
  const Index blocks = s.row_blocks * s.column_blocks;
  parallel_for(s.threads, p.count * blocks, [&](Index item, int slot) {
    const Index base = slot * s.slot_bytes, block = item % blocks;
    const auto part = [&](Index at) HC_LAMBDA { return workspace.at<Word>(base + at); };
    const Worker<Word> worker{
        s, quant, part(s.panels_at), part(s.strip_at), part(s.wide_at), part(s.sums_at)};
    worker.multiply_block(p.at(operands, item / blocks), block % s.row_blocks * s.rows,
                          block / s.row_blocks * s.columns, *workspace.at<const void*>(base));
  });
  return kDone;
}

// Splits further until every thread gets as many blocks as the others, or there are plenty.
void split_work(State& s, Index panel) {
  const Products& p = s.products;
  Index row_parts = ceil_div(p.m, s.rows), column_parts = ceil_div(p.n, s.columns);
  for (;;) {
    s.rows = round_up(ceil_div(p.m, row_parts), kTileRows);
    s.columns = round_up(ceil_div(p.n, column_parts), panel);
    s.row_blocks = ceil_div(p.m, s.rows), s.column_blocks = ceil_div(p.n, s.columns);
    const Index items = p.count * s.row_blocks * s.column_blocks;
    if (items % s.threads == 0 || items >= 6 * s.threads) return;
    if (s.columns > panel && (2 * s.columns > s.rows || s.rows == kTileRows)) {
      ++column_parts;
    } else if (s.rows > kTileRows) {
      ++row_parts;
    } else {
      return;
    }
  }
}

template <class Word>
const char* plan_packed(const Products& p, const Options& options, NativeKernel& kernel) {
  constexpr Index kWord = sizeof(Word), kWidth = kPanelOf<Word>;
  const Index cache = options.get("cache_kib", cache_bytes() >> 10);
  if (cache < 1 || cache > 1 << 20) return "cache_kib must be from 1 to 1048576";
  const Matrices& m = p.layout;
  State& s = kernel.emplace<State>();
  s.products = p;
  s.epilogue = integer_epilogue(m.out.dtype, options);
  s.a_in_place =
      m.a.dtype == sum_type(m.a.dtype) && m.a.column == 1 && (m.a.row * kWord % 4096 || p.n < 128);
  s.out_in_place = m.out.dtype == sum_type(m.out.dtype) && m.out.column == 1;
  s.depth = min(p.k, even_part(p.k, kDepthWords * kPerWord<Word>, 16));
  const Index words = ceil_div(s.depth, kPerWord<Word>), passes = ceil_div(p.k, s.depth);
  s.columns = even_part(p.n, min<Index>((cache << 10) / (words * kWord), 1024), kWidth);
  const bool keeps_sums = !s.out_in_place && passes > 1;
  s.rows = keeps_sums ? even_part(p.m, kMaxKeptRows, kTileRows) : p.m;
  const Index most_columns = round_up(s.columns, kWidth);

  const double arithmetic = tile_cycles<Word>(p.m, p.n, words) * double(passes);
  const double packing =
      double(p.k) * double(round_up(p.n, kWidth)) * move_cycles(m.b, p.k, p.n) * 1.5;
  s.threads = useful_threads((arithmetic + packing) * double(p.count), options.threads);
  split_work(s, kWidth);
  const Index items = p.count * s.row_blocks * s.column_blocks;
  s.threads = int(min<Index>(s.threads, items));

  // An odd number of cache lines, so that the rows of a tile fall into different sets.
  s.strip_pitch = (ceil_div(words * kWord, 64) | 1) * 64 / kWord;
  const Index wide_words = max(kStripRows * 2 * s.strip_pitch, s.depth * kWidth);
  // With the option "steady", the workspace is what any number of rows would need.
  const bool steady = options.get("steady", 0);
  const Index columns = steady ? most_columns : s.columns;
  const Index kept = !keeps_sums ? kStripRows : steady ? round_up(kMaxKeptRows, kTileRows) : s.rows;
  Arena<char> arena{64};
  s.panels_at = arena.take(words * columns * kWord);
  s.strip_at = arena.take(s.a_in_place && !steady ? 0 : kStripRows * s.strip_pitch * kWord);
  s.wide_at = arena.take(std::is_integral_v<Word> ? wide_words * kWord : 0);
  s.sums_at = arena.take(s.out_in_place ? 0 : kept * columns * kWord);
  s.slot_bytes = arena.size;

  // Operands that do not fit in the caches cause some stalls.
  const bool large = double(p.m + p.n) * double(p.k) * kWord > 4.0 * double(cache_bytes());
  double cycles = arithmetic * (large ? 1.1 : 1) + (packing + 250) * double(s.row_blocks);
  if (words * s.columns * kWord > cache_bytes()) cycles += 0.1 * arithmetic;
  if (!s.a_in_place)
    cycles += double(p.m * p.k) * double(s.column_blocks) * move_cycles(m.a, p.m, p.k);
  if (!s.out_in_place) cycles += double(p.m * p.n) * move_cycles(m.out, p.m, p.n);
  // A last panel that is not full is stored row by row, through a mask or a buffer.
  if (p.n % kWidth) cycles += 6 * double(p.m * passes);
  kernel.run = run<Word>;
  kernel.workspace = s.slot_bytes * (steady ? options.threads : s.threads);
  kernel.estimate = (150 + cycles * double(p.count) / s.threads) * kCycleSeconds;
  return nullptr;
}

}  // namespace

const char* plan_matmul_packed(const MatmulProblem& problem, const Options& options,
                               NativeKernel& kernel) {
  if (const char* refusal = check_types(problem)) return refusal;
  const Products p = simplify(problem, true);
  const DType sum = sum_type(problem.out.dtype);
  // Zero points and multipliers belong to columns, so an integer product is never transposed.
  if (sum == DType::kInt32) return plan_packed<std::int32_t>(p, options, kernel);
  const auto planner = sum == DType::kFloat32 ? plan_packed<float> : plan_packed<double>;
  if (options.get("steady", 0)) return planner(p, options, kernel);
  if (const char* refusal = planner(p.transposed(), options, kernel)) return refusal;
  const double transposed_cost = kernel.estimate;
  planner(p, options, kernel);
  return kernel.estimate <= 1.05 * transposed_cost ? nullptr
                                                   : planner(p.transposed(), options, kernel);
}

}  // namespace heurcache::HC_ISA

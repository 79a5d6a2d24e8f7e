// The main loop of matmul and of implicit GEMM: a block for each tile of the result, and along the
// grid's y one for each part of a split sum. kStages tiles of each factor are in flight in shared
// memory, and two steps' fragments in registers.
#include "epilogue.cuh"
#include "tile_math.cuh"

// Keeps the spilled sums of neighbouring rows in different banks.
constexpr int kSpillPadding = 8;

struct OwnTile {
  int batch, row, col;

  // Blocks go down bands of eight tiles, so those that run together share both factors in the
  // cache.
  __device__ __forceinline__ OwnTile(const Work& work, int rows, int cols) {
    constexpr unsigned kBand = 8;
    const unsigned down = (work.rows + rows - 1) / rows, across = (work.cols + cols - 1) / cols;
    const unsigned tile = blockIdx.x % (down * across);
    const unsigned band_top = tile / (kBand * across) * kBand, in_band = tile % (kBand * across);
    const unsigned band_height = min(down - band_top, kBand);
    batch = blockIdx.x / (down * across);
    row = (band_top + in_band % band_height) * rows;
    col = in_band / band_height * cols;
  }
};

template <bool kValue>
struct Flag {
  static constexpr bool kIsSet = kValue;
};

// An `interior` tile has all its rows and columns. Until its sum nears the end, it takes a loop
// with no checks of bounds and no guards.
template <class Math, int kStages, class LoaderA, class LoaderB>
__device__ __forceinline__ void sum_tiles(Math& math, const LoaderA& a, const LoaderB& b,
                                          const Work& work, bool interior) {
  constexpr int kDepth = kTileBytes / sizeof(typename Math::T);
  constexpr int kBytesA = Math::kRows * kTileBytes,
                kStageBytes = kBytesA + Math::kCols * kTileBytes;
  char* const shared = dynamic_shared();
  const auto after = [](int stage) { return (stage + 1) % kStages; };

  const int terms = work.window.kernel_height * work.window.kernel_width * work.depth;
  const int share = ((terms + kDepth - 1) / kDepth + work.splits - 1) / work.splits * kDepth;
  const int k_begin = blockIdx.y * share, k_end = min(k_begin + share, terms);
  const auto load = [&](auto inside, int stage, int k, int part, int parts) {
    constexpr bool kInterior = decltype(inside)::kIsSet;
    char* const tiles = shared + stage * kStageBytes;
    if (kInterior || k < k_end) {
      a.template load<kInterior>(tiles, work, k, k_end, part, parts);
      b.template load<kInterior>(tiles + kBytesA, work, k, k_end, parts - 1 - part, parts);
    }
    if (part == parts - 1) ptx::commit_copies();
  };
  const auto read = [&](typename Math::Fragments& fragments, int stage, int step) {
    const char* tiles = shared + stage * kStageBytes;
    Math::read(fragments, tiles, tiles + kBytesA, step);
  };

#pragma unroll
  for (int stage = 0; stage < kStages - 1; ++stage) {
    load(Flag<false>{}, stage, k_begin + stage * kDepth, 0, 1);
  }
  ptx::await_copies<kStages - 2>();
  __syncthreads();

  typename Math::Fragments fragments[2];
  int reading = 0, loading = kStages - 1;
  read(fragments[0], reading, 0);
  const auto take_tile = [&](auto inside, int k) {
    constexpr bool kInterior = decltype(inside)::kIsSet;
    // Spread over the steps before the barrier, the copies never hold up the arithmetic for long.
    constexpr int kParts = kInterior ? Math::kSteps - 1 : 1;
#pragma unroll
    for (int step = 0; step < Math::kSteps; ++step) {
      // The last step's fragments are in registers by now, so one barrier both frees this stage and
      // publishes the next. After the last tile, what is read from the next goes unused.
      if (step == Math::kSteps - 1) {
        ptx::await_copies<kStages - 2>();
        __syncthreads();
        loading = reading;
        reading = after(reading);
      }
      read(fragments[(step + 1) % 2], reading, (step + 1) % Math::kSteps);
      math.template multiply<!kInterior>(fragments[step % 2]);
      if (step < kParts) load(inside, loading, k + (kStages - 1) * kDepth, step, kParts);
    }
  };
  int k = k_begin;
  const int last_inside = k_end - kStages * kDepth;
#pragma unroll 1
  for (; interior && k <= last_inside; k += kDepth) take_tile(Flag<true>{}, k);
#pragma unroll 1
  for (; k < k_end; k += kDepth) take_tile(Flag<false>{}, k);
}

// Sums pass through shared memory, so that the epilogue is a short loop over whole runs and writes
// along whichever axis of the result is contiguous.
template <class Math>
__device__ __forceinline__ void finish_tile(const Math& math, Buffers buffers, const Work& work,
                                            const OwnTile& tile) {
  using Sum = SumOf<typename Math::T>;
  constexpr int kStride = Math::kCols + kSpillPadding, kRuns = Math::kCols / kRun;
  Sum* const sums = reinterpret_cast<Sum*>(dynamic_shared());
  __syncthreads();
  math.spill(sums, kStride);
  __syncthreads();
  buffers.out += blockIdx.y * work.split_bytes;
  if constexpr (!kIsInteger<Sum>) {
    if (work.common.applies) {
      const int col = threadIdx.x % kRuns * kRun, rows = min(work.rows - tile.row, Math::kRows);
      if (tile.col + col >= work.cols) return;
      const Position batch(work, tile.batch, 0);
      const CommonFinisher<typename Math::T> finisher(buffers, work, batch, tile.col + col);
#pragma unroll 1
      for (int row = threadIdx.x / kRuns; row < rows; row += Math::kThreads / kRuns) {
        auto run = *reinterpret_cast<const Vector<Sum, kRun>*>(sums + row * kStride + col);
        finisher.finish(run.item, work, tile.row + row);
      }
      return;
    }
  }
#pragma unroll 1
  for (unsigned i = threadIdx.x; i < Math::kRows * kRuns; i += Math::kThreads) {
    const int row = work.rows_fastest ? i % Math::kRows : i / kRuns;
    const int col = (work.rows_fastest ? i / Math::kRows : i % kRuns) * kRun;
    if (tile.row + row >= work.rows || tile.col + col >= work.cols) continue;
    auto run = *reinterpret_cast<const Vector<Sum, kRun>*>(sums + row * kStride + col);
    const Position position(work, tile.batch, tile.row + row);
    finish_run<typename Math::T>(run.item, buffers, work, position, tile.col + col);
  }
}

// With kUnfold, a is an image. Otherwise it is a matrix, whose rows are work.a.row[2] apart.
template <class Math, int kStages, bool kUnfold>
__device__ __forceinline__ void tiled(const Buffers& buffers, const Work& work) {
  using T = typename Math::T;
  constexpr int kRows = Math::kRows, kCols = Math::kCols, kThreads = Math::kThreads;
  const OwnTile tile(work, kRows, kCols);
  const Position batch(work, tile.batch, 0);
  const auto a = [&] {
    const char* start = buffers.a + batch.batch_offset(work.a);
    if constexpr (kUnfold) {
      return ImageLoader<T, kRows, kThreads>(start, work, tile.row);
    } else {
      return DeepLoader<T, kRows, kThreads>(start, work.a.row[2], tile.row, work.rows);
    }
  }();
  const auto b = [&] {
    const char* start = buffers.b + batch.batch_offset(work.b);
    if constexpr (Math::kWideB) {
      return WideLoader<T, kCols, kThreads>(start, work.b.row[0], tile.col, work.cols);
    } else {
      return DeepLoader<T, kCols, kThreads>(start, work.b.col, tile.col, work.cols);
    }
  }();
  Math math;
  // With so many sums, an image's addresses leave no registers for a second loop.
  constexpr bool kHasRoom = !kUnfold || kRows * kCols / kThreads < 128;
  bool interior = tile.row + kRows <= work.rows && tile.col + kCols <= work.cols;
#pragma unroll 1
  for (;; interior = false, math = Math()) {
    sum_tiles<Math, kStages>(math, a, b, work, kHasRoom && interior);
    if constexpr (Math::kHasGuards) {
      if (interior && __syncthreads_or(!math.is_finite())) continue;
    }
    break;
  }
  finish_tile(math, buffers, work, tile);
}

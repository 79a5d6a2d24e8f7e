#include "fourier/tiling.h"

#include "fourier/tile.h"
#include "runtime/workspace.h"
#include "simd/machine.h"

namespace heurcache::HC_ISA {
namespace {

constexpr Index kMaxTileSize = Index{1} << 27;

// Cycles for each complex vector of a transform, which should fit in the first-level cache.
double transform_cycles(Index size) {
  const double penalty = 2 * size * kVectorBytes > near_bytes() ? 1.5 : 1;
  double cycles = 0;
  for (; size % 3 == 0; size /= 3) cycles += 2.6;
  for (; size >= 4; size /= 4) cycles += 2.6;
  return (size == 2 ? cycles + 2.2 : cycles) * penalty;
}

// The lengths worth trying along one axis.
struct Sides {
  int count = 0;
  Index sizes[48];

  // They are multiples of `unit` from `least` on, and end with the first that is `enough`.
  Sides(Index unit, Index least, Index enough) {
    for (Index size = unit; size <= kMaxTileSide; size += max(unit, power_below(size) / 8)) {
      if (size < least || !is_transform_size(size)) continue;
      sizes[count++] = size;
      if (size >= enough) break;
    }
  }

  static Index power_below(Index size) { return Index{1} << (63 - __builtin_clzll(size)); }
};

void set_shape(Tiling& t, Index depth, Index height, Index width, bool folded) {
  t.depth = depth, t.height = height, t.width = width, t.folded = folded;
  const Index sides[] = {depth, folded ? 1 : height, t.run()};
  for (int axis = 0; axis < 3; ++axis) {
    t.step[axis] = sides[axis] - t.taps[axis] + 1;
    t.counts[axis] = ceil_div(t.outputs[axis], t.step[axis]);
  }
  const double vectors = double(t.size() * t.word / kVectorBytes);
  // The grid, the spectrum and any twiddles should fit in the second-level cache.
  const Index bytes = (folded ? 6 : 4) * t.size() * t.word;
  const Index cache = cache_bytes();
  const double moves = (bytes > 4 * cache ? 48
                        : bytes > cache   ? 40
                                          : 32) +
                       4.0 * t.strided * kVectorBytes / double(t.word);
  const double down =
      transform_cycles(height) + (folded ? 3 : 0) + (depth > 1 ? transform_cycles(depth) + 6 : 0);
  const double along = transform_cycles(width), runs = double(t.size() / t.run());
  t.pair_cycles = vectors * (2 * down + 2 * along + moves) + runs * 120 + 2000;
  t.kernel_cycles = vectors * (along + 5 + (folded ? down + 20 : 0)) + double(t.terms()) * 4 + 4000;
}

void lay_out(Tiling& t) {
  const Index rows = t.depth * t.height;
  const Index grid = (t.word == 4 ? Grid<float>::bytes : Grid<double>::bytes)(rows, t.width);
  Arena<char> arena{64};
  t.grid_at = arena.take(grid);
  t.spectrum_at = arena.take(2 * t.size() * t.word);
  t.twiddles_at = arena.take(t.folded ? grid : 0);
  t.line_at = arena.take(2 * max(t.width, t.depth) * kVectorBytes);
  t.roots_at = arena.take(2 * (t.depth + t.height + t.width) * t.word);
  t.kernel_at = arena.take(t.terms() * t.word + kVectorBytes);
  t.bits_at = arena.take(2 * kTileBitSets * Bits::words_for(t.size()) * 8);
  t.buffer_at = arena.take(2 * t.run() * t.word);
  t.kept_at = arena.take(grid);
  t.bytes = arena.size;
}

}  // namespace

bool Tiling::choose(Index largest) {
  Tiling next = *this;
  bool found = false;
  const auto consider = [&](Index d, Index h, Index w, bool fold) {
    if (d * h * w > kMaxTileSize) return;
    set_shape(next, d, h, w, fold);
    if (!found || next.cycles() < cycles()) *this = next;
    found = true;
  };
  if (taps[0] * taps[1] == 1) {
    const Sides sides(16, 16, kMaxTileSide);
    const Index enough = min(outputs[2] + taps[2] - 1, max(largest * largest, 2 * taps[2]));
    for (int i = 0; i < 2 * sides.count - 1; ++i) {
      const Index h = sides.sizes[i / 2], w = sides.sizes[(i + 1) / 2];
      if (h * w >= taps[2]) consider(1, h, w, true);
      if (h * w >= min(enough, max<Index>(1 << 14, 16 * taps[2]))) break;
    }
  } else {
    const auto sides = [&](int axis, Index unit) {
      const Index usual = max<Index>(taps[0] > 1 ? 64 : 512, 8 * taps[axis]);
      const Index whole = outputs[axis] + taps[axis] - 1;
      return Sides(unit, taps[axis], min(min(whole, usual), max(largest, 2 * taps[axis])));
    };
    Sides deep = sides(0, 4);
    if (taps[0] == 1) deep.count = 1, deep.sizes[0] = 1;
    const Sides down = sides(1, 16), along = sides(2, 16);
    for (int d = 0; d < deep.count; ++d) {
      for (int h = 0; h < down.count; ++h) {
        for (int w = 0; w < along.count; ++w) {
          consider(deep.sizes[d], down.sizes[h], along.sizes[w], false);
        }
      }
    }
  }
  if (found) lay_out(*this);
  return found;
}

}  // namespace heurcache::HC_ISA

// Multiplies split operands. Tiles 0 to 3 hold a square of sums, 4 and 5 its places, and 6 and 7
// its filters. While the matrix unit works on a square, the vector unit writes the one before.
#include "conv/epilogue.h"
#include "conv/split/split.h"
#include "micro/emulation.h"
#include "runtime/thread_pool.h"
#include "simd/strided.h"

#if HC_VECTOR_BYTES == 64
namespace heurcache::HC_ISA::conv {
namespace {

// GCC's intrinsics do not declare the memory that they read.
HC_INLINE void publish(const void* memory) { asm volatile("" : : "r"(memory) : "memory"); }

// A thread that kept the tiles would make each of its context switches save 8 KiB more.
struct Tiles {
  Tiles() {
    alignas(64) std::uint8_t shapes[64] = {1};
    for (int i = 0; i < 8; ++i) shapes[16 + 2 * i] = 64, shapes[48 + i] = 16;
    publish(shapes);
    _tile_loadconfig(shapes);
    publish(shapes);
  }
  ~Tiles() { _tile_release(); }
};

// A place's offsets in `out` and `z`.
struct Target {
  static constexpr Index kDropped = INT64_MIN;
  Index out, z;
};

// The rows of a square that are yet to be written.
struct Results {
  float* sums;
  const Target *next, *end;
  Sink sink;
  int first, second;  // The lanes that each vector of a row has.

  HC_INLINE void prefetch(Index begin, Index count) const {
    for (const Target* t = next + begin; t < min(next + begin + count, end); ++t) {
      if (t->out == Target::kDropped) continue;
      for (int i = 0; i < first + second; i += kLanes) {
        __builtin_prefetch(sink.out + t->out + i, 1);
        if (sink.z) __builtin_prefetch(sink.z + t->z + i);
      }
    }
  }

  HC_INLINE void write(Index count) {
    count = min<Index>(count, end - next);
    if (count <= 0) return;
    const Floats bias[] = {load_first(sink.bias, first), load_first(sink.bias + kLanes, second)};
    const auto for_rows = [&](const auto& body) HC_LAMBDA {
      for (Index i = 0; i < count; ++i) {
        const Target t = next[i];
        if (t.out == Target::kDropped) continue;
        body(sums + i * kSide, t, 0, first);
        if (second) body(sums + i * kSide + kLanes, t, kLanes, second);
      }
    };
    const auto total = [&](const float* at, Target t, int lane, int lanes) HC_LAMBDA {
      const Floats sum = load(at) + bias[lane / kLanes];
      return sink.z ? sum + load_first(sink.z + t.z + lane, lanes) : sum;
    };
    if (sink.activation.curved) {
      for_rows([&](float* at, Target t, int lane, int lanes)
                   HC_LAMBDA { store(at, total(at, t, lane, lanes)); });
      sink.activation.apply(sums, second ? kSide : kLanes, count, kSide);
      for_rows([&](float* at, Target t, int lane, int lanes)
                   HC_LAMBDA { store_first(sink.out + t.out + lane, load(at), lanes); });
    } else {
      for_rows([&](float* at, Target t, int lane, int lanes) HC_LAMBDA {
        store_first(sink.out + t.out + lane, sink.activation.clamped(total(at, t, lane, lanes)),
                    lanes);
      });
    }
    next += count, sums += count * kSide;
  }
};

struct Square {
  const Word *input, *panel;
  const Index* offsets;
  Index steps;
  // The next panel is fetched meanwhile, since a network's weights are seldom in cache.
  std::uintptr_t ahead;
  Index lines_per_step;
};

template <bool kTall, bool kWide>
void multiply(Square& s, const Results& own, Results& earlier) {
  constexpr Index kTile = kStepWords / 4, kPitch = kPlaceWords * sizeof(Word);
  const Index rows_per_step = max<Index>(ceil_div(kSide, s.steps), 4);
  const Word* panel = s.panel;
  std::uintptr_t ahead = s.ahead;
  Results results = earlier;
  // A few lines at a time, or they would hold up the loads of tiles.
  const auto fetch = [&, lines = ceil_div(s.lines_per_step, 4)]() HC_LAMBDA {
    for (Index i = 0; i < lines; ++i, ahead += 64)
      __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
  };
  _tile_zero(0);
  if (kWide) _tile_zero(1);
  if (kTall) _tile_zero(2);
  if (kTall && kWide) _tile_zero(3);
  for (Index step = 0; step < s.steps; ++step, panel += kStepWords) {
    const Word *upper = s.input + s.offsets[step], *lower = upper + kLanes * kPlaceWords;
    // High by low, high by high, and low by high: each keeps two tiles of the one before.
    _tile_loadd(4, upper, kPitch);
    _tile_loadd(6, panel, 64);
    _tile_dpbf16ps(0, 4, 6);
    if (kWide) _tile_loadd(7, panel + kTile, 64);
    if (kWide) _tile_dpbf16ps(1, 4, 7);
    if (kTall) _tile_loadd(5, lower, kPitch);
    if (kTall) _tile_dpbf16ps(2, 5, 6);
    fetch();
    _tile_loadd(6, panel + 2 * kTile, 64);
    if (kTall && kWide) _tile_dpbf16ps(3, 5, 7);
    _tile_dpbf16ps(0, 4, 6);
    fetch();
    if (kWide) _tile_loadd(7, panel + 3 * kTile, 64);
    if (kTall) _tile_dpbf16ps(2, 5, 6);
    if (kWide) _tile_dpbf16ps(1, 4, 7);
    fetch();
    _tile_loadd(4, upper + kLanes, kPitch);
    if (kTall && kWide) _tile_dpbf16ps(3, 5, 7);
    _tile_dpbf16ps(0, 4, 6);
    if (kTall) _tile_loadd(5, lower + kLanes, kPitch);
    if (kWide) _tile_dpbf16ps(1, 4, 7);
    if (kTall) _tile_dpbf16ps(2, 5, 6);
    if (kTall && kWide) _tile_dpbf16ps(3, 5, 7);
    fetch();
    own.prefetch(step * rows_per_step, rows_per_step);
    results.write(rows_per_step);
  }
  _tile_stored(0, own.sums, kPitch);
  if (kWide) _tile_stored(1, own.sums + kLanes, kPitch);
  if (kTall) _tile_stored(2, own.sums + kLanes * kSide, kPitch);
  if (kTall && kWide) _tile_stored(3, own.sums + kLanes * kSide + kLanes, kPitch);
  s.ahead = ahead;
  earlier = own;
}

void list_targets(const Split& g, Index first, Index count, Target* targets) {
  const Conv& c = g.conv;
  for_each_segment(g, first, count, [&](const Segment& s) {
    const Index out = c.out.at(s.image, 0, s.row, s.column),
                z = c.z.at(s.image, 0, s.row, s.column);
    for (Index i = 0; i < s.count; ++i) {
      targets[s.at + i] = {i < s.outputs ? out + i * c.out.column : Target::kDropped,
                           z + i * c.z.column};
    }
  });
}

void multiply_block(const Split& g, const Operands& operands, const Word* weights,
                    const Index* offsets, Index first, Index count, Share panels, float* local) {
  const Conv& c = g.conv;
  Target* targets = reinterpret_cast<Target*>(local + g.targets_at);
  float* sums = local + g.sums_at;
  if (g.writes_in_place) list_targets(g, first, count, targets);
  const Tiles tiles;
  Results earlier{};
  const Index lines_per_step = ceil_div(kStepWords / kLineFloats, ceil_div(count, kSide));
  for (Index panel = panels.begin, turn = 0; panel < panels.begin + panels.size; ++panel) {
    if (g.prefetches && interrupted()) return;
    const Index filter = panel * kSide, filters = min(kSide, c.filters - filter);
    const int lanes = lanes_left(filters);
    const bool fetches = panel + 1 < panels.begin + panels.size && g.prefetches;
    Square square{nullptr, weights + panel * g.panel_words(), offsets, g.steps,
                  0,       fetches ? lines_per_step : 0};
    square.ahead = reinterpret_cast<std::uintptr_t>(square.panel + g.panel_words());
    for (Index at = 0; at < count; at += kSide, turn ^= 1) {
      const Index rows = min(kSide, count - at);
      const Results own =
          g.writes_in_place
              ? Results{sums + turn * kSide * kSide,          targets + at, targets + at + rows,
                        Sink::to_output(c, operands, filter), lanes,        int(filters) - lanes}
              : Results{sums + at * kSide, targets, targets};
      square.input = reinterpret_cast<const Word*>(local + g.input_at) + at * kPlaceWords;
      const bool wide = filters > kLanes;
      (rows > kLanes
           ? (wide ? multiply<true, true> : multiply<true, false>)
           : (wide ? multiply<false, true> : multiply<false, false>))(square, own, earlier);
    }
    if (g.writes_in_place) continue;
    for_each_segment(g, first, count, [&](const Segment& s) {
      const Patch patch{s.image, filter, filters, s.row, 1, s.column, s.outputs};
      if (s.outputs) finish(c, operands, patch, sums + s.at * kSide, kSide, 0);
    });
  }
  earlier.write(kSide);
}

void list_steps(const Split& g, Index* offsets) {
  const Conv& c = g.conv;
  for (Index y = 0, tap = 0; y < g.rows.taps; ++y) {
    for (Index x = 0; x < g.columns.taps; ++x, ++tap) {
      const Index down = y * c.rows.dilation, across = x * c.columns.dilation;
      const Index phase = down % c.rows.stride * g.columns.phases + across % c.columns.stride;
      const Index place = down / c.rows.stride * g.columns.places + across / c.columns.stride;
      for (Index chunk = 0; chunk < g.chunks; ++chunk) {
        offsets[chunk * g.rows.taps * g.columns.taps + tap] =
            (phase * g.chunks + chunk) * g.chunk_words + place * kPlaceWords;
      }
    }
  }
}

// The matrix unit treats numbers that are too small to be normal as zero, and an infinity has no
// low half. The arguments are the bits of the largest input and weight.
bool in_range(Word x, Word w) {
  const int first = int(x >> 23) - 127, second = int(w >> 23) - 127;
  if (max(first, second) > 125) return false;
  return !x || !w || (min(first, second) > -100 && first + second > -95 && first + second < 100);
}

}  // namespace

int run_split(const void* state, void* const* pointers) {
  const Split& g = *static_cast<const Split*>(state);
  const Conv& c = g.conv;
  const Operands operands(c, pointers);
  const Workspace workspace(g.workspace());
  if (!workspace) return kOutOfMemory;
  float* shared = workspace.at<float>();
  Index* offsets = reinterpret_cast<Index*>(shared + g.offsets_at);
  list_steps(g, offsets);
  Word* fresh = reinterpret_cast<Word*>(shared + g.weights_at);
  if (const int status = c.packed ? kDone : split_weights(g, operands.w, fresh)) return status;
  const Word* weights = c.packed ? reinterpret_cast<const Word*>(operands.w) : fresh;
  Word largest[kMaxThreads];
  for (int slot = 0; slot < c.threads; ++slot) largest[slot] = 0;
  parallel_for(c.threads, g.blocks * g.panel_parts, [&](Index item, int slot) {
    float* local = shared + g.shared_floats + slot * g.slot_floats;
    const Share squares(g.squares, g.blocks, item / g.panel_parts);
    const Index first = squares.begin * kSide, count = min(squares.size * kSide, g.places - first);
    largest[slot] =
        max(largest[slot], split_input(g, operands, first, round_up(count, kLanes), local));
    multiply_block(g, operands, weights + kHeaderWords, offsets, first, count,
                   Share(g.panels, g.panel_parts, item % g.panel_parts), local);
  });
  for (int slot = 1; slot < c.threads; ++slot) largest[0] = max(largest[0], largest[slot]);
  return in_range(largest[0], *weights) ? kDone : kDeclined;
}

}  // namespace heurcache::HC_ISA::conv
#endif

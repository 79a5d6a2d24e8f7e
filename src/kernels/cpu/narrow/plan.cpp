// A layer's blocks, its division among threads, its workspace and its cost.
#include "narrow/layer.h"
#include "runtime/workspace.h"

namespace heurcache::HC_ISA::narrow_types {
namespace {

// A stride over one tap only skips pixels, so they need not be copied.
void drop_skipped_pixels(Axis& axis, Index& x_stride) {
  if (axis.taps > 1 || axis.pad || (axis.out - 1) * axis.stride >= axis.in) return;
  x_stride *= axis.stride;
  axis.in = axis.out, axis.stride = 1;
}

bool has_window(const Layer& s) {
  for (const Axis& axis : {s.rows, s.columns}) {
    if (axis.taps > 1 || axis.pad || axis.stride > 1 || axis.in != axis.out) return true;
  }
  return false;
}

// Without a window, lines that follow each other in every operand are one line.
void join_lines(Layer& s) {
  if (has_window(s)) return;
  for (const Image& image : {s.x, s.z, s.out}) {
    if (s.columns.out > 1 && image.down != s.columns.out * image.pixels.row) return;
  }
  for (Image* image : {&s.x, &s.z, &s.out}) {
    if (s.columns.out == 1) image->pixels.row = image->down;
  }
  s.columns.in = s.columns.out = s.rows.out * s.columns.out;
  s.rows = {};
}

// Every AMX instruction takes the same number of words, up to 16, and as long for few as for many.
// So a pixel gets the padding with which a run divides into the fewest.
void choose_step(Layer& s, Index run_taps) {
  const Index words = s.tap_words;
  double best = 1e300;
  for (Index padded = words; padded <= round_up(words, 16); ++padded) {
    Index step = 16;
    while (padded * run_taps % step) --step;
    const bool splits_lines = padded > 16 && padded % 16;
    const double cost = double(padded * run_taps / step) * (splits_lines ? 1.25 : 1);
    if (cost < best) best = cost, s.tap_words = padded, s.step = step;
  }
}

void lay_out_words(Layer& s) {
  const Index run_taps = s.depthwise() || s.columns.dilation == 1 ? s.columns.taps : 1;
  s.tap_words = ceil_div(s.depth(), s.per_word()), s.step = 1;
  if (s.tile->kind == NarrowTile::kMatrices) choose_step(s, run_taps);
  s.pixel_bytes = s.depthwise() ? s.channels * size_of(s.tile->input) : 4 * s.tap_words;
  if (s.depthwise()) s.step = s.columns.dilation * s.pixel_bytes;
  s.runs = s.taps() / run_taps, s.length = run_taps * s.tap_words;
  s.panel_words = (s.steps() + (s.tile->separate ? spare_steps(s.steps()) : 0) + 1) * s.tile->panel;
}

void find_shortcuts(Layer& s) {
  const bool plain = s.integer() && s.tile->kind == NarrowTile::kVectors;
  s.reads_in_place = plain && !has_window(s) && s.x.pixels.column == 1 && s.channels % 4 == 0 &&
                     !shift_to<InputByte>(s.x.pixels.dtype);
  s.writes_in_place = plain && !s.tile->separate && s.out.pixels.dtype == DType::kInt32 &&
                      s.out.pixels.column == 1 && s.z.pixels.dtype == DType::kNone &&
                      !s.epilogue.relu;
}

// What is read of `count` packed filters. Few spare steps are in use.
Index filter_bytes(const Layer& s, Index count) {
  return 4 * round_up(count, s.tile->panel) * (s.steps() + 1);
}

// In a double, which cannot overflow.
double band_bytes(const Layer& s, Index rows, Index columns) {
  return double(s.phases()) * double(s.phase_lines(rows)) * double(s.line_pixels(columns)) *
         double(s.pixel_bytes);
}

// Cycles to move one element between an image and a buffer with channels last.
double image_cycles(const View& view, Index channels) {
  if (view.column == 1) return 0;
  return view.row == 1 && channels >= kLanes ? 7.0 / kLanes : 1.5;
}

void estimate(Layer& s) {
  const NarrowTile& tile = *s.tile;
  const double pixels = double(s.rows.out * s.columns.out);
  const double vectors = double(ceil_div(s.filters, kLanes));
  double rows = max(pixels, 4.0), steps = double(s.runs * s.length);
  if (tile.kind == NarrowTile::kMatrices) {
    const Index width = s.line_pixels(s.columns.out) / s.columns.stride;
    rows = double(round_up((s.rows.out - 1) * width + s.columns.out, 16)), steps /= double(s.step);
  } else if (s.depthwise()) {
    rows = double(s.rows.out * round_up(s.columns.out, 8));
  } else if (vectors == 1) {
    // Lines too short for a tall tile have too few sums in flight to hide an addition's latency.
    steps *= s.columns.out < 12 ? 1.6 : 1.1;
  }
  const double slowness = &tile == &kBFloatDotTile ? processor().bfloat_dot_cost : 1;
  const double weight_bytes = double(filter_bytes(s, s.filters));
  const double inputs = band_bytes(s, s.rows.out, s.columns.out) / double(s.pixel_bytes);
  const double copy = s.reads_in_place ? 0 : 2 * double(ceil_div(s.pixel_bytes, kVectorBytes)) + 1;
  s.cycles = 1200 + rows * vectors * (steps * tile.cycles * slowness + 1.5) +
             inputs * (copy + double(s.channels) * image_cycles(s.x.pixels, s.channels)) +
             pixels * (3 * vectors + double(s.filters) * image_cycles(s.out.pixels, s.filters));
  if (weight_bytes > double(cache_bytes())) s.cycles += 0.5 * streaming_cycles(weight_bytes);
  s.packing_cycles = weight_bytes / kVectorBytes * (3 + 2.5 * double(s.per_word()));
}

// Threads share the layers, and then whichever is larger: the input or the filters.
void split_work(Layer& s, Index count, bool packs) {
  const Index pixels = s.rows.out * s.columns.out;
  s.part = {0, s.rows.out, 0, s.columns.out, 0, s.filters};
  if (count % s.threads && count < 6 * s.threads) {
    const double weights = double(filter_bytes(s, s.filters)) * (packs ? 4 : 1);
    if (!s.depthwise() && s.filters >= s.threads * s.tile->panel &&
        weights > band_bytes(s, s.rows.out, s.columns.out)) {
      s.part.filters = round_up(ceil_div(s.filters, s.threads), s.tile->panel);
    } else {
      // Spare items let the others make up for a thread that starts late.
      const Index pieces = s.threads * (!packs && pixels >= 512 * s.threads ? 4 : 1);
      if (s.rows.out >= pieces) {
        s.part.rows = ceil_div(s.rows.out, pieces);
      } else {
        s.part.columns = min(s.columns.out, round_up(ceil_div(s.columns.out, pieces), 16));
      }
    }
  }
  s.parts = ceil_div(s.rows.out, s.part.rows) * ceil_div(s.columns.out, s.part.columns) *
            ceil_div(s.filters, s.part.filters);
  s.threads = int(min<Index>(s.threads, count * s.parts));
}

void choose_blocks(Layer& s, bool packs) {
  const NarrowTile& tile = *s.tile;
  const Index fitting = cache_bytes() / filter_bytes(s, 1) * tile.panel;
  const bool resident = packs || s.part.filters <= fitting;
  s.block_filters = even_part(s.part.filters, resident ? fitting : fitting / 4, tile.panel);
  // While the filters stay in the second-level cache, a band need only fill the first. Otherwise
  // each band reads them all again, so it should be large.
  const double budget = double(resident ? processor().first_cache / 2 : cache_bytes() / 2);
  s.band_rows = 1, s.band_columns = s.part.columns;
  if (s.part.rows == 1 || band_bytes(s, 1, s.band_columns) > double(cache_bytes())) {
    const double room = s.taps() == 1 ? budget : double(cache_bytes() / 4);
    const Index columns = Index(room / band_bytes(s, 1, 1024) * 1024) / tile.rows * tile.rows;
    s.band_columns = min(s.part.columns, even_part(s.part.columns, columns, tile.rows));
  }
  // Neighbouring bands copy the same lines, and each ends with a partial block.
  const Index least = max(6 * (s.phase_lines(1) - 1), ceil_div(6 * tile.rows, s.band_columns));
  const auto fits = [&](Index rows) {
    return band_bytes(s, rows, s.band_columns) <=
           (rows <= least ? double(cache_bytes() / 2) : budget);
  };
  while (s.band_rows < s.part.rows && fits(s.band_rows + 1)) ++s.band_rows;
  s.band_rows = even_part(s.part.rows, s.band_rows, 1);
}

void lay_out_workspace(Layer& s) {
  const NarrowTile& tile = *s.tile;
  const Index block_bytes = (tile.rows + 8) * (tile.columns + kLanes) * 4;
  const Index packing_words = min(s.depth(), kPieceChannels) * s.taps() * tile.panel;
  const bool gathers = s.x.pixels.column != 1 && tile.input != DType::kFloat32;
  Arena<char> arena;
  s.offsets_at = arena.take(s.runs * sizeof(Index));
  s.wide_at = arena.take(4 * max(packing_words, gathers ? kPiecePixels * kPieceChannels : 0));
  s.dense_at = arena.take(gathers ? kPiecePixels * s.channels * size_of(tile.input) : 0);
  s.sums_at = arena.take(block_bytes);
  s.z_at = arena.take(s.z.pixels.dtype == DType::kNone ? 0 : block_bytes);
  const Index overrun = tile.kind == NarrowTile::kVectors ? 0 : 16 * s.columns.stride;
  s.band_at = arena.take(Index(band_bytes(s, s.band_rows, s.band_columns)) +
                         overrun * s.pixel_bytes + kVectorBytes);
  s.slot_bytes = arena.size;
}

}  // namespace

const char* plan(Layer& s, Index count, bool packs, int threads) {
  for (Axis* axis : {&s.rows, &s.columns}) {
    if (axis->taps == 1) axis->dilation = 1;
    if (axis->out == 1) axis->stride = 1;
  }
  if (s.channels == 1) s.x.pixels.column = 1;
  drop_skipped_pixels(s.rows, s.x.down);
  drop_skipped_pixels(s.columns, s.x.pixels.row);
  join_lines(s);
  lay_out_words(s);
  find_shortcuts(s);
  if (band_bytes(s, 1, 64) > 1 << 28) return "the kernel's window is too large";
  estimate(s);
  s.threads = useful_threads((s.cycles + packs * s.packing_cycles) * double(count), threads, 30e3);
  split_work(s, count, packs);
  choose_blocks(s, packs);
  lay_out_workspace(s);
  return nullptr;
}

}  // namespace heurcache::HC_ISA::narrow_types

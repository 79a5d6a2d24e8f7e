#include "filter/direct.h"

#include "runtime/thread_pool.h"
#include "runtime/workspace.h"

namespace heurcache::HC_ISA::filter {
namespace {

// A tall kernel goes down the columns for several rows at once, one block of columns at a time.
constexpr Index kTallFrom = 14;
constexpr int kTallRows = 6;

// A thread's other rows: the results of one step, the pass down the columns, its running sum, and
// the levels along the row.
enum Spare {
  kResults,
  kColumns = kFilterRows,
  kTotal = kColumns + kTallRows,
  kLevels,
  kSpares = kLevels + kMostLevels,
};

struct Range {
  Index begin, end;
};

template <class A, class T = typename A::T>
class Strip {
 public:
  Strip(const Job& job, const Geometry& g, const Program<A>& program, const Blocking& b, Index left,
        char* memory)
      : g_(g),
        program_(program),
        b_(b),
        rows_{job, g, program.fixed},
        left_(left),
        pixels_(min(b.strip, g.axes[2].outputs - left)),
        count_(max(pixels_ * g.channel.length, kFewest)),
        halo_((g.axes[2].taps - 1) * g.channel.length),
        depth_(program.outline.separable ? 1 : g.axes[0].taps),
        height_(g.axes[1].taps),
        ring_(reinterpret_cast<T*>(memory)),
        spare_(reinterpret_cast<T*>(memory + b.spare_at)),
        planes_(reinterpret_cast<T*>(memory + b.planes_at)),
        window_(reinterpret_cast<T**>(memory + b.pointers_at)),
        in_place_(rows_.writes_in_place() && pixels_ * g.channel.length >= kBlockFewest),
        to_bytes_(!b.planes && rows_.clamps_to_bytes() && pixels_ * g.channel.length >= kFewest) {
    // Lanes past a row's end are summed too, and stale bits there could be slow subnormals.
    const Index used = pixels_ * g.channel.length;
    for (Index i = 0; !std::is_integral_v<T> && i < b.ring * depth_ + kSpares; ++i) {
      __builtin_memset(ring_ + i * b.pitch + used, 0, (b.pitch - used) * sizeof(T));
    }
  }

  void run(Range planes, Range rows) {
    if (!b_.planes) {
      for (Index z = planes.begin; z < planes.end; ++z) filter_plane(z, rows, nullptr);
      return;
    }
    const Index taps = g_.axes[0].taps, size = b_.band * b_.pitch;
    for (Index z = planes.begin; z < planes.end + taps - 1 && !interrupted(); ++z) {
      filter_plane(z, rows, planes_ + z % taps * size);
      const Index done = z - taps + 1;
      if (done < planes.begin) continue;
      for (Index i = 0; i < taps; ++i) window_[i] = planes_ + (done + i) % taps * size;
      for (Index y = rows.begin; y < rows.end; ++y) {
        sum_terms<A>(program_.across, window_, 0, count_, target(done, y, 0));
        finish(done, y, 0);
        for (Index i = 0; i < taps; ++i) window_[i] += b_.pitch;
      }
    }
  }

 private:
  static constexpr Index kFewest = kFewestVectors * kLanesOf<T>;
  static constexpr Index kBlock = kBlockVectors * kLanesOf<T>;
  static constexpr Index kBlockFewest = kFilterRowVectors * kLanesOf<T>;

  T* spare(int which) const { return spare_ + which * b_.pitch; }

  T* target(Index z, Index y, int r) const {
    return in_place_ ? reinterpret_cast<T*>(rows_.result(z, y + r, left_)) : spare(kResults + r);
  }

  void finish(Index z, Index y, int r) const {
    if (!in_place_) rows_.write(spare(kResults + r), pixels_, rows_.result(z, y + r, left_));
  }

  // For the result at (z, y), and the input row that enters the ring next.
  Ahead ahead(Index z, Index y, Index entering) const {
    const FilterProblem& p = rows_.job.p;
    const char* row = g_.dense_x() ? rows_.source(z + depth_ - 1, entering) : nullptr;
    const Index word = row ? size_of(p.x) : 0;
    if (b_.planes || !g_.dense_out()) return {{row + left_ * g_.channel.length * word}, {word}};
    const Index written = min(y + (in_place_ || to_bytes_), g_.axes[1].outputs - 1);
    return {{row + left_ * g_.channel.length * word, rows_.result(z, written, left_)},
            {word, size_of(p.out)}};
  }

  // The results go to `out`, or to a band of `waiting` rows.
  void filter_plane(Index z, Range rows, T* waiting) {
    const Downwards downwards = program_.outline.downwards;
    const bool separable = program_.outline.separable;
    const bool tall = separable && downwards == Downwards::kTerms && height_ >= kTallFrom;
    const Index step = downwards == Downwards::kBlock ? kFilterRows : tall ? kTallRows : 1;
    const Index span = height_ + kFilterRows - 1, pixels = pixels_ + g_.axes[2].taps - 1;
    const auto ring_row = [&](Index slot, Index plane)
                              HC_LAMBDA { return ring_ + (slot * depth_ + plane) * b_.pitch; };
    const auto following = [&](Index slot) HC_LAMBDA { return slot + 1 == b_.ring ? 0 : slot + 1; };
    const Index wide = round_up(count_ + halo_, kLanesOf<T>);
    Index unread = rows.begin, free_slot = 0, top_slot = 0;
    for (Index y = rows.begin, high; y < rows.end && !interrupted(); y += high) {
      high = y + step <= rows.end ? step : tall ? rows.end - y : 1;
      for (; unread < y + high + height_ - 1; ++unread, free_slot = following(free_slot)) {
        for (Index plane = 0; plane < depth_; ++plane) {
          rows_.read(rows_.source(z + plane, unread), left_, pixels, ring_row(free_slot, plane));
        }
      }
      for (Index i = 0, slot = top_slot; i < height_ + high - 1; ++i, slot = following(slot)) {
        for (Index plane = 0; plane < depth_; ++plane) {
          window_[plane * span + i] = ring_row(slot, plane);
        }
      }
      for (Index i = 0; i < high; ++i) top_slot = following(top_slot);

      for (Index x = 0; tall && x < wide; x += kBlock) {
        for (Index r = 0; r < high; ++r) {
          sum_terms<A>(program_.down, window_ + r, x, min(x + kBlock, wide), spare(kColumns + r));
        }
      }
      if (downwards == Downwards::kBlock) {
        filter_block(high, target(z, y, 0), ahead(z, y, unread));
        for (int r = 0; r < high; ++r) finish(z, y, r);
        continue;
      }
      for (Index r = 0; r < high; ++r) {
        T* results = waiting ? waiting + (y + r - rows.begin) * b_.pitch : target(z, y + r, 0);
        const Ahead next = ahead(z, y + r, unread + r);
        const auto last_pass = [&](const Pass<T>& pass, const T* const* values) HC_LAMBDA {
          if constexpr (std::is_integral_v<T>) {
            if (to_bytes_ && pass.is_short()) {
              auto* bytes = reinterpret_cast<std::uint8_t*>(rows_.result(z, y + r, left_));
              return sum_to_bytes<A>(pass, values, count_, program_.fixed.offset, bytes, next);
            }
          }
          sum_terms<A>(pass, values, 0, count_, results, next);
          if (!waiting) finish(z, y + r, 0);
        };
        if (!separable || (downwards == Downwards::kTerms && !tall && !g_.axes[2].filtered())) {
          last_pass(program_.down, window_);
          continue;
        }
        const T* levels[kMostLevels + 1] = {tall ? spare(kColumns + r)
                                                 : down_columns(y - rows.begin, wide)};
        if (g_.axes[2].filtered()) {
          sum_levels(levels);
          last_pass(program_.along, levels);
        } else {
          __builtin_memcpy(results, levels[0], count_ * sizeof(T));
          if (!waiting) finish(z, y + r, 0);
        }
      }
    }
  }

  void filter_block(Index high, T* results, Ahead next) const {
    if constexpr (!std::is_integral_v<T>) {
      const bool same = next.element_bytes[0] == sizeof(T);
      const FilterWindow<T> window{
          window_,         program_.block,
          nullptr,         g_.channel.length,
          depth_,          height_,
          g_.axes[2].taps, same ? reinterpret_cast<const T*>(next.rows[0]) : nullptr,
          g_.axes[1].x};
      filter_rows(window, high, count_, results, in_place_ ? g_.axes[1].out : b_.pitch);
    }
  }

  // Returns one row of the pass down the columns. `index` counts them since the ring was empty.
  const T* down_columns(Index index, Index wide) const {
    T *columns = spare(kColumns), *total = spare(kTotal), *const entering = window_[height_ - 1];
    switch (program_.outline.downwards) {
      case Downwards::kNothing:
        return entering;
      case Downwards::kSliding:
        if (index == 0) __builtin_memset(total, 0, wide * sizeof(T));
        for (Index i = 0; index == 0 && i < height_ - 1; ++i) {
          accumulate(total, window_[i], T(1), wide);
        }
        slide<A>(total, entering, window_[0], program_.running, wide, columns);
        return columns;
      case Downwards::kSegments:
        if (index % height_) {
          accumulate(total, entering, program_.running, wide, window_[0], columns);
          return columns;
        }
        // Each row becomes the sum of itself and those below it in this window.
        __builtin_memset(total, 0, wide * sizeof(T));
        for (Index i = height_; i-- > 0;) {
          prepend(window_[i], program_.running, i + 1 < height_ ? window_[i + 1] : total, wide);
        }
        return window_[0];
      default:
        sum_terms<A>(program_.down, window_, 0, wide, columns);
        return columns;
    }
  }

  // Makes the other levels along a row from the first.
  void sum_levels(const T** levels) const {
    for (Index level = 0, span = kRadix; level < program_.outline.levels; ++level, span *= kRadix) {
      T* sums = spare(kLevels + level);
      const Index needed = count_ + halo_ - (span - 1) * g_.channel.length;
      sum_terms<A>(program_.levels[level], levels, 0, round_up(needed, kLanesOf<T>), sums);
      levels[level + 1] = sums;
    }
  }

  const Geometry& g_;
  const Program<A>& program_;
  const Blocking& b_;
  const Rows<T> rows_;
  const Index left_, pixels_, count_, halo_, depth_, height_;
  T *const ring_, *const spare_, *const planes_;
  T** const window_;
  const bool in_place_, to_bytes_;
};

}  // namespace

Blocking::Blocking(const Geometry& g, bool separable, Index word) {
  const FilterAxis &deep = g.axes[0], &down = g.axes[1], &along = g.axes[2];
  const Index channels = g.channel.length, lanes = kVectorBytes / word;
  const Index depth = separable ? 1 : deep.taps;
  const bool tall = down.taps >= kTallFrom;
  ring = down.taps + (!separable ? kFilterRows : tall ? kTallRows : 1) - 1;
  planes = separable && deep.filtered() ? deep.taps : 0;
  // The rows of a small kernel should fit in the first-level cache, yet be long enough to stream.
  const Index budget = separable && tall && !planes ? cache_bytes() : near_bytes();
  const Index row_bytes = min(max<Index>(budget / (ring * depth + 2), 2 << 10), near_bytes() / 4);
  const Index most = max(row_bytes / word / channels, 3 * along.taps);
  strip = along.outputs <= most + most / 4
              ? along.outputs
              : even_part(along.outputs, most, channels == 1 ? 8 * lanes : lanes);
  const Index elements = max(strip * channels, kFilterRowVectors * lanes) + along.taps * channels;
  // An odd number of cache lines, so that the rows fall into different sets.
  pitch = (ceil_div((elements + lanes) * word, 64) | 1) * 64 / word;
  band = down.outputs;
  // Whole runs of rows, so that the cache's size changes no bit of a running sum.
  if (planes) band = even_part(band, cache_bytes() / (planes * pitch * word), down.taps);
  Arena<char> arena{};
  arena.take(ring * depth * pitch * word);
  spare_at = arena.take(kSpares * pitch * word);
  pointers_at = arena.take(max(depth * (down.taps + kTallRows), planes) * sizeof(void*));
  planes_at = arena.take(planes * band * pitch * word);
  bytes = arena.size;
}

template <class A>
void run_direct(const Job& job, const Geometry& g, const Program<A>& program, int threads,
                char* slots) {
  const Blocking b(g, program.outline.separable, sizeof(typename A::T));
  const Index depth = g.axes[0].outputs, height = g.axes[1].outputs;
  const Index strips = ceil_div(g.axes[2].outputs, b.strip);
  // Threads take bands of rows, and then slabs of planes, only as far as they need.
  const Index wanted = threads == 1 ? 1 : ceil_div(2 * threads, g.batch_size * strips);
  // Bands hold whole runs of rows, so that the thread count changes no bit of a running sum.
  const Index unit =
      program.outline.downwards == Downwards::kSegments ? g.axes[1].taps : kFilterRows;
  const Index band = depth > 1 || b.planes ? b.band : round_up(ceil_div(height, wanted), unit);
  const Index bands = ceil_div(height, band), slabs = min(ceil_div(wanted, bands), depth);
  const Index items = g.batch_size * slabs * bands * strips;
  parallel_for(int(min<Index>(threads, items)), items, [&](Index item, int slot) {
    Job one = job;
    one.advance(g.batch, g.batch_rank, item / (strips * bands * slabs));
    const Index top = item / strips % bands * band;
    const Share slab(depth, slabs, item / (strips * bands) % slabs);
    Strip<A>(one, g, program, b, item % strips * b.strip, slots + slot * b.bytes)
        .run({slab.begin, slab.begin + slab.size}, {top, min(top + band, height)});
  });
}

template void run_direct(const Job&, const Geometry&, const Program<Single>&, int, char*);
template void run_direct(const Job&, const Geometry&, const Program<Double>&, int, char*);
template void run_direct(const Job&, const Geometry&, const Program<Whole>&, int, char*);
template void run_direct(const Job&, const Geometry&, const Program<Fraction>&, int, char*);

}  // namespace heurcache::HC_ISA::filter

// Splits the input and the weights into pairs of bfloat16.
#include "conv/split/split.h"
#include "conv/staging.h"
#include "conv/weights.h"
#include "runtime/thread_pool.h"
#include "simd/strided.h"

#if HC_VECTOR_BYTES == 64
namespace heurcache::HC_ISA::conv {
namespace {

using Words = Vector<Word>;

// A word pairs channels that are 16 apart, which needs no shuffle.
class Splitter {
 public:
  HC_INLINE void split(Floats first, Floats second, Word* high, Word* low) {
    const Words a = rounded(first), b = rounded(second);
    store(high, a >> 16 | b);
    store(low, rounded(first - Floats(a)) >> 16 | rounded(second - Floats(b)));
    largest_ = greater(largest_, greater(Words(magnitude(first)), Words(magnitude(second))));
  }

  Word largest() const {
    Word result = 0;
    for (int lane = 0; lane < kLanes; ++lane) result = max(result, largest_[lane]);
    return result;
  }

 private:
  HC_INLINE static Words rounded(Floats x) { return (Words(x) + 0x8000u) & 0xffff0000u; }
  HC_INLINE static Words greater(Words a, Words b) { return a < b ? b : a; }

  Words largest_{};
};

void clear(const Split& g, Index count, Word* target) {
  for (Index chunk = 0; chunk < g.chunks && count > 0; ++chunk, target += g.chunk_words) {
    for (Index i = 0; i < count * kPlaceWords; i += kLanes) store(target + i, Words{});
  }
}

// Splits `count` places whose runs lie `step` apart. `change` alters the vector at a channel.
template <class Change>
HC_INLINE void split_places(const Split& g, const float* source, Index step, Index count,
                            Word* target, Splitter& splitter, const Change& change) {
  const Index whole = g.run / kSide * kSide, chunk_words = g.chunk_words;
  const int first = lanes_left(g.run - whole), second = int(g.run - whole) - first;
  Splitter local = splitter;
  for (; count > 0; --count, source += step, target += kPlaceWords) {
    Word* place = target;
    for (Index c = 0; c < whole; c += kSide, place += chunk_words) {
      local.split(change(load(source + c), c, kLanes),
                  change(load(source + c + kLanes), c + kLanes, kLanes), place, place + kLanes);
    }
    if (!first) continue;
    const auto rest = [&](Index c, int lanes) HC_LAMBDA {
      return lane_numbers() < lanes ? change(load_first(source + c, lanes), c, lanes) : Floats{};
    };
    local.split(rest(whole, first), rest(whole + kLanes, second), place, place + kLanes);
  }
  splitter = local;
}

void split_plain(const Split& g, const float* source, Index step, Index count, Word* target,
                 Splitter& splitter) {
  split_places(g, source, step, count, target, splitter,
               [](Floats x, Index, int) HC_LAMBDA { return x; });
}

// Splits one phase of a segment from where it lies. `left` is the first place's input column.
void split_in_place(const Split& g, const Operands& operands, const Segment& s, Index row,
                    Index left, Word* target, Splitter& splitter) {
  const Conv& c = g.conv;
  const Index stride = c.columns.stride;
  const Index begin = min(ceil_div(max<Index>(-left, 0), stride), s.count);
  const Index end = max(min(ceil_div(max<Index>(c.columns.in - left, 0), stride), s.count), begin);
  clear(g, begin, target);
  clear(g, s.count - end, target + end * kPlaceWords);
  if (begin == end) return;
  const float* source = operands.x + c.x.at(s.image, 0, row, left + begin * stride);
  target += begin * kPlaceWords;
  if (!c.scaled) return split_plain(g, source, stride * c.x.column, end - begin, target, splitter);
  const Scaling scaling(c, operands, s.image);
  split_places(g, source, stride * c.x.column, end - begin, target, splitter, scaling);
}

void split_panel(const Split& g, const float* w, Index panel, float* raw, Word* target,
                 Splitter& splitter) {
  const Conv& c = g.conv;
  gather_filters(c, w, panel * kSide, min(kSide, c.filters - panel * kSide), kSide, raw);
  for (Index chunk = 0; chunk < g.chunks; ++chunk) {
    for (Index tap = 0; tap < g.rows.taps * g.columns.taps; ++tap, target += kStepWords) {
      for (Index i = 0; i < kSide; ++i) {
        const auto channel = [&](Index at) HC_LAMBDA {
          return at < g.run ? load(raw + (tap * g.run + at) * kSide + i / kLanes * kLanes)
                            : Floats{};
        };
        const Index first = chunk * kSide + i % kLanes;
        Word* low = target + i * kLanes;
        splitter.split(channel(first), channel(first + kLanes), low + kStepWords / 2, low);
      }
    }
  }
}

}  // namespace

Word split_input(const Split& g, const Operands& operands, Index first, Index count, float* local) {
  const Conv& c = g.conv;
  const Index phase_words = g.chunks * g.chunk_words;
  float* line = local + g.line_at;
  Splitter splitter;
  for_each_segment(g, first, count + g.reach(), [&](const Segment& s) {
    Word* target = reinterpret_cast<Word*>(local + g.input_at) + s.at * kPlaceWords;
    const Index top = s.row * c.rows.stride - c.rows.pad,
                left = s.column * c.columns.stride - c.columns.pad;
    for (Index row = top; row < top + g.rows.phases; ++row) {
      const bool inside = s.image < c.batch && row >= 0 && row < c.rows.in;
      if (inside && !g.reads_in_place) {
        const Index columns =
            (s.count - 1) * c.columns.stride + g.columns.phases - 1 + g.run / c.channels;
        stage(c, operands, {s.image, 0, c.channels, row, 1, left, columns}, line, c.channels,
              columns * c.channels);
      }
      for (Index phase = 0; phase < g.columns.phases; ++phase, target += phase_words) {
        if (!inside) {
          clear(g, s.count, target);
        } else if (g.reads_in_place) {
          split_in_place(g, operands, s, row, left + phase, target, splitter);
        } else {
          split_plain(g, line + phase * c.channels, c.columns.stride * c.channels, s.count, target,
                      splitter);
        }
      }
    }
  });
  return splitter.largest();
}

int split_weights(const Split& g, const float* w, Word* packed) {
  const Conv& c = g.conv;
  const Index raw_floats = c.taps() * c.channels * kSide;
  const Workspace workspace(c.threads * raw_floats * kFloatBytes);
  if (!workspace) return kOutOfMemory;
  Word largest[kMaxThreads] = {};
  parallel_for(c.threads, g.panels, [&](Index panel, int slot) {
    Splitter splitter;
    split_panel(g, w, panel, workspace.at<float>() + slot * raw_floats,
                packed + kHeaderWords + panel * g.panel_words(), splitter);
    largest[slot] = max(largest[slot], splitter.largest());
  });
  store(packed, Words{});
  for (int slot = 0; slot < c.threads; ++slot) *packed = max(*packed, largest[slot]);
  return kDone;
}

}  // namespace heurcache::HC_ISA::conv
#endif

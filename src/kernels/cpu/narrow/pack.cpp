// Packs filters as panels: for each tap, a step for each word of channels.
#include "narrow/layer.h"

namespace heurcache::HC_ISA::narrow_types {
namespace {

// Reads a block as int32s or as floats.
void read_wide(const View& view, Index rows, Index columns, Word* target, Index pitch) {
  if (sum_type(view.dtype) == DType::kInt32) return read_block(view, rows, columns, target, pitch);
  read_block(view, rows, columns, reinterpret_cast<float*>(target), pitch);
}

// Joins each kPerWord widened channels, which are `pitch` apart, into one step.
template <int kPerWord>
void join(const Word* wide, Index pitch, Index channels, Index panel, Word* target) {
  constexpr int kBits = 32 / kPerWord;
  for (Index c = 0; c < channels; c += kPerWord, wide += kPerWord * pitch, target += panel) {
    for (Index j = 0; j < panel; j += kLanes) {
      UInts word{};
      HC_UNROLL
      for (int i = 0; i < kPerWord; ++i) {
        if (c + i >= channels) break;
        const UInts value = UInts(load(wide + i * pitch + j));
        word |= (kPerWord == 4 ? value & 255 : value >> (32 - kBits)) << (i * kBits);
      }
      store(target + j, Ints(word));
    }
  }
}

// The same, straight from rows whose filters are adjacent. It takes whole words and vectors.
template <class T>
void join_rows(const View& rows, Index channels, Index panel, Word* target) {
  constexpr int kPerWord = 4 / sizeof(T);
  const T* source = static_cast<const T*>(rows.data);
  const Index pitch = rows.row;
  for (Index c = 0; c < channels; c += kPerWord, source += kPerWord * pitch, target += panel) {
    for (Index j = 0; j < panel; j += kLanes) {
      UInts word{};
      HC_UNROLL
      for (int i = 0; i < kPerWord; ++i)
        word |= UInts(extend(source + i * pitch + j)) << (i * 32 / kPerWord);
      store(target + j, Ints(word));
    }
  }
}

// Packs channels [first, first + channels) of up to one panel of filters.
void pack_piece(const Layer& s, const Filters& w, Index first, Index channels, Index filters,
                Word* target, Word* wide) {
  const Index panel = s.tile->panel, taps = s.taps(), width = s.columns.taps;
  const Index per_word = s.per_word();
  const View source = w.tap.at(first, 0);
  if (taps == 1 && source.column == 1 && filters == panel && per_word > 1 &&
      channels % per_word == 0) {
    const auto joined = per_word == 4 ? join_rows<std::uint8_t> : join_rows<std::uint16_t>;
    return joined(source, channels, panel, target + first / per_word * panel);
  }
  if (filters < panel) __builtin_memset(wide, 0, channels * taps * panel * 4);
  const bool dense = taps > 1 && (width == 1 || w.across == 1) &&
                     (s.rows.taps == 1 || w.down == width) && (channels == 1 || source.row == taps);
  if (dense)
    read_wide({source.data, source.dtype, 1, source.column}, channels * taps, filters, wide, panel);
  const auto joined = per_word == 4 ? join<4> : per_word == 2 ? join<2> : join<1>;
  for (Index tap = 0; tap < taps; ++tap) {
    if (!dense) {
      read_wide(source.moved(tap / width * w.down + tap % width * w.across), channels, filters,
                wide + tap * panel, taps * panel);
    }
    joined(wide + tap * panel, taps * panel, channels, panel,
           target + (tap * s.tap_words + first / per_word) * panel);
  }
}

// Where the channels are adjacent, they are words already. Returns how many it packed.
Index transpose_words(const Layer& s, const Filters& w, Index count, Word* panels) {
  const Index per_word = s.per_word(), words = s.depth() / per_word, panel = s.tile->panel;
  if (per_word == 1 || s.taps() > 1 || w.tap.row != 1 || w.tap.column % per_word || !words ||
      reinterpret_cast<std::uintptr_t>(w.tap.data) % 4) {
    return 0;
  }
  for (Index j = 0; j < count; j += panel, panels += s.panel_words) {
    if (count - j < panel) __builtin_memset(panels, 0, words * panel * 4);
    const View source{w.tap.at(0, j).data, DType::kInt32, 1, w.tap.column / per_word};
    read_block(source, words, min(panel, count - j), panels, panel);
  }
  return words * per_word;
}

// Gives integers their final form, and fills the last step.
void summarise(const Layer& s, const Quant& quant, Index channel, Word* panel) {
  const Index width = s.tile->panel, end = s.panel_words - width;
  if (!s.integer()) {
    LeastExponent least;
    for (Index i = 0; s.tile->multiply_subnormals && i < end; i += kLanes)
      least.see(Shorts(load(panel + i)));
    for (Index j = 0; j < width; j += kLanes) store(panel + end + j, Ints{});
    panel[end] = least.value();
    return;
  }
  const bool flips = shift_to<std::int8_t>(s.w.tap.dtype), depthwise = s.depthwise();
  for (Index j = 0; j < width; j += kLanes) {
    const Ints zeros = depthwise ? quant.weight_zeros(channel + j) : Ints{};
    Ints total{};
    for (Index i = j; i < s.steps() * width; i += width) {
      Ints words = load(panel + i);
      if (depthwise) {
        words -= zeros;
        store(panel + i, Ints(__builtin_convertvector(words, Floats)));
      } else if (flips) {
        store(panel + i, words ^= Word(0x80808080));
      }
      total = wrapping_add(total, depthwise ? words : sum_bytes<std::int8_t>(words));
    }
    store(panel + end + j, total);
  }
}

}  // namespace

void pack(const Layer& s, const Filters& w, Index count, const Quant& quant, Index first_channel,
          Word* panels, char* memory) {
  const Index panel = s.tile->panel, words = ceil_div(s.depth(), s.per_word());
  // Reading a few channels across all panels follows a matrix's dense rows through memory.
  for (Index c = transpose_words(s, w, count, panels); c < s.depth(); c += kPieceChannels) {
    for (Index j = 0; j < count; j += panel) {
      pack_piece(s, {w.tap.at(0, j), w.down, w.across}, c, min(kPieceChannels, s.depth() - c),
                 min(panel, count - j), panels + s.packed_words(j),
                 reinterpret_cast<Word*>(memory + s.wide_at));
    }
  }
  for (Index j = 0; j < count; j += panel, panels += s.panel_words) {
    for (Index tap = 0; words < s.tap_words && tap < s.taps(); ++tap) {
      __builtin_memset(panels + (tap * s.tap_words + words) * panel, 0,
                       (s.tap_words - words) * panel * 4);
    }
    summarise(s, quant, first_channel + j, panels);
    if (s.tile->separate) s.tile->separate(panels, s.steps());
  }
}

void make_addends(const Layer& s, const View& bias, Index count, const Quant& quant,
                  const Word* panels, Word* addends) {
  __builtin_memset(addends, 0, round_up(count, kLanes) * 4);
  if (bias.dtype != DType::kNone) read_wide(bias, 1, count, addends, 0);
  if (!s.integer()) return;
  const Index panel = s.tile->panel;
  const std::uint32_t zero = input_zero(s, quant);
  for (Index first = 0; first < count; first += panel) {
    panels += s.panel_words;
    for (Index j = first; j < min(count, first + panel); j += kLanes) {
      store(addends + j,
            Ints(UInts(load(addends + j)) - zero * UInts(load(panels - panel + j - first))));
    }
  }
}

}  // namespace heurcache::HC_ISA::narrow_types

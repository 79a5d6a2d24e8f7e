// Depthwise sums of narrow types, with channels in the lanes. Each input is widened in a register,
// and serves every tap of its row. Floats sum up to 256 products of bytes exactly.
#include "micro/narrow_tile.h"
#include "micro/register_tile.h"

namespace heurcache::HC_ISA {
namespace {

constexpr int kPixels = 8;

template <class T>
HC_INLINE Floats load_floats(const char* source) {
  const auto wide = widen(reinterpret_cast<const T*>(source));
  return __builtin_convertvector(wide, Floats);
}

// One vector of channels of kPixels pixels. With one tap it takes any stride and window.
template <class T, int kTaps, int kStride>
void multiply_pixels(const TileBlock& b, const char* window, const float* weights,
                     std::int32_t* target) {
  const Index step = b.step, distance = kTaps == 1 ? b.across : step, pitch = b.pitch;
  const Index parts = kTaps == 1 ? b.length : 1;
  Floats sums[kPixels];
  HC_UNROLL
  for (int p = 0; p < kPixels; ++p) sums[p] = Floats{};
  for (Index run = 0; run < b.runs; ++run) {
    for (Index part = 0; part < parts; ++part, weights += kTaps * kPanel) {
      const char* source = window + b.offsets[run] + part * step;
      Floats taps[kTaps];
      HC_UNROLL
      for (int t = 0; t < kTaps; ++t) taps[t] = load(weights + t * kPanel);
      HC_UNROLL
      for (int i = 0; i < (kPixels - 1) * kStride + kTaps; ++i, source += distance) {
        const Floats input = load_floats<T>(source);
        HC_UNROLL
        for (int t = 0; t < kTaps; ++t) {
          const int p = (i - t) / kStride;
          if (i >= t && (i - t) % kStride == 0 && p < kPixels) {
            sums[p] = multiply_add(input, taps[t], sums[p]);
          }
        }
      }
    }
  }
  HC_UNROLL
  for (int p = 0; p < kPixels; ++p, target += pitch) {
    store(target, std::is_integral_v<T> ? __builtin_convertvector(sums[p], Ints) : Ints(sums[p]));
  }
}

template <class T>
void multiply(const TileBlock& b) {
  const auto is = [&](Index taps, Index stride) {
    return b.length == taps && b.across == stride * b.step;
  };
  const auto pixels = is(3, 1)   ? multiply_pixels<T, 3, 1>
                      : is(3, 2) ? multiply_pixels<T, 3, 2>
                      : is(5, 1) ? multiply_pixels<T, 5, 1>
                      : is(7, 1) ? multiply_pixels<T, 7, 1>
                                 : multiply_pixels<T, 1, 1>;
  const char* line = b.line;
  for (Index i = 0, x = b.x, count; i < b.rows; i += count) {
    count = min<Index>(kPixels, min(b.rows - i, b.width - x));
    for (Index j = 0; j < b.columns; j += kLanes) {
      const std::int32_t* weights = b.panels + j / kPanel * b.panel_words + j % kPanel;
      pixels(b, line + x * b.across + j * sizeof(T), reinterpret_cast<const float*>(weights),
             b.sums + i * b.pitch + j);
    }
    if ((x += count) == b.width) x = 0, line += b.down;
  }
}

template <class T>
constexpr NarrowTile depthwise_tile(DType input) {
  return {NarrowTile::kDepthwise, input, kPanel, 32, 128, 1.1, multiply<T>};
}

}  // namespace

const NarrowTile kByteDepthwiseTile = depthwise_tile<InputByte>(DType::kUInt8);
const NarrowTile kHalfDepthwiseTile = depthwise_tile<Half>(DType::kFloat16);
const NarrowTile kBFloatDepthwiseTile = depthwise_tile<BFloat>(DType::kBFloat16);

}  // namespace heurcache::HC_ISA

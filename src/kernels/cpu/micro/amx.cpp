// Intel's matrix instructions. Registers 0 to 3 hold two by two squares of sums, 4 and 5 the
// input's rows, and 6 and 7 the halves of a panel.
#include "micro/emulation.h"
#include "micro/narrow_tile.h"

namespace heurcache::HC_ISA {

#if defined(__AMX_TILE__) || defined(HC_EMULATE_FEATURES)
namespace {

constexpr Index kSide = 16, kWidth = 2 * kSide;

// GCC's intrinsics do not declare the memory that they read.
HC_INLINE void publish(const void* memory) { asm volatile("" : : "r"(memory) : "memory"); }

void configure(Index step) {
  struct alignas(64) {
    std::uint8_t palette = 1, reserved[15] = {};
    std::uint16_t row_bytes[16] = {};
    std::uint8_t rows[16] = {};
  } shapes;
  for (int i = 0; i < 8; ++i) {
    shapes.row_bytes[i] = std::uint16_t(i == 4 || i == 5 ? 4 * step : 4 * kSide);
    shapes.rows[i] = std::uint8_t(i < 6 ? kSide : step);
  }
  publish(&shapes);
  _tile_loadconfig(&shapes);
  publish(&shapes);
}

// A thread that keeps the registers makes each of its context switches save 8 KiB more.
void release() { _tile_release(); }

#define HC_ADD_PRODUCTS(sums, input, weights) \
  if constexpr (kBytes) {                     \
    _tile_dpbusd(sums, input, weights);       \
  } else {                                    \
    _tile_dpbf16ps(sums, input, weights);     \
  }

template <bool kBytes, bool kTall, bool kWide>
void multiply_squares(const TileBlock& b, const char* first, const std::int32_t* panel,
                      std::int32_t* target) {
  const Index across = b.across, step = b.step, bytes = 4 * b.length, pitch = b.pitch;
  _tile_zero(0);
  if (kWide) _tile_zero(1);
  if (kTall) _tile_zero(2);
  if (kTall && kWide) _tile_zero(3);
  for (Index run = 0; run < b.runs; ++run) {
    const char* input = first + b.offsets[run];
    for (const char* end = input + bytes; input != end; input += 4 * step, panel += step * kWidth) {
      // The panels pass by, and should not evict the rows, which the next panel needs too.
      _tile_loadd(4, input, across);
      _tile_stream_loadd(6, panel, 4 * kWidth);
      HC_ADD_PRODUCTS(0, 4, 6)
      if (kWide) {
        _tile_stream_loadd(7, panel + kSide, 4 * kWidth);
        HC_ADD_PRODUCTS(1, 4, 7)
      }
      if (kTall) {
        _tile_loadd(5, input + kSide * across, across);
        HC_ADD_PRODUCTS(2, 5, 6)
      }
      if (kTall && kWide) {
        HC_ADD_PRODUCTS(3, 5, 7)
      }
    }
  }
  _tile_stored(0, target, 4 * pitch);
  if (kWide) _tile_stored(1, target + kSide, 4 * pitch);
  if (kTall) _tile_stored(2, target + kSide * pitch, 4 * pitch);
  if (kTall && kWide) _tile_stored(3, target + kSide * pitch + kSide, 4 * pitch);
}

template <bool kBytes>
void multiply(const TileBlock& b) {
  const std::int32_t* panel = b.panels;
  for (Index j = 0; j < b.columns; j += kWidth, panel += b.panel_words) {
    for (Index i = 0; i < b.rows; i += 2 * kSide) {
      const bool tall = b.rows - i > kSide, wide = b.columns - j > kSide;
      const auto squares = tall ? (wide ? multiply_squares<kBytes, true, true>
                                        : multiply_squares<kBytes, true, false>)
                                : (wide ? multiply_squares<kBytes, false, true>
                                        : multiply_squares<kBytes, false, false>);
      squares(b, b.line + (b.x + i) * b.across, panel, b.sums + i * b.pitch + j);
    }
  }
}

constexpr NarrowTile matrix_tile(DType input, NarrowTile::Multiply fast,
                                 NarrowTile::Multiply careful) {
  return {NarrowTile::kMatrices, input, kWidth, 32, 128, 1.6, fast, careful, configure, release};
}

}  // namespace

const NarrowTile kByteAmxTile = matrix_tile(DType::kUInt8, multiply<true>, nullptr);
const NarrowTile kBFloatAmxTile =
    matrix_tile(DType::kBFloat16, multiply<false>, multiply_bfloats_as_floats);
#else
const NarrowTile kByteAmxTile{}, kBFloatAmxTile{};
#endif

}  // namespace heurcache::HC_ISA

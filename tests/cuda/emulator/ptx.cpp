// Twins of the PTX instructions that the kernels use. They follow the PTX ISA manual's formulas
// ("Matrix Fragments for mma.m16n8k8", "...m16n8k16 with floating point type", "...m16n8k32",
// "ldmatrix", "cp.async") and not the kernels: a twin fitted to its kernel would prove nothing.
#include <cstring>
#include <deque>
#include <vector>

#include "formats.h"
#include "threads.h"

namespace emu {
namespace {

using ptx::Reg;

struct Cell {
  int row, col;
};

// Each shape says where element i of a lane's fragment lies in A and in B. The manual calls
// `group` groupID (lane / 4) and `member` threadID_in_group (lane % 4).
struct M16N8K8 {
  using Bits = uint32_t;
  static constexpr int kDepth = 8;
  static Cell a(int group, int member, int i) {
    return {i == 0 || i == 2 ? group : group + 8, i < 2 ? member : member + 4};
  }
  static Cell b(int group, int member, int i) { return {i == 0 ? member : member + 4, group}; }
};

struct M16N8K16 {
  using Bits = uint16_t;
  static constexpr int kDepth = 16;
  static Cell a(int group, int member, int i) {
    return {i < 2 || (4 <= i && i < 6) ? group : group + 8, member * 2 + (i & 1) + (i < 4 ? 0 : 8)};
  }
  static Cell b(int group, int member, int i) {
    return {member * 2 + (i & 1) + (i < 2 ? 0 : 8), group};
  }
};

struct M16N8K32 {
  using Bits = uint8_t;
  static constexpr int kDepth = 32;
  static Cell a(int group, int member, int i) {
    return {i < 4 || (8 <= i && i < 12) ? group : group + 8,
            member * 4 + (i & 3) + (i < 8 ? 0 : 16)};
  }
  static Cell b(int group, int member, int i) {
    return {member * 4 + (i & 3) + (i < 4 ? 0 : 16), group};
  }
};

Cell accumulator_cell(int group, int member, int i) {
  return {i < 2 ? group : group + 8, member * 2 + (i & 1)};
}

template <class Sum>
struct MmaOperands {
  Reg a[4], b[2];
  Sum c[4];
};

// Elements fill a fragment's registers from low to high.
template <class Bits>
Bits element(const Reg* registers, int i) {
  constexpr int kPerRegister = sizeof(Reg) / sizeof(Bits);
  return registers[i / kPerRegister] >> i % kPerRegister * 8 * sizeof(Bits);
}

template <class Shape, class Sum, Sum decode(typename Shape::Bits)>
void multiply_fragments(void* const* operands) {
  using Bits = typename Shape::Bits;
  Sum a[16][Shape::kDepth], b[Shape::kDepth][8], product[16][8] = {};
  for (int lane = 0; lane < 32; ++lane) {
    const auto& own = *static_cast<MmaOperands<Sum>*>(operands[lane]);
    for (int i = 0; i < Shape::kDepth / 2; ++i) {
      const Cell cell = Shape::a(lane / 4, lane % 4, i);
      a[cell.row][cell.col] = decode(element<Bits>(own.a, i));
    }
    for (int i = 0; i < Shape::kDepth / 4; ++i) {
      const Cell cell = Shape::b(lane / 4, lane % 4, i);
      b[cell.row][cell.col] = decode(element<Bits>(own.b, i));
    }
  }
  for (int row = 0; row < 16; ++row) {
    for (int k = 0; k < Shape::kDepth; ++k) {
      for (int col = 0; col < 8; ++col) product[row][col] += a[row][k] * b[k][col];
    }
  }
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < 4; ++i) {
      const Cell cell = accumulator_cell(lane / 4, lane % 4, i);
      static_cast<MmaOperands<Sum>*>(operands[lane])->c[i] += product[cell.row][cell.col];
    }
  }
}

template <class Shape, class Sum, Sum decode(typename Shape::Bits)>
void mma(EMU_MMA_OPERANDS(Sum)) {
  MmaOperands<Sum> own{{a0, a1, a2, a3}, {b0, b1}, {c0, c1, c2, c3}};
  run_as_warp(multiply_fragments<Shape, Sum, decode>, &own);
  d0 = own.c[0], d1 = own.c[1], d2 = own.c[2], d3 = own.c[3];
}

// A table, because hosts without half-precision instructions convert slowly.
const std::vector<float> kHalfValues = [] {
  std::vector<float> values(1 << 16);
  for (size_t bits = 0; bits < values.size(); ++bits) values[bits] = from_half(bits);
  return values;
}();

float decode_half(uint16_t bits) { return kHalfValues[bits]; }
float decode_tf32(uint32_t bits) { return __builtin_bit_cast(float, bits & 0xffffe000); }
int decode_s8(uint8_t bits) { return static_cast<int8_t>(bits); }

char* shared_chunk(Reg address) {
  if (address % 16) fault("a 16-byte access to shared memory is misaligned");
  if (size_t{address} + 16 > place.shared_bytes) fault("an access lies outside shared memory");
  return place.shared + address;
}

struct LoadOperands {
  Reg address, result[4];
};

// Lanes 8m to 8m + 7 give the addresses of the rows of matrix m. Each group of four lanes receives
// one row of it, two elements a lane; with .trans, one column.
template <bool kTransposed>
void load_matrices(void* const* operands) {
  for (int m = 0; m < 4; ++m) {
    uint16_t matrix[8][8];
    for (int row = 0; row < 8; ++row) {
      const Reg address = static_cast<LoadOperands*>(operands[8 * m + row])->address;
      memcpy(matrix[row], shared_chunk(address), 16);
    }
    for (int lane = 0; lane < 32; ++lane) {
      const int line = lane / 4, at = lane % 4 * 2;
      const Reg low = kTransposed ? matrix[at][line] : matrix[line][at];
      const Reg high = kTransposed ? matrix[at + 1][line] : matrix[line][at + 1];
      static_cast<LoadOperands*>(operands[lane])->result[m] = low | high << 16;
    }
  }
}

template <bool kTransposed>
void ldmatrix(Reg& r0, Reg& r1, Reg& r2, Reg& r3, Reg address) {
  LoadOperands own{address, {}};
  run_as_warp(load_matrices<kTransposed>, &own);
  r0 = own.result[0], r1 = own.result[1], r2 = own.result[2], r3 = own.result[3];
}

struct Copy {
  char* target;
  const void* source;
  Reg source_size;
  unsigned group;
};

struct CopyQueue {
  std::deque<Copy> pending;
  unsigned committed = 0;
};
CopyQueue copy_queues[kMaxThreads];

}  // namespace

void discard_copies() { copy_queues[thread_number()].pending.clear(); }

namespace ptx {

#define EMU_MMA_ARGUMENTS d0, d1, d2, d3, a0, a1, a2, a3, b0, b1, c0, c1, c2, c3

void mma_sync_aligned_m16n8k16_row_col_f32_f16_f16_f32(EMU_MMA_OPERANDS(float)) {
  mma<M16N8K16, float, decode_half>(EMU_MMA_ARGUMENTS);
}
void mma_sync_aligned_m16n8k16_row_col_f32_bf16_bf16_f32(EMU_MMA_OPERANDS(float)) {
  mma<M16N8K16, float, from_bfloat>(EMU_MMA_ARGUMENTS);
}
void mma_sync_aligned_m16n8k8_row_col_f32_tf32_tf32_f32(EMU_MMA_OPERANDS(float)) {
  mma<M16N8K8, float, decode_tf32>(EMU_MMA_ARGUMENTS);
}
void mma_sync_aligned_m16n8k32_row_col_s32_s8_s8_s32(EMU_MMA_OPERANDS(int)) {
  mma<M16N8K32, int, decode_s8>(EMU_MMA_ARGUMENTS);
}

void ldmatrix_sync_aligned_m8n8_x4_shared_b16(Reg& r0, Reg& r1, Reg& r2, Reg& r3, Reg address) {
  ldmatrix<false>(r0, r1, r2, r3, address);
}
void ldmatrix_sync_aligned_m8n8_x4_trans_shared_b16(Reg& r0, Reg& r1, Reg& r2, Reg& r3,
                                                    Reg address) {
  ldmatrix<true>(r0, r1, r2, r3, address);
}

// A copy may land at any time between its start and the wait. Spoiling the target at once and
// filling it only at the wait shows both a read that is too late and one that is too early.
void cp_async_cg_shared_global(Reg target, const void* source, Reg size, Reg source_size) {
  if (size != 16 || source_size > size) fault("cp.async.cg copies 16 bytes");
  if (reinterpret_cast<uintptr_t>(source) % 16) fault("the source of cp.async is misaligned");
  CopyQueue& queue = copy_queues[thread_number()];
  queue.pending.push_back({shared_chunk(target), source, source_size, queue.committed});
  memset(shared_chunk(target), 0xff, 16);
}

void cp_async_commit_group() { ++copy_queues[thread_number()].committed; }

void cp_async_wait_group(Reg pending) {
  CopyQueue& queue = copy_queues[thread_number()];
  while (!queue.pending.empty() && queue.committed - queue.pending.front().group > pending) {
    const Copy& copy = queue.pending.front();
    memset(copy.target, 0, 16);
    memcpy(copy.target, copy.source, copy.source_size);
    queue.pending.pop_front();
  }
}

void cvt_f32_f16(float& result, uint16_t value) { result = decode_half(value); }
void cvt_rn_f16_f32(uint16_t& result, float value) { result = to_half(value); }
void cvt_rn_f16_f64(uint16_t& result, double value) { result = to_half(value); }
void cvt_rn_bf16_f32(uint16_t& result, float value) { result = to_bfloat(value); }

}  // namespace ptx
}  // namespace emu

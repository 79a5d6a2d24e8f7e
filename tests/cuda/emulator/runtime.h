// What the emulated driver offers to compiled kernels.
#pragma once

#include <stddef.h>
#include <stdint.h>

namespace emu {

struct Dim3 {
  unsigned x, y, z;
};

// Where the running CUDA thread is.
struct Place {
  Dim3 thread, block, block_size, grid_size;
  char* shared;  // dynamic shared memory
  size_t shared_bytes;
};
extern Place place;

struct Kernel {
  void (*run)(const char* parameters);
  size_t parameter_bytes;
  unsigned max_threads;
};

void sync_block();

// Twins of PTX instructions. The stand-in for nvcc turns each `asm` statement into a call of the
// function that is named after its opcode, with the operands in the instruction's own order.
namespace ptx {

using Reg = uint32_t;

#define EMU_MMA_OPERANDS(T) \
  T &d0, T &d1, T &d2, T &d3, Reg a0, Reg a1, Reg a2, Reg a3, Reg b0, Reg b1, T c0, T c1, T c2, T c3

void mma_sync_aligned_m16n8k16_row_col_f32_f16_f16_f32(EMU_MMA_OPERANDS(float));
void mma_sync_aligned_m16n8k16_row_col_f32_bf16_bf16_f32(EMU_MMA_OPERANDS(float));
void mma_sync_aligned_m16n8k8_row_col_f32_tf32_tf32_f32(EMU_MMA_OPERANDS(float));
void mma_sync_aligned_m16n8k32_row_col_s32_s8_s8_s32(EMU_MMA_OPERANDS(int));

void ldmatrix_sync_aligned_m8n8_x4_shared_b16(Reg&, Reg&, Reg&, Reg&, Reg address);
void ldmatrix_sync_aligned_m8n8_x4_trans_shared_b16(Reg&, Reg&, Reg&, Reg&, Reg address);

void cp_async_cg_shared_global(Reg target, const void* source, Reg size, Reg source_size);
void cp_async_commit_group();
void cp_async_wait_group(Reg pending);

void cvt_f32_f16(float& result, uint16_t value);
void cvt_rn_f16_f32(uint16_t& result, float value);
void cvt_rn_f16_f64(uint16_t& result, double value);
void cvt_rn_bf16_f32(uint16_t& result, float value);

}  // namespace ptx
}  // namespace emu

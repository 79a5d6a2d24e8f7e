// The table of kernels. Each instruction set has one, made from every folder's kernels.def.
#pragma once

#include "abi.h"

namespace heurcache {

// Optional instructions, each an extension of one instruction set.
enum Feature : unsigned {
  kAvxVnni = 1 << 0,     // Of avx2.
  kAvx512Vnni = 1 << 1,  // Of avx512.
  kAvx512Bf16 = 1 << 2,  // Of avx512.
  kDotProduct = 1 << 3,  // Of neon.
  kAmx = 1 << 4,         // Of avx512: the tiles, for bytes and for bfloat16.
};

struct TableEntry {
  const char* operator_name;  // Null at the end of a table.
  const char* kernel_name;
  const char* (*plan)(const Problem&, const Options&, NativeKernel&);
  // In each instruction set, the kernel requires those of these features that extend the set. If it
  // names features and none extends the set, it is not available there.
  unsigned features;
};

// The kernels built for `isa`, or null if this machine cannot run that set.
const TableEntry* find_table(const char* isa);

// Returns a refusal unless a kernel with these features can run in `isa` on this processor.
const char* check_features(const char* isa, unsigned features);

}  // namespace heurcache

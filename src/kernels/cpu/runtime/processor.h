// What block sizes and cost models ask of the processor at run time.
#pragma once

#include "abi.h"

namespace heurcache {

struct Processor {
  Index first_cache, second_cache;  // Bytes of data, for one core.
  Index shared_cache;               // What one program can hope to keep in the last level.
  double bfloat_dot_cost;           // The time of VDPBF16PS over that of one multiply-add.
};

// Estimates only have to rank kernels, so they count the cycles of a typical core.
constexpr double kCycleSeconds = 1 / 3.2e9;

const Processor& processor();

}  // namespace heurcache

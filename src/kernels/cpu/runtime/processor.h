// What block sizes and cost models ask of the processor at run time.
#pragma once

#include "abi.h"

namespace heurcache {

struct Processor {
  Index first_cache, second_cache;  // Bytes of data, for one core.
  double bfloat_dot_cost;           // The time of VDPBF16PS over that of one multiply-add.
};

const Processor& processor();

}  // namespace heurcache

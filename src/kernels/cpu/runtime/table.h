// One instruction set's planners, by name.
#pragma once

#include "abi.h"

namespace heurcache {

// Exactly one planner is set. A null name ends a table.
struct TableEntry {
  const char* name;
  ConvPlanner* conv;
  MatmulPlanner* matmul;
};

}  // namespace heurcache

// Which instruction sets were built, and which of them this processor runs.
#pragma once

#include "runtime/table.h"

namespace heurcache {

// The planners built for `isa`, or null if this machine cannot run them.
const TableEntry* find_table(const char* isa);

}  // namespace heurcache

// An operator for the tests alone, and the smallest example of a folder whose kernel requires a
// processor feature. It writes one int32: the square of the attribute "byte", times four.
#pragma once

#include "runtime/reader.h"

namespace heurcache {

struct ProbeProblem {
  Tensor out;
  Index byte;

  HC_INLINE const char* read(ProblemReader& reader) {
    reader.operands({&out});
    byte = reader.integer("byte", 0);
    return reader.refusal();
  }
};

}  // namespace heurcache

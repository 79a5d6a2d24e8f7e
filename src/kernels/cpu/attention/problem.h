// The operator "attention": out = softmax(scale * q times k transposed + mask) times v.
#pragma once

#include "runtime/reader.h"

namespace heurcache {

// After the axes (batch, head), `q` has (query, depth), `k` (key, depth), `v` (key, width), `mask`
// (query, key) and `out` (query, width). The mask may be absent; if it is bool, false stands for
// minus infinity. If `causal`, a query sees no later key. A query that sees none gives zeros.
struct AttentionProblem {
  Tensor q, k, v, mask, out;
  double scale;
  bool causal;

  const char* read(ProblemReader& reader);
};

}  // namespace heurcache

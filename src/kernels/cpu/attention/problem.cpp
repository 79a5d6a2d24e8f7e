#include "attention/problem.h"

namespace heurcache {

const char* AttentionProblem::read(ProblemReader& reader) {
  reader.operands({&q, &k, &v, &mask, &out});
  scale = reader.real("scale", 1);
  causal = reader.integer("causal", 0);
  if (const char* refusal = reader.refusal()) return refusal;

  if (!has_axes(q, 4) || !has_axes(k, 4) || !has_axes(v, 4) || !has_axes(out, 4))
    return kInconsistent;
  const bool mask_fits = has_axes(mask, 4) && same_sizes(mask, q, 3) && mask.shape[3] == k.shape[2];
  const bool fits = same_sizes(q, k, 2) && same_sizes(k, v, 3) && same_sizes(q, out, 3) &&
                    q.shape[3] == k.shape[3] && v.shape[3] == out.shape[3];
  return fits && (mask_fits || !mask.present()) ? nullptr : kInconsistent;
}

}  // namespace heurcache

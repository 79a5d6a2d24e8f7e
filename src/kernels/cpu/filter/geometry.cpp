#include "filter/job.h"

namespace heurcache::HC_ISA::filter {
namespace {

HC_INLINE bool faster(const FilterAxis& a, const FilterAxis& b) {
  return !b.out || __builtin_llabs(a.out) < __builtin_llabs(b.out);
}

}  // namespace

void Geometry::take_batch(const FilterProblem& p, int count) {
  batch_rank = count, batch_size = 1;
  for (int i = 0; i < count; ++i) batch_size *= (batch[i] = p.batch[i]).length;
}

Geometry Geometry::for_transforms(const FilterProblem& p) {
  Geometry g{};
  int spare = p.batch_rank;
  for (int i = 0; i < p.rank; ++i) g.axes[3 - p.rank + i] = p.filtered[i];
  if (p.rank == 1 && spare) g.axes[1] = p.batch[--spare];
  g.take_batch(p, spare);
  return g;
}

Geometry Geometry::for_direct_sums(const FilterProblem& p, bool invariant) {
  Geometry g{};
  g.invariant = invariant;
  int spare = p.batch_rank, slot = 3;
  if (spare && faster(p.batch[spare - 1], p.filtered[p.rank - 1])) {
    if (p.batch[spare - 1].length <= kMostChannels) {
      g.channel = p.batch[--spare];
    } else if (p.rank < 3 && !invariant) {
      g.axes[--slot] = p.batch[--spare];
    }
  }
  for (int i = p.rank; i > 0;) g.axes[--slot] = p.filtered[--i];
  if (slot == 2 && spare) g.axes[1] = p.batch[--spare];
  g.take_batch(p, spare);
  return g;
}

}  // namespace heurcache::HC_ISA::filter

#include "resample/problem.h"

namespace heurcache {

const char* ResizeProblem::read(ProblemReader& reader) {
  reader.operands({&x, &out});
  step[0] = reader.real("row_step", 1);
  step[1] = reader.real("column_step", 1);
  centre = reader.real("centre", 0);
  linear = reader.integer("linear", 0);
  if (const char* refusal = reader.refusal()) return refusal;

  if (!has_axes(x, 4) || !has_axes(out, 4) || !same_sizes(x, out, 2)) return kInconsistent;
  for (int axis : {0, 1}) {
    if (!(step[axis] >= 0 && step[axis] * double(out.shape[2 + axis]) < kMaxExtent))
      return kTooLarge;
  }
  return centre >= 0 && centre < 1 ? nullptr : kInconsistent;
}

const char* PadProblem::read(ProblemReader& reader) {
  reader.operands({&x, &out});
  reader.integers("before", before, x.ndim, 0);
  const Index number = reader.integer("mode", 0);
  value = reader.real("value", 0);
  if (const char* refusal = reader.refusal()) return refusal;

  if (number < 0 || number > Index(PadMode::kCircular)) return "the mode is unknown";
  mode = PadMode(number);
  if (x.ndim < 1 || !has_axes(out, x.ndim)) return kInconsistent;
  for (int axis = 0; axis < x.ndim; ++axis) {
    if (before[axis] < 0 || before[axis] > out.shape[axis] - x.shape[axis]) return kInconsistent;
  }
  return nullptr;
}

}  // namespace heurcache

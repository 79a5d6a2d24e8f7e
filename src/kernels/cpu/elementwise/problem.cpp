#include "elementwise/problem.h"

namespace heurcache {

const char* ElementwiseProblem::read(ProblemReader& reader) {
  reader.operands({&a, &b, &c, &out});
  const Index number = reader.integer("operation", 0);
  activation = reader.activation();
  slope = reader.real("slope", 0);
  if (const char* refusal = reader.refusal()) return refusal;

  if (number < 0 || number >= Index(Operation::kFirst)) return "the operation is unknown";
  operation = b.present() ? Operation(number) : Operation::kFirst;
  return a.present() && shaped_like(out, {&a, &b, &c}) ? nullptr : kInconsistent;
}

}  // namespace heurcache

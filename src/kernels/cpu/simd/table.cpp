// Builds one instruction set's table. It is constant data, so loading the library runs none of that
// set's code.
//
// A line of a kernels.def is HC_KERNEL(operator, Checked, name), with the required features as an
// optional fourth argument. Checked is the operator's struct in problem.h, and the kernel's planner
// is heurcache::HC_ISA::plan_<operator>_<name>.
#include "runtime/table.h"

#include "all_problems.h"

namespace heurcache::HC_ISA {

template <class Checked>
using Planner = const char*(const Checked&, const Options&, NativeKernel&);

template <class Checked, Planner<Checked>* kPlanner>
static const char* read_and_plan(const Problem& problem, const Options& options,
                                 NativeKernel& kernel) {
  ProblemReader reader(problem);
  Checked checked{};
  if (const char* refusal = checked.read(reader)) return refusal;
  if (const char* refusal = reader.refusal()) return refusal;
  return kPlanner(checked, options, kernel);
}

#define HC_KERNEL(op, Checked, name, ...) Planner<Checked> plan_##op##_##name;
#include "all_kernels.def"
#undef HC_KERNEL

#define HC_KERNEL(op, Checked, name, ...) \
  {#op, #name, read_and_plan<Checked, plan_##op##_##name>, unsigned{__VA_ARGS__}},
extern const TableEntry kTable[] = {
#include "all_kernels.def"
    {},
};

}  // namespace heurcache::HC_ISA

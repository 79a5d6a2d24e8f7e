// Expands kernels.def for one instruction set. The table is constant data, so loading the library
// runs none of that set's code.
#include "runtime/table.h"

namespace heurcache::HC_ISA {

#define HC_CONV(name) ConvPlanner plan_conv_##name;
#define HC_MATMUL(name) MatmulPlanner plan_matmul_##name;
#include "kernels.def"
#undef HC_CONV
#undef HC_MATMUL

#define HC_CONV(name) {#name, plan_conv_##name, nullptr},
#define HC_MATMUL(name) {#name, nullptr, plan_matmul_##name},
extern const TableEntry kTable[] = {
#include "kernels.def"
    {nullptr, nullptr, nullptr},
};

}  // namespace heurcache::HC_ISA

// Reorders weights, in any layout, so that a vector's lanes hold neighbouring filters.
#pragma once

#include "conv/conv.h"

namespace heurcache::HC_ISA::conv {

// Writes filters [first, first + count) as [row][column][channel][width]. `width` is a multiple of
// kLanes, and the filters past `count` are zero. Each tap is followed by `gap` unused floats.
void gather_filters(const Conv& conv, const float* w, Index first, Index count, Index width,
                    float* target, Index gap = 0);

// Names a packed format. The vector width is part of every name.
void name_format(NativeKernel& kernel, const char* family, Index first = 0, Index second = 0);

// Estimated cycles for gather_filters to write one vector.
constexpr double kGatherCycles = 7;

}  // namespace heurcache::HC_ISA::conv

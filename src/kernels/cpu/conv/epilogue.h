// Turns sums into results: activation(sum + bias + z).
//
// A kernel does this in registers, through a Sink, when the operands are channels-last. Otherwise
// it points the Sink at a buffer, and calls `finish`.
#pragma once

#include "conv/conv.h"

namespace heurcache::HC_ISA::conv {

// The most channels that one Sink can cover.
constexpr int kSinkChannels = 64;
alignas(64) inline constexpr float kNoBias[kSinkChannels] = {};

// A sum of up to this many terms may start from its bias, which saves up to a fifth of its time. A
// large bias then rounds every term, so a longer sum adds it last.
constexpr Index kShortSum = 64;

// Where a kernel stores its sums, and what it adds to them and clamps them to on the way. The
// kernel then lets `activation` bend what it stored.
struct Sink {
  float* out;
  const float* bias;
  const float* z;  // May be null.
  Activator activation;

  HC_INLINE static Sink to_buffer(float* buffer) { return {buffer, kNoBias, nullptr, {}}; }

  // The operands' channels from `filter` on, at the first pixel.
  HC_INLINE static Sink to_output(const Conv& conv, const Operands& operands, Index filter) {
    return {operands.out + filter, conv.has_bias ? operands.bias + filter : kNoBias,
            conv.has_z ? operands.z + filter : nullptr, conv.activation};
  }
};

// Whether a kernel can store results straight into `out`, through Sink::to_output.
bool can_write_in_place(const Conv& conv);

// A rectangle of the output.
struct Patch {
  Index image;
  Index filter, filters;
  Index row, rows;
  Index column, columns;
};

// Writes a patch from channels-last sums, whose pixels hold whole vectors.
void finish(const Conv& conv, const Operands& operands, const Patch& patch, const float* sums,
            Index pixel_stride, Index row_stride);

// Writes a patch from a plane of sums for each filter. A row may be read up to a vector too far.
void finish_planes(const Conv& conv, const Operands& operands, const Patch& patch,
                   const float* sums, Index plane_stride, Index row_stride);

// Estimated cycles for `finish` to write one vector.
double finishing_cycles(const Conv& conv);

}  // namespace heurcache::HC_ISA::conv

// The kernels `direct` and `winograd`, which have filters in the lanes of a vector.
//
// A box's input is transformed along its height and width. Each pair of points is then a direct
// convolution of the transformed tiles, whose taps are the segments. The depth is never
// transformed, so a plane's tiles serve every output plane that reads it. `direct` is the case of
// one point.
//
// Channels are taken a chunk at a time, so that the weights in use stay in the first-level cache,
// and a call can transform them just before it needs them.
#pragma once

#include "conv/nd/lanes.h"

namespace heurcache::HC_ISA::conv_nd {

// Channels that are staged and transformed together: one cache line.
constexpr Index kSlice = 16;

// One segment of each axis: where a chunk's channels lie among the inputs and among the weights.
struct Run {
  Index input, weights;
};

struct Panels {
  Conv conv;
  Grid grid;
  const Transforms *down, *across;
  Index points, phases, segments;  // Of all axes together.
  Index width, panels;             // A panel's filters, and a group's panels.
  Index chunk, chunks, pitch;      // The pitch is a chunk in whole vectors.
  Index chain;                     // Runs that are summed in registers.
  Index panel_parts;               // Threads that share a box.
  bool packs_first;

  // Inputs lie as [chunk][point][image][depth][height][width][pitch]. Along a transformed axis they
  // are [segment][tile].
  Index input_strides[kAxes], input_point;
  // Products lie as [phase][point][tile of the box][width].
  Index product_point;
  // Weights lie as [group][panel][chunk][phase][point][run][channel][width].
  Index weight_point;
  Index gathered_channels;  // Whose weights are transposed together.

  // Byte offsets in the workspace, which is the shared part and then one part for each slot.
  Index segments_at, runs_at, ends_at, weights_at, shared_bytes;
  Index tiles_at, inputs_at, products_at, chunk_at, scratch_at, slot_bytes;

  HC_INLINE Index chunk_floats() const { return phases * points * weight_point; }
  HC_INLINE Index weight_floats() const { return conv.groups * panels * chunks * chunk_floats(); }
  HC_INLINE Index items() const { return conv.groups * grid.boxes() * panel_parts; }
  HC_INLINE Index workspace() const { return shared_bytes + conv.threads * slot_bytes; }
  HC_INLINE Index channels_in(Index index) const {
    return min(chunk, conv.channels - index * chunk);
  }
  HC_INLINE Index filters_in(Index panel) const { return min(width, conv.filters - panel * width); }
  // Floats for a few channels' weights, as they are and transformed along the height.
  HC_INLINE Index gathered_floats() const {
    return gathered_channels * width * conv.product(&Axis::taps);
  }
  HC_INLINE Index packing_floats() const {
    return gathered_floats() + down->points * gathered_channels * conv.axes[kWidth].taps * width;
  }
};

// The inputs along one axis of a box, once they are transformed.
HC_INLINE Index transformed_length(const Axis& axis, Index stretches) {
  return axis.points > 1 ? axis.segments * axis.tiles(stretches) : axis.inputs(stretches);
}

// Writes one chunk of a panel's weights. `panel` counts through the groups.
void pack_chunk(const Panels& g, const Segments& segments, const float* w, Index panel, Index chunk,
                float* scratch, float* target);
// Writes them all. Each slot's scratch is `slot_floats` after the last.
void pack_all(const Panels& g, const Segments& segments, const float* w, float* scratch,
              Index slot_floats, float* target);

// Packed weights end with a float that is 1 if they are known to be finite.
int pack_panels(const void* state, void* const* operands);
int run_panels(const void* state, void* const* operands);

}  // namespace heurcache::HC_ISA::conv_nd

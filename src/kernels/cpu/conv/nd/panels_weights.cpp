// Transposes and transforms weights into the panels of `direct` and `winograd`.
#include "conv/nd/panels.h"
#include "runtime/thread_pool.h"

namespace heurcache::HC_ISA::conv_nd {
namespace {

bool taps_are_dense(const Conv& c) {
  Index expected = 1;
  for (int a = kWidth; a > kImage; expected *= c.axes[a--].taps) {
    if (c.axes[a].taps > 1 && c.axes[a].w_stride != expected) return false;
  }
  return true;
}

// Writes [channel][tap][width].
void gather(const Panels& g, const float* w, Index channels, Index filters, float* target) {
  const Conv& c = g.conv;
  const Index taps = c.product(&Axis::taps);
  if (taps > 1 && taps_are_dense(c)) {
    const Index together = c.w_channel == taps ? channels : 1;
    for (Index i = 0; i < channels; i += together) {
      read_lanes(w + i * c.w_channel, {together * taps, 1, filters, c.w_filter},
                 target + i * taps * g.width, g.width);
    }
    return;
  }
  const Axis &depth = c.axes[kDepth], &height = c.axes[kHeight], &width = c.axes[kWidth];
  for (Index z = 0; z < depth.taps; ++z) {
    for (Index y = 0; y < height.taps; ++y) {
      for (Index x = 0; x < width.taps; ++x, target += g.width) {
        read_lanes(w + z * depth.w_stride + y * height.w_stride + x * width.w_stride,
                   {channels, c.w_channel, filters, c.w_filter}, target, taps * g.width);
      }
    }
  }
}

void transform(const Axis& axis, const Transforms& transforms, const Segment& segment,
               const float* source, float* target, const Pass& pass) {
  const float* taps[kMaxSegmentTaps];
  for (Index i = 0; i < axis.segment_taps; ++i) {
    const Index tap = segment.tap + (axis.transposed ? -i : i) * axis.tap_step;
    taps[i] = axis.has_tap(tap) ? source + tap * pass.source_point : nullptr;
  }
  transforms.filter(taps, target, pass);
}

// Transforms one row of taps of some channels, for every phase and segment of the width.
void transform_row(const Panels& g, const Segments& segments, const float* source, Pass pass,
                   float* target) {
  const Axis& width = g.conv.axes[kWidth];
  const Segment* segment = segments.of[kWidth];
  for (Index phase = 0; phase < width.phases; ++phase, target += g.points * g.weight_point) {
    for (Index i = 0; i < width.segments; ++i, ++segment) {
      if (!segment->points) continue;
      transform(width, *g.across, *segment, source, target + i * g.chunk * g.width, pass);
    }
  }
}

// The same for one plane of taps.
void transform_plane(const Panels& g, const Segments& segments, const float* source, Index channels,
                     Index floats, float* half, float* target) {
  const Axis &height = g.conv.axes[kHeight], &width = g.conv.axes[kWidth];
  const Index row = width.taps * g.width, channel = g.conv.product(&Axis::taps) * g.width;
  const bool direct = height.points == 1;
  const Pass across{channels, floats, g.width, direct ? channel : row, g.weight_point, g.width};
  const Segment* segment = segments.of[kHeight];
  for (Index phase = 0; phase < height.phases; ++phase) {
    for (Index i = 0; i < height.segments; ++i, ++segment) {
      if (!segment->points) continue;
      float* first = target + phase * width.phases * g.points * g.weight_point +
                     i * width.segments * g.chunk * g.width;
      if (!direct) {
        transform(height, *g.down, *segment, source, half,
                  {channels, row, row, channel, channels * row, row});
      }
      for (Index point = 0; point < height.points; ++point) {
        const float* taps = direct ? source + segment->tap * row : half + point * channels * row;
        transform_row(g, segments, taps, across, first + point * width.points * g.weight_point);
      }
    }
  }
}

}  // namespace

void pack_chunk(const Panels& g, const Segments& segments, const float* w, Index panel, Index chunk,
                float* scratch, float* target) {
  const Conv& c = g.conv;
  const Axis& depth = c.axes[kDepth];
  const Index filters = g.filters_in(panel % g.panels), channels = g.channels_in(chunk);
  const Index plane = c.axes[kHeight].taps * c.axes[kWidth].taps * g.width;
  const Index phase_floats = g.chunk_floats() / depth.phases;
  const Index segment_floats = g.segments / depth.segments * g.chunk * g.width;
  w += panel / g.panels * c.w_group + panel % g.panels * g.width * c.w_filter +
       chunk * g.chunk * c.w_channel;
  for (Index first = 0; first < channels; first += g.gathered_channels) {
    const Index count = min(g.gathered_channels, channels - first);
    gather(g, w + first * c.w_channel, count, filters, scratch);
    const Segment* segment = segments.of[kDepth];
    for (Index phase = 0; phase < depth.phases; ++phase) {
      for (Index i = 0; i < depth.segments; ++i, ++segment) {
        if (!segment->points) continue;
        transform_plane(g, segments, scratch + segment->tap * plane, count,
                        round_up(filters, kLanes), scratch + g.gathered_floats(),
                        target + phase * phase_floats + i * segment_floats + first * g.width);
      }
    }
  }
}

void pack_all(const Panels& g, const Segments& segments, const float* w, float* scratch,
              Index slot_floats, float* target) {
  parallel_for(g.conv.threads, g.conv.groups * g.panels * g.chunks, [&](Index item, int slot) {
    pack_chunk(g, segments, w, item / g.chunks, item % g.chunks, scratch + slot * slot_floats,
               target + item * g.chunk_floats());
  });
}

int pack_panels(const void* state, void* const* operands) {
  const Panels& g = *static_cast<const Panels*>(state);
  const Index table = round_up(Segments::bytes(g.conv), 64);
  const Workspace workspace(table + g.conv.threads * g.packing_floats() * kFloatBytes);
  if (!workspace) return kOutOfMemory;
  const auto* w = static_cast<const float*>(operands[kPackSource]);
  auto* target = static_cast<float*>(operands[kPackTarget]);
  pack_all(g, Segments(g.conv, workspace.at<Segment>()), w, workspace.at<float>(table),
           g.packing_floats(), target);
  target[g.weight_floats()] = g.conv.transposed && g.points == 1 && weights_are_finite(g.conv, w);
  return kDone;
}

}  // namespace heurcache::HC_ISA::conv_nd

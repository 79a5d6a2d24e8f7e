#include "conv/weights.h"

#include <cstdio>

#include "simd/strided.h"

namespace heurcache::HC_ISA::conv {
namespace {

// Visits one filter's elements in their order in memory, and tracks where each belongs.
struct Walk {
  struct Dimension {
    Index size, source, target;
  };
  Dimension dims[3];  // Innermost first, with source strides that are not negative.
  Index source_origin = 0, target = 0;
  Index inner = 0, middle = 0;

  Walk(const Conv& conv, Index width, Index gap) {
    const Index channels = conv.group_channels(), tap_stride = channels * width + gap;
    dims[0] = {conv.columns.taps, conv.w.column, tap_stride};
    dims[1] = {conv.rows.taps, conv.w.row, conv.columns.taps * tap_stride};
    dims[2] = {channels, conv.w.channel, width};
    for (Dimension& d : dims) {
      if (d.source >= 0) continue;
      source_origin += (d.size - 1) * d.source;
      target += (d.size - 1) * d.target;
      d = {d.size, -d.source, -d.target};
    }
    order(dims[0], dims[1]);
    order(dims[1], dims[2]);
    order(dims[0], dims[1]);
  }

  static void order(Dimension& a, Dimension& b) {
    if (b.size == 1 || (a.size > 1 && a.source <= b.source)) return;
    const Dimension first = b;
    b = a;
    a = first;
  }

  bool dense() const {
    Index expected = 1;
    for (const Dimension& d : dims) {
      if (d.size > 1 && d.source != expected) return false;
      expected *= d.size;
    }
    return true;
  }

  HC_INLINE void advance() {
    target += dims[0].target;
    if (++inner < dims[0].size) return;
    target += dims[1].target - inner * dims[0].target;
    inner = 0;
    if (++middle < dims[1].size) return;
    target += dims[2].target - middle * dims[1].target;
    middle = 0;
  }
};

void transpose_dense(Walk walk, const float* source, Index filter_stride, int filters, Index size,
                     float* target) {
  for (Index e = 0; e < size; e += kLanes) {
    const int count = lanes_left(size - e);
    // The next filters usually follow these. Fetching them in order is faster than as many streams.
    const float* next = source + kLanes * (filter_stride + e);
    HC_UNROLL
    for (Index i = 0; i < kLanes * kLanes; i += kLineFloats) __builtin_prefetch(next + i, 0, 2);
    Floats square[kLanes];
    load_transposed(source + e, filter_stride, filters, count, square);
    HC_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      if (i >= count) break;
      store(target + walk.target, square[i]);
      walk.advance();
    }
  }
}

void gather_strided(Walk walk, const float* source, Index filter_stride, int filters,
                    float* target) {
  const Walk::Dimension* d = walk.dims;
  for (Index outer = 0; outer < d[2].size; ++outer) {
    for (Index middle = 0; middle < d[1].size; ++middle) {
      for (Index inner = 0; inner < d[0].size; ++inner, walk.advance()) {
        const Index offset = outer * d[2].source + middle * d[1].source + inner * d[0].source;
        store(target + walk.target, gather(source + offset, filter_stride, filters));
      }
    }
  }
}

}  // namespace

void gather_filters(const Conv& conv, const float* w, Index first, Index count, Index width,
                    float* target, Index gap) {
  const Walk walk(conv, width, gap);
  const Index size = conv.taps() * conv.group_channels();
  for (Index f = 0; f < width; f += kLanes) {
    const int filters = lanes_left(max<Index>(count - f, 0));
    const Index filter = filters ? first + f : first;
    const float* source = w + conv.w_origin + walk.source_origin + filter * conv.w.image;
    if (walk.dense()) {
      transpose_dense(walk, source, conv.w.image, filters, size, target + f);
    } else {
      gather_strided(walk, source, conv.w.image, filters, target + f);
    }
  }
}

void name_format(NativeKernel& kernel, const char* family, Index first, Index second) {
  std::snprintf(kernel.packed_format, sizeof(kernel.packed_format), "%s/%dx%d/%lld/%lld", family,
                kLanes, kRegisters, static_cast<long long>(first), static_cast<long long>(second));
}

}  // namespace heurcache::HC_ISA::conv

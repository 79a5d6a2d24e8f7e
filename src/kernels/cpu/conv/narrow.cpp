// Convolutions of 8-bit integers and 16-bit floats, as one layer of narrow/ for each image and
// group. They read and write their operands' own types.
#include "conv/int8/images.h"
#include "narrow/layer.h"
#include "runtime/thread_pool.h"
#include "runtime/workspace.h"

namespace heurcache::HC_ISA {
namespace {

using namespace narrow_types;

struct State {
  ConvProblem p;
  Layer layer;
  Index groups;  // A depthwise problem counts as a single one.
  Index w_origin;
  Index addends_at, packed_at, bytes;
};
static_assert(sizeof(State) <= kIntegerStateBytes);

Quant quant_of(const State& s, void* table) {
  return {s.layer.integer() ? static_cast<const Word*>(table) : nullptr, s.p.out.shape[1]};
}

void pack_all(const State& s, void* w, const Quant& quant, const Workspace& workspace,
              Word* packed) {
  const Layer& layer = s.layer;
  const Index panel = layer.tile->panel, panels = ceil_div(layer.filters, panel);
  parallel_for(layer.threads, s.groups * panels, [&](Index item, int slot) {
    const Index first = item % panels * panel, filter = item / panels * layer.filters + first;
    const Filters filters{layer.w.tap.on(w).moved(s.w_origin).at(0, filter), layer.w.down,
                          layer.w.across};
    pack(layer, filters, min(panel, layer.filters - first), quant, filter,
         packed + item * layer.panel_words, workspace.at<char>(slot * layer.slot_bytes));
  });
}

int pack_weights(const void* state, void* const* operands) {
  const State& s = *static_cast<const State*>(state);
  const Workspace workspace(s.addends_at);
  if (!workspace) return kOutOfMemory;
  pack_all(s, operands[kPackSource],
           quant_of(s, s.layer.integer() ? operands[kPackQuant] : nullptr), workspace,
           static_cast<Word*>(operands[kPackTarget]));
  return kDone;
}

int convolve(const void* state, void* const* operands) {
  const State& s = *static_cast<const State*>(state);
  const ConvProblem& p = s.p;
  const Layer& layer = s.layer;
  const Workspace workspace(s.bytes);
  if (!workspace) return kOutOfMemory;
  const Quant quant = quant_of(s, layer.integer() ? operands[kConvQuant] : nullptr);
  Word* packed = p.packed ? static_cast<Word*>(operands[kConvW]) : workspace.at<Word>(s.packed_at);
  if (!p.packed) pack_all(s, operands[kConvW], quant, workspace, packed);
  const Index group_words = layer.packed_words(layer.filters),
              padded = round_up(layer.filters, kLanes);
  Word* addends = workspace.at<Word>(s.addends_at);
  const View bias{operands[kConvBias], p.bias.dtype, 0, p.bias.strides[1]};
  for (Index group = 0; group < s.groups; ++group) {
    make_addends(layer, bias.at(0, group * layer.filters), layer.filters, quant,
                 packed + group * group_words, addends + group * padded);
  }
  parallel_for(layer.threads, p.x.shape[0] * s.groups * layer.parts, [&](Index item, int slot) {
    const Index group = item / layer.parts % s.groups, n = item / layer.parts / s.groups;
    const Region region = layer.region(item % layer.parts);
    const auto image = [&](const Image& form, const Tensor& t, int operand, Index channels) {
      const View all = form.pixels.on(operands[operand]);
      return Image{all.moved(n * t.strides[0] + group * channels * t.strides[1]), form.down};
    };
    const Operands own{image(layer.x, p.x, kConvX, layer.channels),
                       image(layer.z, p.z, kConvZ, layer.filters),
                       image(layer.out, p.out, kConvOut, layer.filters),
                       quant,
                       group * layer.filters,
                       packed + group * group_words + layer.packed_words(region.first_filter),
                       addends + group * padded + region.first_filter};
    run(layer, own, region, workspace.at<char>(slot * layer.slot_bytes));
  });
  return kDone;
}

const char* check_floats(const ConvProblem& p, const NarrowTile& tile) {
  for (const Tensor* t : {&p.x, &p.w, &p.bias, &p.z, &p.out}) {
    if (t->present() && sum_type(t->dtype) != DType::kFloat32)
      return "needs floats of at most 32 bits";
  }
  if (size_of(p.x.dtype) != 2) return "needs an input of 16-bit floats";
  const bool pairs = tile.input == DType::kBFloat16 && tile.kind != NarrowTile::kDepthwise;
  if (pairs && (p.x.dtype != tile.input || p.w.dtype != tile.input)) {
    return "needs bfloat16 factors";
  }
  return check_channel_bias(p);
}

Image image_of(const Tensor& t) {
  if (!t.present()) return {};
  return {{nullptr, t.dtype, t.strides[3], t.strides[1]}, t.strides[2]};
}

Axis axis_of(const ConvProblem& p, int i) {
  return {p.x.shape[2 + i], p.out.shape[2 + i], p.w.shape[2 + i],
          p.stride[i],      p.dilation[i],      p.pad_before[i]};
}

bool is_depthwise(const ConvProblem& p) {
  return p.groups > 1 && p.w.shape[1] == 1 && p.w.shape[0] == p.groups;
}

const char* plan_with(const NarrowTile& tile, const ConvProblem& p, const Options& options,
                      NativeKernel& kernel) {
  State& s = kernel.emplace<State>();
  Layer& layer = s.layer;
  s.p = p, layer.tile = &tile;
  const char* refusal =
      layer.integer() ? check_integer_conv(p, options, layer.epilogue) : check_floats(p, tile);
  if (refusal) return refusal;
  s.groups = layer.depthwise() ? 1 : p.groups;
  layer.rows = axis_of(p, 0), layer.columns = axis_of(p, 1);
  layer.channels = p.x.shape[1] / s.groups, layer.filters = p.w.shape[0] / s.groups;
  layer.x = image_of(p.x), layer.z = image_of(p.z), layer.out = image_of(p.out);
  const Index* strides = p.w.strides;
  const Index sign = p.flip ? -1 : 1;
  layer.w = {{nullptr, p.w.dtype, strides[1], strides[0]}, sign * strides[2], sign * strides[3]};
  if (p.flip) s.w_origin = (p.w.shape[2] - 1) * strides[2] + (p.w.shape[3] - 1) * strides[3];
  layer.activation = Activator::of(p.activation, p.slope);
  const Index count = p.x.shape[0] * s.groups;
  if ((refusal = plan(layer, count, false, options.threads))) return refusal;

  kernel.packed_bytes = s.groups * layer.packed_words(layer.filters) * 4;
  Arena<char> arena{layer.slot_bytes * layer.threads};
  s.addends_at = arena.take(s.groups * round_up(layer.filters, kLanes) * 4);
  s.packed_at = arena.take(p.packed ? 0 : kernel.packed_bytes);
  kernel.workspace = s.bytes = arena.size;
  kernel.run = convolve, kernel.pack = pack_weights;
  __builtin_snprintf(kernel.packed_format, sizeof kernel.packed_format, "narrow %d %d %d %lld %lld",
                     int(tile.kind), int(tile.input), int(tile.panel),
                     static_cast<long long>(layer.tap_words), static_cast<long long>(p.groups));
  const double packing = p.packed ? 0 : layer.packing_cycles * double(s.groups);
  kernel.estimate = (layer.cycles * double(count) + packing) / layer.threads * kCycleSeconds;
  return nullptr;
}

}  // namespace

const char* plan_byte_pairs(const ConvProblem& p, const Options& options, NativeKernel& kernel) {
  return plan_with(kBytePairTile, p, options, kernel);
}

const char* plan_conv_int8_dot(const ConvProblem& p, const Options& options, NativeKernel& kernel) {
  return plan_with(kByteDotTile, p, options, kernel);
}

const char* plan_conv_int8_amx(const ConvProblem& p, const Options& options, NativeKernel& kernel) {
  return plan_with(kByteAmxTile, p, options, kernel);
}

const char* plan_conv_bfloat16_dot(const ConvProblem& p, const Options& options,
                                   NativeKernel& kernel) {
  return plan_with(kBFloatDotTile, p, options, kernel);
}

const char* plan_conv_bfloat16_amx(const ConvProblem& p, const Options& options,
                                   NativeKernel& kernel) {
  return plan_with(kBFloatAmxTile, p, options, kernel);
}

const char* plan_conv_bfloat16_pairs(const ConvProblem& p, const Options& options,
                                     NativeKernel& kernel) {
  return plan_with(kBFloatPairTile, p, options, kernel);
}

const char* plan_conv_widened(const ConvProblem& p, const Options& options, NativeKernel& kernel) {
  return plan_with(kFloatTile, p, options, kernel);
}

const char* plan_conv_narrow_depthwise(const ConvProblem& p, const Options& options,
                                       NativeKernel& kernel) {
  if (!is_depthwise(p)) return "needs one input and one output channel in each of several groups";
  if (!is_8_bit(p.x.dtype)) {
    const bool half = p.x.dtype == DType::kFloat16;
    return plan_with(half ? kHalfDepthwiseTile : kBFloatDepthwiseTile, p, options, kernel);
  }
  if (p.w.shape[2] * p.w.shape[3] > 256) return "takes up to 256 taps of integers";
  return plan_with(kByteDepthwiseTile, p, options, kernel);
}

}  // namespace heurcache::HC_ISA

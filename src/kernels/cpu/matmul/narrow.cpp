// Products of 8-bit integers and of bfloat16s on the tiles that need a processor feature. Each is a
// layer of narrow/, with the rows of `a` as its pixels and the columns of `b` as its filters.
#include "matmul/products.h"
#include "narrow/layer.h"
#include "runtime/thread_pool.h"
#include "runtime/workspace.h"

namespace heurcache::HC_ISA {
namespace {

using namespace narrow_types;

struct State {
  Products products;
  Layer layer;
  Index panels_at, addends_at, slot_bytes;
};

int multiply(const void* state, void* const* operands) {
  const State& s = *static_cast<const State*>(state);
  const Layer& layer = s.layer;
  const Workspace workspace(s.slot_bytes * layer.threads);
  if (!workspace) return kOutOfMemory;
  const Quant quant{layer.integer() ? static_cast<const Word*>(operands[kMatmulQuant]) : nullptr,
                    layer.filters};
  parallel_for(layer.threads, s.products.count * layer.parts, [&](Index item, int slot) {
    char* memory = workspace.at<char>(slot * s.slot_bytes);
    Word* panels = reinterpret_cast<Word*>(memory + s.panels_at);
    Word* addends = reinterpret_cast<Word*>(memory + s.addends_at);
    Matrices m = s.products.at(operands, item / layer.parts);
    const Operands own{{layer.x.pixels.on(m.a.data)}, {}, {m.out}, quant, 0, panels, addends};
    Region block = layer.region(item % layer.parts);
    for (const Index end = block.first_filter + block.filters;
         block.first_filter < end && !interrupted(); block.first_filter += block.filters) {
      block.filters = min(layer.block_filters, end - block.first_filter);
      pack(layer, {m.b.at(0, block.first_filter)}, block.filters, quant, block.first_filter, panels,
           memory);
      make_addends(layer, {}, block.filters, quant, panels, addends);
      run(layer, own, block, memory);
    }
  });
  return kDone;
}

const char* plan_with(const NarrowTile& tile, const MatmulProblem& problem, const Options& options,
                      NativeKernel& kernel) {
  if (const char* refusal = check_types(problem)) return refusal;
  State& s = kernel.emplace<State>();
  Layer& layer = s.layer;
  layer.tile = &tile;
  if (layer.integer() && !is_8_bit(problem.a.dtype)) return "needs 8-bit integers";
  if (!layer.integer() && (problem.a.dtype != tile.input || problem.b.dtype != tile.input)) {
    return "needs bfloat16 factors";
  }
  const Products& p = s.products = simplify(problem, true);
  layer.columns.in = layer.columns.out = p.m, layer.channels = p.k, layer.filters = p.n;
  layer.x = {p.layout.a, p.m * p.layout.a.row}, layer.out = {p.layout.out, p.m * p.layout.out.row};
  layer.w = {p.layout.b};
  layer.epilogue = integer_epilogue(problem.out.dtype, options);
  if (const char* refusal = plan(layer, p.count, true, options.threads)) return refusal;
  Arena<char> arena{layer.slot_bytes};
  s.panels_at = arena.take(layer.packed_words(layer.block_filters) * 4);
  s.addends_at = arena.take(layer.block_filters * 4);
  s.slot_bytes = arena.size;
  kernel.run = multiply;
  kernel.workspace = s.slot_bytes * layer.threads;
  const double cycles = (layer.cycles + layer.packing_cycles) * double(p.count);
  kernel.estimate = cycles / layer.threads * kCycleSeconds;
  return nullptr;
}

}  // namespace

const char* plan_matmul_int8_dot(const MatmulProblem& p, const Options& options,
                                 NativeKernel& kernel) {
  return plan_with(kByteDotTile, p, options, kernel);
}

const char* plan_matmul_int8_amx(const MatmulProblem& p, const Options& options,
                                 NativeKernel& kernel) {
  return plan_with(kByteAmxTile, p, options, kernel);
}

const char* plan_matmul_bfloat16_dot(const MatmulProblem& p, const Options& options,
                                     NativeKernel& kernel) {
  return plan_with(kBFloatDotTile, p, options, kernel);
}

const char* plan_matmul_bfloat16_amx(const MatmulProblem& p, const Options& options,
                                     NativeKernel& kernel) {
  return plan_with(kBFloatAmxTile, p, options, kernel);
}

}  // namespace heurcache::HC_ISA

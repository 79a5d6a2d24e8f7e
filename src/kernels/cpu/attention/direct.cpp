// Attention on float32, one panel of queries by one block of keys at a time, with a running
// softmax.
//
// The lanes hold queries. So the softmax needs no sum across a vector, and keys and values are only
// broadcast, from where they lie. Only the queries and the results are transposed.
#include "attention/problem.h"
#include "micro/register_tile.h"
#include "runtime/workspace.h"
#include "simd/block.h"
#include "simd/math.h"
#include "simd/nest.h"

namespace heurcache::HC_ISA {
namespace {

enum Operand { kQ, kK, kV, kMask, kOut };

// Their scores then take half of a small first-level cache.
constexpr Index kBlockKeys = 72;

// sums = sums * factors + left times right. Rows of `right` and `sums` are a panel wide.
struct Product {
  const float* left;
  Index row, step, depth;  // The first two are the strides of `left`.
  const float* right;
  const float* factors;  // One for each lane, or null to ignore the old sums.
  float* sums;
};

template <int kRows, int kVectors>
void multiply(const Product& p, Index first) {
  RegisterTile<kRows, kVectors> tile;
  const float *left = p.left + first * p.row, *right = p.right;
  const Index row = p.row, step = p.step;
  for (const float* end = right + p.depth * kPanel; right < end; right += kPanel, left += step) {
    tile.add(right, [&](int i) HC_LAMBDA { return left[i * row]; });
  }
  float* sums = p.sums + first * kPanel;
  const float* factors = p.factors;
  HC_UNROLL
  for (int i = 0; i < kRows * kVectors; ++i) {
    const int lane = i % kVectors * kLanes;
    float* target = sums + i / kVectors * kPanel + lane;
    const Floats sum = tile.sums[i / kVectors][i % kVectors];
    store(target, factors ? multiply_add(load(target), load(factors + lane), sum) : sum);
  }
}

template <int kVectors>
void multiply_rows(const Product& p, Index rows, int vectors) {
  if constexpr (kVectors > 1) {
    if (vectors < kVectors) return multiply_rows<kVectors - 1>(p, rows, vectors);
  }
  Index row = 0;
  for (; rows - row >= 6 && rows - row != 8; row += 6) multiply<6, kVectors>(p, row);
  for (; rows - row >= 4; row += 4) multiply<4, kVectors>(p, row);
  for (; rows - row >= 2; row += 2) multiply<2, kVectors>(p, row);
  if (row < rows) multiply<1, kVectors>(p, row);
}

struct State {
  AttentionProblem p;
  Index vectors, panels;  // Of one head's queries. An item of work is a panel.
  Index block_keys;
  Index queries_at, scores_at, results_at, mask_at, slot_floats;
  Sharing sharing;
};

class Panel {
 public:
  Panel(const State& s, void* const* operands, Index item, float* local)
      : s_(s), p_(s.p), operands_(operands), local_(local), head_(item / s.panels) {
    const Share vectors(s.vectors, s.panels, item % s.panels);
    vectors_ = int(vectors.size), first_ = vectors.begin * kLanes;
    count_ = min(vectors.size * kLanes, p_.q.shape[2] - first_);
  }

  void attend() {
    const Index depth = p_.q.shape[3], width = p_.v.shape[3];
    float *queries = local_ + s_.queries_at, *scores = local_ + s_.scores_at,
          *results = local_ + s_.results_at;
    if (count_ % kLanes) {
      for (Index i = 0; i < depth; ++i)
        store(queries + i * kPanel + (vectors_ - 1) * kLanes, Floats{});
    }
    read_block(view(p_.q, kQ).at(first_, 0).transposed(), depth, count_, queries, kPanel);
    for (int v = 0; v < vectors_; ++v) largest_[v] = splat(-kInfinity), totals_[v] = Floats{};
    const Index keys = p_.causal ? min(p_.k.shape[2], first_ + count_) : p_.k.shape[2];
    for (Index key = 0; key < keys; key += s_.block_keys) {
      const Index block = min(s_.block_keys, keys - key);
      const View k = view(p_.k, kK).at(key, 0), v = view(p_.v, kV).at(key, 0);
      multiply_rows<kPanelVectors>({floats(k), k.row, k.column, depth, queries, nullptr, scores},
                                   block, vectors_);
      alignas(64) float factors[kPanel];
      weigh(key, block, scores, factors);
      multiply_rows<kPanelVectors>(
          {floats(v), v.column, v.row, block, scores, key ? factors : nullptr, results}, width,
          vectors_);
    }
    for (int v = 0; v < vectors_; ++v) {
      const Floats factor = totals_[v] == 0.0f ? Floats{} : 1.0f / totals_[v];
      for (float* at = results + v * kLanes; at < results + width * kPanel; at += kPanel)
        store(at, load(at) * factor);
    }
    write_block(results, kPanel, width, count_, view(p_.out, kOut).at(first_, 0).transposed());
  }

 private:
  static const float* floats(const View& view) { return static_cast<const float*>(view.data); }

  View view(const Tensor& t, Operand operand) const {
    const Index offset = head_ / t.shape[1] * t.strides[0] + head_ % t.shape[1] * t.strides[1];
    return View{operands_[operand], t.dtype, t.strides[2], t.strides[3]}.moved(offset);
  }

  // Writes what the mask adds to each score of a block.
  void read_mask(Index key, Index block, float* addends) const {
    const View mask = view(p_.mask, kMask).at(first_, key).transposed();
    const auto addend = [&](Index at) {
      if (mask.dtype == DType::kFloat32) return floats(mask)[at];
      return static_cast<const unsigned char*>(mask.data)[at] ? 0 : -kInfinity;
    };
    for (Index i = 0; i < block; ++i) {
      const Floats same = splat(mask.column ? 0 : addend(i * mask.row));
      for (int v = 0; v < vectors_; ++v) store(addends + i * kPanel + v * kLanes, same);
    }
    if (!mask.column) return;
    if (mask.dtype == DType::kFloat32) return read_block(mask, block, count_, addends, kPanel);
    for (Index j = 0; j < count_; ++j) {
      for (Index i = 0; i < block; ++i)
        addends[i * kPanel + j] = addend(i * mask.row + j * mask.column);
    }
  }

  // Turns a block's scores into weights relative to the largest score so far. `factors` gets what
  // brings the earlier blocks' sums to the same scale.
  void weigh(Index key, Index block, float* scores, float* factors) {
    const float* addends = p_.mask.present() ? local_ + s_.mask_at : nullptr;
    if (addends) read_mask(key, block, local_ + s_.mask_at);
    const float scale = float(p_.scale);
    for (int v = 0; v < vectors_; ++v) {
      const Index lane = v * kLanes;
      // The block's keys up to this one are seen by every lane.
      const Index diagonal = p_.causal ? first_ + lane - key : block;
      Floats largest = largest_[v], other = largest;  // Two chains, which take turns.
      for (Index i = 0, at = lane; i < block; ++i, at += kPanel) {
        Floats score = load(scores + at) * scale;
        if (addends) score += load(addends + at);
        if (i > diagonal) score = lane_numbers() < int(i - diagonal) ? splat(-kInfinity) : score;
        store(scores + at, score);
        const Floats next = at_least(other, score);
        other = largest, largest = next;
      }
      largest = at_least(largest, other);
      const Floats base = largest == -kInfinity ? Floats{} : largest;
      Floats total{};
      for (Index i = 0, at = lane; i < block; ++i, at += kPanel) {
        const Floats weight = power_of_two((load(scores + at) - base) * kLog2E);
        store(scores + at, weight);
        total += weight;
      }
      const Floats factor = power_of_two((largest_[v] - base) * kLog2E);
      store(factors + lane, factor);
      largest_[v] = largest, totals_[v] = multiply_add(totals_[v], factor, total);
    }
  }

  const State& s_;
  const AttentionProblem& p_;
  void* const* operands_;
  float* local_;
  Index head_, first_, count_;
  int vectors_;
  Floats largest_[kPanelVectors], totals_[kPanelVectors];
};

int run(const void* state, void* const* operands) {
  const State& s = *static_cast<const State*>(state);
  const Workspace workspace(s.sharing.threads * s.slot_floats * sizeof(float));
  if (!workspace) return kOutOfMemory;
  s.sharing.run([&](Index item, int slot) {
    Panel(s, operands, item, workspace.at<float>() + slot * s.slot_floats).attend();
  });
  return kDone;
}

}  // namespace

const char* plan_attention_direct(const AttentionProblem& p, const Options& options,
                                  NativeKernel& kernel) {
  if (!all_float32(p.q, p.k, p.v, p.out)) return kNeedsFloat32;
  if (!all_float32(p.mask) && p.mask.dtype != DType::kBool) return "needs a float32 or bool mask";
  State& s = kernel.emplace<State>();
  s.p = p;
  const Index heads = p.q.shape[0] * p.q.shape[1], keys = p.k.shape[2];
  const Index depth = p.q.shape[3], width = p.v.shape[3];
  s.vectors = ceil_div(p.q.shape[2], kLanes);
  s.panels = ceil_div(s.vectors, kPanelVectors);
  s.block_keys = min(even_part(keys, kBlockKeys, 6), keys);
  Arena<float> local;
  s.queries_at = local.take(depth * kPanel);
  s.scores_at = local.take(s.block_keys * kPanel);
  s.results_at = local.take(width * kPanel);
  s.mask_at = local.take(p.mask.present() ? s.block_keys * kPanel : 0);
  s.slot_floats = local.size;
  const double score = double(depth + width) * kMultiplyCycles + 8;
  const double cycles = double(heads * s.vectors) * double(keys) * score * (p.causal ? 0.6 : 1);
  s.sharing = Sharing::of(heads * s.panels, cycles, options, kernel);
  kernel.run = run;
  kernel.workspace = s.sharing.threads * s.slot_floats * sizeof(float);
  return nullptr;
}

}  // namespace heurcache::HC_ISA

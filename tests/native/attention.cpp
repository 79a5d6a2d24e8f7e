#include "floats.h"

namespace heurcache::test {
namespace {

void check_attention() {
  for (int i = 0; i < 40; ++i) {
    const Index heads = up_to(2), queries = up_to(80), keys = up_to(160), depth = up_to(20),
                width = up_to(20);
    const Array q({1, heads, queries, depth}), k({1, heads, keys, depth}),
        v({1, heads, keys, width});
    const DType kind = pick({DType::kFloat32, DType::kBool});
    OptionalArray mask = perhaps({1, heads, queries, keys}, pick({0u, 0b10u, 0b110u}), kind);
    const bool causal = one_in(3);
    std::vector<double> weights(keys);
    check_formula("attention", {&q, &k, &v, present(mask)}, {1, heads, queries, width},
                  {real_attribute("scale", 0.5), attribute("causal", {causal})}, 5e-6,
                  [&](const Indices& at) {
                    double sum = 0, total = 0;
                    const Index query = at[1] * queries + at[2];
                    for (Index key = 0; key < (causal ? std::min(at[2] + 1, keys) : keys); ++key) {
                      const Index row = at[1] * keys + key;
                      if (at[3] == 0) {
                        double score = mask ? mask->get(query * keys + key) : 0;
                        if (mask && kind == DType::kBool) score = score ? 0 : -INFINITY;
                        for (Index d = 0; d < depth; ++d)
                          score += 0.5 * q.get(query * depth + d) * k.get(row * depth + d);
                        weights[key] = std::exp(score);
                      }
                      sum += weights[key] * v.get(row * width + at[3]), total += weights[key];
                    }
                    return total ? sum / total : 0;
                  });
  }
}

const Test registered("attention", check_attention);

}  // namespace
}  // namespace heurcache::test

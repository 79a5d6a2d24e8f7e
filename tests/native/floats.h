// What the tests of a network's operators share: float32 operands in any order, and their indices.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "driver.h"

namespace heurcache::test {

using Indices = std::vector<Index>;

inline Index up_to(Index high) { return random_between(1, high); }

// Usually C order or channels-last, and sometimes any order, with gaps.
inline Layout any_layout(size_t rank, unsigned broadcast = 0) {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  if (rank > 2 && one_in(2)) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  if (one_in(5)) std::swap(order.back(), order[up_to(rank) - 1]);
  return {order, broadcast, one_in(5)};
}

struct Array : Operand {
  explicit Array(const Indices& shape, unsigned broadcast = 0, DType dtype = DType::kFloat32)
      : Operand(dtype, shape, any_layout(shape.size(), broadcast)), shape(shape) {}

  Indices index(Index element) const {
    Indices at(shape.size());
    for (int axis = shape.size(); axis-- > 0; element /= shape[axis])
      at[axis] = element % shape[axis];
    return at;
  }

  double operator()(const Indices& at) const {
    Index element = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis) element = element * shape[axis] + at[axis];
    return get(element);
  }

  Indices shape;
};

using OptionalArray = std::optional<Array>;

inline OptionalArray perhaps(const Indices& shape, unsigned broadcast,
                             DType dtype = DType::kFloat32) {
  return one_in(3) ? OptionalArray() : OptionalArray(std::in_place, shape, broadcast, dtype);
}

inline const Array* present(const OptionalArray& array) { return array ? &*array : nullptr; }

inline Activation any_activation() {
  return Activation(one_in(2) ? 0 : up_to(kActivationCount - 1));
}

// Checks the operator's kernels against value(index). A null input is absent.
template <class Value>
void check_formula(const char* name, std::initializer_list<const Array*> inputs,
                   const Indices& shape, const std::vector<Attribute>& attributes, double tolerance,
                   const Value& value) {
  Array out(shape);
  Call call{name, {}, attributes, {}};
  Expected expected{out.describe(), {}, tolerance};
  for (const Array* input : inputs) {
    call.tensors.push_back(input ? input->tensor : Tensor{});
    call.operands.push_back(input ? input->data : nullptr);
    expected.problem += input ? input->describe() : "none; ";
  }
  call.tensors.push_back(out.tensor);
  call.operands.push_back(out.data);
  for (Index i = 0; i < out.size(); ++i) expected.values.push_back(value(out.index(i)));
  check_kernels(call, out, expected);
}

}  // namespace heurcache::test

// From the arrays of a call to the problem that kernels are planned for, so that a new shape needs
// no Python. An operator takes part by a line HC_SHAPE(name) in its shapes.def, and a function
//
//   bool shape_name(ProblemReader& call, Shaped& shaped);
//
// `call` has the arrays as the caller passed them, none of them empty. The last is `out`, with no
// axes if it is to be allocated. The attributes are the operator's own choice. The function returns
// false for whatever is invalid or unusual, and Python then takes the call.
#pragma once

#include <initializer_list>

#include "runtime/reader.h"

namespace heurcache {

constexpr int kMaxShapedOperands = 8;
constexpr int kMaxShapedAttributes = 16;
constexpr int kMaxShapedSizes = 16;

struct Shaped {
  // The kernels' view of each array, and the elements from the array's start to the view's.
  Tensor operands[kMaxShapedOperands];
  Index offsets[kMaxShapedOperands];
  Tensor result;  // What the call returns.
  // The kernels' attributes. They start as those of one problem of the family.
  Attribute attributes[kMaxShapedAttributes];
  int attribute_count;
  // As the operator's `features` has them. Problems in different families differ in `traits`.
  Index sizes[kMaxShapedSizes];
  int size_count;
  std::uint64_t traits;

  void set(const char* attribute, std::initializer_list<Index> values);
  void place(std::initializer_list<Index> traits, std::initializer_list<Index> sizes);
  // Sets `result` to `out`, or to a dense array with its axes in `order` from slowest to fastest
  // (null: C order). Returns false if `out` has another shape or overlaps itself.
  bool take_result(const Tensor& out, int ndim, const Index* shape, const int* order);
};

// What the problems of one family share, and the kernels that may serve them. The functions are
// reached through pointers, so that another extension module can call them.
struct ShapePlanner {
  struct Choice {
    const char* kernel_name;
    Options options;
  };

  const char* operator_name;
  const char* isa;
  Problem call;    // Its operands give only their dtypes.
  Problem sample;  // Only the attributes count.
  const Choice* choices;

  // `given` has each operand's axes, and gets its dtype.
  bool (*shape)(const ShapePlanner&, Tensor* given, Shaped&);
  bool (*plan)(const ShapePlanner&, const Shaped&, int choice, NativeKernel&);
  bool (*operator_shape)(ProblemReader&, Shaped&);
};

// Sets the functions. Returns false if the operator has no `shape`, or the problems are too large.
bool complete(ShapePlanner& planner);

Index element_count(const Tensor& tensor);

}  // namespace heurcache

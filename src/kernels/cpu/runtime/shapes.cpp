#include "runtime/shapes.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace heurcache {

#define HC_SHAPE(op) bool shape_##op(ProblemReader&, Shaped&);
#include "all_shapes.def"
#undef HC_SHAPE

namespace {

constexpr struct {
  const char* operator_name;
  bool (*shape)(ProblemReader&, Shaped&);
} kShapes[] = {
#define HC_SHAPE(op) {#op, shape_##op},
#include "all_shapes.def"
#undef HC_SHAPE
};

// Whether no axis is empty, and no product of sizes or strides can overflow.
bool is_ordinary(int ndim, const Index* shape, const Index* strides) {
  double size = 1, span = 0;
  for (int axis = 0; axis < ndim; ++axis) {
    if (shape[axis] < 1) return false;
    size *= double(shape[axis]);
    if (strides) span += std::fabs(double(strides[axis])) * double(shape[axis]);
  }
  return size < kMaxExtent && span < kMaxExtent;
}

bool overlaps_itself(const Tensor& tensor) {
  for (int axis = 0; axis < tensor.ndim; ++axis) {
    const Index step = std::abs(tensor.strides[axis]);
    Index reach = 1;  // Of the faster axes.
    for (int other = 0; other < tensor.ndim; ++other) {
      const Index inner = std::abs(tensor.strides[other]);
      if (other != axis && inner <= step) reach += inner * (tensor.shape[other] - 1);
    }
    if (tensor.shape[axis] > 1 && step < reach) return true;
  }
  return false;
}

bool shape_call(const ShapePlanner& planner, Tensor* given, Shaped& shaped) {
  Problem call = planner.call;
  for (int i = 0; i < call.operand_count; ++i) {
    given[i].dtype = call.operands[i].dtype;
    if (!is_ordinary(given[i].ndim, given[i].shape, given[i].strides)) return false;
    shaped.operands[i] = Tensor{};
    shaped.offsets[i] = 0;
  }
  call.operands = given;
  shaped.attribute_count = planner.sample.attribute_count;
  std::copy_n(planner.sample.attributes, shaped.attribute_count, shaped.attributes);
  ProblemReader reader(call);
  return planner.operator_shape(reader, shaped) && !reader.refusal();
}

bool plan_choice(const ShapePlanner& planner, const Shaped& shaped, int choice,
                 NativeKernel& kernel) {
  const Problem problem{planner.call.operand_count, shaped.operands, shaped.attribute_count,
                        shaped.attributes};
  const auto& [name, options] = planner.choices[choice];
  return !plan(planner.operator_name, name, planner.isa, problem, options, kernel);
}

}  // namespace

void Shaped::set(const char* attribute, std::initializer_list<Index> values) {
  for (int i = 0; i < attribute_count; ++i) {
    if (std::strcmp(attributes[i].name, attribute) == 0) {
      std::copy(values.begin(), values.end(), attributes[i].integers);
    }
  }
}

void Shaped::place(std::initializer_list<Index> own_traits,
                   std::initializer_list<Index> own_sizes) {
  traits = 0;
  for (Index trait : own_traits) traits = traits * 251 + std::uint64_t(trait);
  size_count = int(own_sizes.size());
  std::copy(own_sizes.begin(), own_sizes.end(), sizes);
}

bool Shaped::take_result(const Tensor& out, int ndim, const Index* shape, const int* order) {
  result = out;
  if (out.ndim) {
    return out.ndim == ndim && std::equal(shape, shape + ndim, out.shape) && !overlaps_itself(out);
  }
  if (ndim == 0 || !is_ordinary(ndim, shape, nullptr)) return false;
  result.ndim = ndim;
  Index step = 1;
  for (int i = ndim - 1; i >= 0; --i) {
    const int axis = order ? order[i] : i;
    result.shape[axis] = shape[axis];
    result.strides[axis] = step;
    step *= shape[axis];
  }
  return true;
}

bool complete(ShapePlanner& planner) {
  planner.shape = shape_call;
  planner.plan = plan_choice;
  planner.operator_shape = nullptr;
  for (const auto& entry : kShapes) {
    if (std::strcmp(entry.operator_name, planner.operator_name) == 0) {
      planner.operator_shape = entry.shape;
    }
  }
  return planner.operator_shape && planner.call.operand_count <= kMaxShapedOperands &&
         planner.call.attribute_count <= ProblemReader::kMaxAttributes &&
         planner.sample.attribute_count <= kMaxShapedAttributes;
}

Index element_count(const Tensor& tensor) {
  Index count = 1;
  for (int axis = 0; axis < tensor.ndim; ++axis) count *= tensor.shape[axis];
  return count;
}

}  // namespace heurcache

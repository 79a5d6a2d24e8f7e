// Helps an operator turn a Problem into its own checked struct.
#pragma once

#include <initializer_list>

#include "abi.h"

namespace heurcache {

constexpr const char* kTooLarge = "a size or an offset is too large for the native kernels";
constexpr const char* kInconsistent = "the shapes do not fit together";

// Read everything, then ask for `refusal` before using what was read.
class ProblemReader {
 public:
  HC_INLINE explicit ProblemReader(const Problem& problem) : problem_(problem) {}

  // Copies the operands, which must be as many as the targets. An absent one has no axes.
  void operands(std::initializer_list<Tensor*> targets);

  // Each of these gives `otherwise` for an attribute that the problem lacks.
  Index integer(const char* name, Index otherwise);
  double real(const char* name, double otherwise);
  void integers(const char* name, Index* target, int count, Index otherwise);

  Activation activation(const char* name = "activation");

  // The first fault that was met, or null. An attribute that was never read is a fault, since
  // ignoring it would give a wrong result.
  const char* refusal();

  static constexpr int kMaxAttributes = 64;

 private:
  const Attribute* find(const char* name);
  void refuse(const char* format, const char* name = "");

  const Problem& problem_;
  const char* refusal_ = nullptr;
  bool was_read_[kMaxAttributes] = {};
};

// Whether the tensor is present, with that many axes.
bool has_axes(const Tensor& tensor, int count);

// Whether the first `count` axes have equal sizes.
bool same_sizes(const Tensor& a, const Tensor& b, int count);

// Whether `model` is present, and each of `others` is absent or has its shape.
bool shaped_like(const Tensor& model, std::initializer_list<const Tensor*> others);

// Checks one axis of a sliding window: its size, stride and dilation (`steps`) must be at least 1,
// and its padding at least 0. All must be small enough that the product of two cannot overflow.
const char* check_window(std::initializer_list<Index> steps, std::initializer_list<Index> padding);

}  // namespace heurcache

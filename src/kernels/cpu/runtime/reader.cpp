#include "runtime/reader.h"

#include <algorithm>
#include <cstdio>
#include <cstring>

namespace heurcache {

void ProblemReader::operands(std::initializer_list<Tensor*> targets) {
  if (int(targets.size()) != problem_.operand_count) {
    return refuse("the operator takes another number of operands");
  }
  const Tensor* operand = problem_.operands;
  for (Tensor* target : targets) *target = *operand++;
}

Index ProblemReader::integer(const char* name, Index otherwise) {
  Index value;
  integers(name, &value, 1, otherwise);
  return value;
}

double ProblemReader::real(const char* name, double otherwise) {
  const Attribute* attribute = find(name);
  if (!attribute) return otherwise;
  if (attribute->count != 1) refuse("the attribute '%s' must be one number", name);
  return attribute->is_real ? attribute->real : double(attribute->integers[0]);
}

void ProblemReader::integers(const char* name, Index* target, int count, Index otherwise) {
  std::fill_n(target, count, otherwise);
  const Attribute* attribute = find(name);
  if (!attribute) return;
  if (attribute->is_real) return refuse("the attribute '%s' must hold integers", name);
  if (attribute->count != count) return refuse("the attribute '%s' has the wrong length", name);
  std::copy_n(attribute->integers, count, target);
}

Activation ProblemReader::activation(const char* name) {
  const Index number = integer(name, 0);
  if (number >= 0 && number < kActivationCount) return Activation(number);
  refuse("the activation is unknown");
  return Activation::kNone;
}

const char* ProblemReader::refusal() {
  for (int i = 0; i < problem_.attribute_count; ++i) {
    if (!was_read_[i]) refuse("the operator has no attribute '%s'", problem_.attributes[i].name);
  }
  return refusal_;
}

const Attribute* ProblemReader::find(const char* name) {
  for (int i = 0; i < problem_.attribute_count; ++i) {
    if (std::strcmp(problem_.attributes[i].name, name) != 0) continue;
    was_read_[i] = true;
    return &problem_.attributes[i];
  }
  return nullptr;
}

void ProblemReader::refuse(const char* format, const char* name) {
  thread_local char text[128];
  if (refusal_) return;
  std::snprintf(text, sizeof text, format, name);
  refusal_ = text;
}

bool has_axes(const Tensor& tensor, int count) { return tensor.present() && tensor.ndim == count; }

bool same_sizes(const Tensor& a, const Tensor& b, int count) {
  return std::equal(a.shape, a.shape + count, b.shape);
}

bool shaped_like(const Tensor& model, std::initializer_list<const Tensor*> others) {
  return model.present() && std::all_of(others.begin(), others.end(), [&](const Tensor* other) {
           return !other->present() ||
                  (other->ndim == model.ndim && same_sizes(*other, model, model.ndim));
         });
}

const char* check_window(std::initializer_list<Index> steps, std::initializer_list<Index> padding) {
  if (std::min(steps) < 1 || std::min(padding) < 0) return kInconsistent;
  return std::max(std::max(steps), std::max(padding)) > Index{1} << 20 ? kTooLarge : nullptr;
}

}  // namespace heurcache

// The entry for planning: it finds the kernel, and makes the checks that every operator needs.
#include <cmath>
#include <cstring>

#include "runtime/reader.h"
#include "runtime/table.h"

namespace heurcache {
namespace {

// Sizes are multiplied as doubles, which cannot wrap and are exact far beyond kMaxExtent.
const char* check_extent(const Tensor& tensor) {
  double size = 1, span = 0;
  for (int axis = 0; axis < tensor.ndim; ++axis) {
    if (tensor.shape[axis] < 1) return "an axis is empty";
    size *= double(tensor.shape[axis]);
    span += std::fabs(double(tensor.strides[axis])) * double(tensor.shape[axis]);
  }
  return size < kMaxExtent && span < kMaxExtent ? nullptr : kTooLarge;
}

bool equal(const char* a, const char* b) { return std::strcmp(a, b) == 0; }

}  // namespace

Index Options::get(const char* name, Index otherwise) const {
  for (int i = 0; i < count; ++i) {
    if (equal(names[i], name)) return values[i];
  }
  return otherwise;
}

const char* unavailable_kernel(const char* isa, int index) {
  for (const TableEntry* entry = find_table(isa); entry && entry->operator_name; ++entry) {
    if (check_features(isa, entry->features) && index-- == 0) return entry->kernel_name;
  }
  return nullptr;
}

const char* plan(const char* operator_name, const char* kernel_name, const char* isa,
                 const Problem& problem, Options options, NativeKernel& kernel) {
  const TableEntry* entry = find_table(isa);
  if (!entry) return "this machine cannot run that instruction set";
  for (; entry->operator_name; ++entry) {
    if (equal(entry->operator_name, operator_name) && equal(entry->kernel_name, kernel_name)) break;
  }
  if (!entry->operator_name) return "there is no native kernel of that name";
  if (const char* refusal = check_features(isa, entry->features)) return refusal;
  if (options.threads < 1) return "the thread count must be at least 1";
  if (options.threads > kMaxThreads) options.threads = kMaxThreads;
  if (problem.attribute_count > ProblemReader::kMaxAttributes)
    return "there are too many attributes";
  for (int i = 0; i < problem.operand_count; ++i) {
    if (const char* refusal = check_extent(problem.operands[i])) return refusal;
  }
  kernel = NativeKernel{};
  return entry->plan(problem, options, kernel);
}

}  // namespace heurcache

// Checks each kernel of the table against plain loops, on every problem that it accepts.
#pragma once

#include <functional>
#include <initializer_list>
#include <string>
#include <vector>

#include "abi.h"

namespace heurcache::test {

// From low to high, both included. The sequence is the same on every machine.
Index random_between(Index low, Index high);
void restart_random();
inline bool one_in(Index count) { return random_between(1, count) == 1; }

template <class T>
T pick(std::initializer_list<T> choices) {
  return choices.begin()[random_between(0, choices.size() - 1)];
}

inline bool is_integer(DType dtype) { return dtype >= DType::kInt8 && dtype <= DType::kUInt64; }

// Memory that ends, or starts, at a page that cannot be touched.
class Guarded {
 public:
  Guarded(Index bytes, bool at_start);
  ~Guarded();
  Guarded(const Guarded&) = delete;

  char* data;
  Index size;

 private:
  char* mapping_;
  Index mapped_;
};

struct Layout {
  std::vector<int> order;  // Axes from slowest to fastest.
  unsigned broadcast = 0;  // A bit for each axis of stride 0.
  bool irregular = false;  // With gaps, and reversed axes.
};

// A tensor of random values. Elements are numbered in C order.
class Operand {
 public:
  Operand(DType dtype, const std::vector<Index>& shape, const Layout& layout);

  double get(Index element) const;
  void set(Index element, double value);
  Index size() const { return offsets_.size(); }
  std::vector<double> values() const;
  std::string describe() const;

  // Fills all of the memory, gaps too, with a pattern; `gaps_intact` looks for it.
  void poison();
  bool gaps_intact() const;

  Tensor tensor{};
  void* data;

 private:
  Index lay_out(DType dtype, const std::vector<Index>& shape, const Layout& layout);

  std::vector<Index> offsets_;
  Guarded memory_;
};

// The nearest value of a floating-point type.
double rounded(double value, DType dtype);

// The last operand of an 8-bit kernel, with random contents.
struct Quantisation {
  Quantisation(DType x, DType w, DType out, Index channels, Index terms);

  int w_zero(Index channel) const { return table[4 + channel]; }
  double requantise(std::int32_t sum, Index channel, const double* z, bool relu) const;

  DType out;
  Index channels;
  std::vector<std::int32_t> table;
};

// What a result must be. Each element may be off by `tolerance` before it is rounded.
struct Expected {
  std::string problem;
  std::vector<double> values;
  double tolerance = 0;
  bool may_decline = false;
};

// The bound for random data, from the largest sum of magnitudes.
double tolerance_for(DType dtype, double largest_sum);

Attribute attribute(const char* name, std::initializer_list<Index> values);
inline Attribute real_attribute(const char* name, double value) {
  return {name, 1, {}, true, value};
}

// The tests' leaky ReLU has this slope.
constexpr double kSlope = 0.25;
double activated(double x, Activation activation);

// A problem, and the operands to run it on.
struct Call {
  const char* operator_name;
  std::vector<Tensor> tensors;
  std::vector<Attribute> attributes;
  std::vector<void*> operands;
  // Replaces the plain run, for example to pack the weights first.
  std::function<int(const NativeKernel&)> run = nullptr;

  Problem problem() const {
    return {int(tensors.size()), tensors.data(), int(attributes.size()), attributes.data()};
  }
};

// Runs each kernel of the operator that accepts the problem, in each instruction set, with one
// thread and with several.
void check_kernels(const Call& call, Operand& out, const Expected& expected);

// Prints a line for each kernel that this machine can run, and returns whether all ran and were
// right.
bool report();

// A static Test adds a function to those that `main` runs.
struct Test {
  Test(const char* name, bool (*passes)());
  Test(const char* name, void (*check)());  // For one that reports through check_kernels.
};

}  // namespace heurcache::test

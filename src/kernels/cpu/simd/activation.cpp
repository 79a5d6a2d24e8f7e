#include "simd/activation.h"

namespace heurcache::HC_ISA {
namespace {

// The functions of activations.def. Infinities give what the formulas do, as in PyTorch.
struct Functions {
  double slope;

  // gelu_tanh(x) is x times the sigmoid of (kLinear x + kCubic x^3).
  static constexpr double kLinear = 1.5957691216057308, kCubic = 0.044715 * kLinear;

  HC_INLINE static Floats logistic(Floats minus_log2) {
    return reciprocal(1.0f + power_of_two(minus_log2));
  }

  HC_INLINE static Floats relu(Floats x) { return at_least(x, Floats{}); }
  HC_INLINE static Floats relu6(Floats x) { return clamp(x, 0, 6); }
  HC_INLINE static Floats sigmoid(Floats x) { return logistic(x * -kLog2E); }
  HC_INLINE static Floats hsigmoid(Floats x) { return clamp((x + 3.0f) * (1.0f / 6), 0, 1); }
  HC_INLINE static Floats hswish(Floats x) { return x * hsigmoid(x); }
  HC_INLINE static Floats silu(Floats x) { return x * sigmoid(x); }
  HC_INLINE Floats leaky_relu(Floats x) const { return x < 0.0f ? x * float(slope) : x; }

  HC_INLINE static Floats gelu_tanh(Floats x) {
    return x * logistic(x * polynomial(x * x, float(-kLog2E * kLinear), float(-kLog2E * kCubic)));
  }

  // The polynomial is a minimax fit to the binary logarithm of the normal distribution's tail. It
  // adds less than 7e-8 to the result's error.
  HC_INLINE static Floats gelu(Floats x) {
    const Floats a = magnitude(x);
    const Floats fit = polynomial(a, -1.0f, -1.15111167f, -0.459136239f, -0.0527529865f,
                                  0.0074775983f, -4.79492133e-4f, -3.61773992e-5f, 6.46672139e-6f);
    const Floats tail = power_of_two(a > 6.0f ? splat(-kInfinity) : fit);
    return x * (x > 0.0f ? 1.0f - tail : tail);
  }

  // Near zero the sigmoid's form cancels, and Taylor's series takes over.
  HC_INLINE static Floats tanh(Floats x) {
    const Floats series = polynomial(x * x, 1.0f, -1.0f / 3, 2.0f / 15, -17.0f / 315, 62.0f / 2835);
    return magnitude(x) < 0.3f ? x * series : 2.0f * logistic(x * (-2 * kLog2E)) - 1.0f;
  }

  HC_INLINE static double relu(double x) { return max(x, 0.0); }
  HC_INLINE static double relu6(double x) { return min(relu(x), 6.0); }
  HC_INLINE static double sigmoid(double x) { return 1 / (1 + __builtin_exp(-x)); }
  HC_INLINE static double hsigmoid(double x) { return relu6(x + 3) / 6; }
  HC_INLINE static double hswish(double x) { return x * hsigmoid(x); }
  HC_INLINE static double silu(double x) { return x * sigmoid(x); }
  HC_INLINE double leaky_relu(double x) const { return x < 0 ? x * slope : x; }
  HC_INLINE static double gelu_tanh(double x) {
    return x * sigmoid(x * (kLinear + kCubic * x * x));
  }
  HC_INLINE static double gelu(double x) {
    return x * (0.5 * __builtin_erfc(x * -0.7071067811865476));
  }
  HC_INLINE static double tanh(double x) { return __builtin_tanh(x); }
};

// Calls body(function). A loop inside `body` is compiled once for each activation.
template <class Body>
HC_INLINE void with_function(const Activator& activator, const Body& body) {
  const Functions functions{activator.slope};
  switch (activator.kind) {
    case Activation::kNone:
      return;
#define HC_ACTIVATION(enumerator, name) \
  case Activation::enumerator:          \
    return body([&](auto x) HC_LAMBDA { return functions.name(x); });
#include "activations.def"
#undef HC_ACTIVATION
  }
  __builtin_trap();  // Planning refuses any other.
}

}  // namespace

void Activator::apply(float* values, Index count, Index rows, Index pitch) const {
  if (pitch == count) count *= rows, rows = 1;
  with_function(*this, [&](auto function) HC_LAMBDA {
    for (; rows > 0; --rows, values += pitch) {
      Index i = 0;
      // Two at a time, since each is one long chain of dependent instructions.
      for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
        const Floats a = function(load(values + i)), b = function(load(values + i + kLanes));
        store(values + i, a);
        store(values + i + kLanes, b);
      }
      if (i + kLanes <= count) store(values + i, function(load(values + i))), i += kLanes;
      if (const int rest = int(count - i)) {
        store_first(values + i, function(load_first(values + i, rest)), rest);
      }
    }
  });
}

void Activator::apply(double* values, Index count) const {
  with_function(*this, [&](auto function) HC_LAMBDA {
    for (Index i = 0; i < count; ++i) values[i] = function(values[i]);
  });
}

}  // namespace heurcache::HC_ISA

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <map>

#include "driver.h"
#include "runtime/table.h"

namespace heurcache::test {
namespace {

struct Tally {
  int runs = 0, failures = 0;
};

std::map<std::string, Tally> tallies;

// Options that reach other variants, or make small problems span several blocks. A kernel ignores
// those that it does not know.
constexpr const char* kOptionNames[] = {"cache_kib", "points", "tile", "tiles"};
constexpr Index kOptionValues[] = {2, 8, 32, 6};

std::int32_t zero_point(DType dtype) {
  if (dtype == DType::kInt32) return 0;
  return std::int32_t(random_between(0, 255) - (dtype == DType::kInt8 ? 128 : 0));
}

bool acceptable(double found, double wanted, double tolerance, DType dtype) {
  if (std::isnan(wanted)) return std::isnan(found);
  if (is_integer(dtype) || std::isinf(wanted)) return found == wanted;
  return found == wanted || std::fabs(found - wanted) < tolerance ||
         (found >= rounded(wanted - tolerance, dtype) &&
          found <= rounded(wanted + tolerance, dtype));
}

std::string fault(int status, const Operand& out, const Expected& expected) {
  if (status == kDeclined && expected.may_decline) return "";
  if (status != kDone) return "status " + std::to_string(status);
  for (Index i = 0; i < out.size(); ++i) {
    if (acceptable(out.get(i), expected.values[i], expected.tolerance, out.tensor.dtype)) continue;
    char text[100];
    std::snprintf(text, sizeof text, "element %lld is %.9g, not %.9g", static_cast<long long>(i),
                  out.get(i), expected.values[i]);
    return text;
  }
  return out.gaps_intact() ? "" : "it wrote between the elements of the result";
}

// Calls visit(isa, entry, name) for each kernel that this machine can run.
template <class Visit>
void for_each_kernel(const Visit& visit) {
  for (int i = 0; const char* isa = instruction_set(i); ++i) {
    for (const TableEntry* entry = find_table(isa); entry->operator_name; ++entry) {
      if (check_features(isa, entry->features)) continue;
      visit(isa, *entry, std::string(isa) + " " + entry->operator_name + " " + entry->kernel_name);
    }
  }
}

}  // namespace

Quantisation::Quantisation(DType x, DType w, DType out, Index channels, Index terms)
    : out(out), channels(channels), table(4 + 3 * channels) {
  table[0] = zero_point(x), table[1] = zero_point(DType::kUInt8), table[2] = zero_point(out);
  for (Index i = 0; i < channels; ++i) {
    table[4 + i] = zero_point(w);
    // Powers of two make ties common.
    const float scale = 0x1p-7f / float(1 << std::ilogb(double(terms)) / 2);
    const float multipliers[] = {one_in(2) ? scale : scale * float(random_between(50, 150)) / 97,
                                 float(random_between(1, 64)) / 60};
    std::memcpy(&table[4 + channels + i], &multipliers[0], 4);
    std::memcpy(&table[4 + 2 * channels + i], &multipliers[1], 4);
  }
}

double Quantisation::requantise(std::int32_t sum, Index channel, const double* z, bool relu) const {
  float multiplier, z_multiplier;
  std::memcpy(&multiplier, &table[4 + channels + channel], 4);
  std::memcpy(&z_multiplier, &table[4 + 2 * channels + channel], 4);
  float value = float(sum) * multiplier;
  if (z) value += float(*z - table[1]) * z_multiplier;
  if (relu) value = std::max(value, 0.0f);
  const double lowest = out == DType::kInt8 ? -128 : 0;
  return std::clamp(double(std::nearbyint(value)) + table[2], lowest, lowest + 255);
}

double tolerance_for(DType dtype, double largest_sum) {
  return 1e-5 * largest_sum * (dtype == DType::kFloat64 ? DBL_EPSILON / FLT_EPSILON : 1);
}

double activated(double x, Activation activation) {
  const double sigmoid = 1 / (1 + std::exp(-x)), hard = std::clamp(x + 3, 0.0, 6.0) / 6;
  const double bent = std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x));
  const double results[kActivationCount] = {x,
                                            x < 0 ? 0 : x,
                                            sigmoid,
                                            x * hard,
                                            std::clamp(x, 0.0, 6.0),
                                            x * sigmoid,
                                            x / 2 * (1 + std::erf(x / std::sqrt(2))),
                                            x / 2 * (1 + bent),
                                            hard,
                                            std::tanh(x),
                                            x < 0 ? kSlope * x : x};
  return results[int(activation)];
}

Attribute attribute(const char* name, std::initializer_list<Index> values) {
  Attribute result{name, int(values.size())};
  std::copy(values.begin(), values.end(), result.integers);
  return result;
}

void check_kernels(const Call& call, Operand& out, const Expected& expected) {
  const int option_count = one_in(3) ? int(std::size(kOptionNames)) : 0;
  for_each_kernel([&](const char* isa, const TableEntry& entry, const std::string& name) {
    if (std::strcmp(entry.operator_name, call.operator_name) != 0) return;
    Tally& tally = tallies[name];
    double last_estimate = 0;
    for (int threads : {1, 3}) {
      const Options options{threads, option_count, kOptionNames, kOptionValues};
      NativeKernel kernel;
      if (plan(call.operator_name, entry.kernel_name, isa, call.problem(), options, kernel))
        continue;
      // An equal estimate means that the problem is too small to be shared.
      if (threads > 1 && kernel.estimate == last_estimate) continue;
      last_estimate = kernel.estimate;
      out.poison();
      const int status =
          call.run ? call.run(kernel) : kernel.run(kernel.state, call.operands.data());
      tally.runs += status == kDone;
      const std::string wrong = fault(status, out, expected);
      if (wrong.empty() || ++tally.failures > 3) continue;
      std::printf("%s, %d threads%s: %s\n  %s\n", name.c_str(), threads,
                  option_count ? ", with options" : "", wrong.c_str(), expected.problem.c_str());
      std::fflush(stdout);
    }
  });
}

bool report() {
  bool passed = !tallies.empty();
  for_each_kernel([&](const char*, const TableEntry&, const std::string& name) {
    const Tally& tally = tallies[name];
    std::printf("%-32s %4d runs, %d wrong\n", name.c_str(), tally.runs, tally.failures);
    if (!tally.runs) std::puts("  It accepts no problem here: add some that it does.");
    passed &= tally.runs && !tally.failures;
  });
  return passed;
}

}  // namespace heurcache::test

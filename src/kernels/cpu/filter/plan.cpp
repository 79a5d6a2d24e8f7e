// Plans a filter, and chooses on each call what depends on the kernel's values: the arithmetic, and
// whether the kernel is of a kind that direct sums do faster than transforms.
#include "filter/direct.h"
#include "filter/fft.h"
#include "runtime/thread_pool.h"
#include "runtime/workspace.h"

namespace heurcache::HC_ISA {
namespace filter {
namespace {

// The most that 16-bit fractions may be off by, in levels of the result before it is rounded.
constexpr double kFractionError = 0.45;
// A transform's rounding error is that of a direct sum of about so many terms.
constexpr double kTransformTerms = 24;

struct State {
  FilterProblem p;
  Geometry rows, tiles;
  int threads;
  bool transforms, fractions;
  Tiling tilings[2];    // For float and double.
  double plain_cycles;  // Of direct sums, for a kernel of no special kind.
  Index program_at, slots_at, bytes;
};

bool may_widen(const FilterProblem& p) { return p.wide || is_integer(p.out); }

bool takes_shorts(const FilterProblem& p) {
  return p.x == DType::kUInt8 && (p.out == DType::kUInt8 || p.out == DType::kInt16);
}

Index product(const FilterAxis* axes, int rank) {
  return rank ? axes->length * product(axes + 1, rank - 1) : 1;
}

// A complex kernel is a sum of real ones: one for each choice of a part from each of its factors.
int real_kernels(const FilterProblem& p) {
  return 1 << p.complex_kernel * (p.separable ? p.rank : 1);
}

class Call {
 public:
  Call(const State& state, char* memory) : s_(state), p_(state.p), memory_(memory) {}

  // Filters every part of `x` with one kernel.
  int run(const Job& whole, const char* kernel, const double* cval) {
    const Index x_part = size_of(p_.x), out_part = size_of(p_.out);
    for (int k = 0; k < real_kernels(p_); ++k) {
      weights.read(p_, kernel, k, reinterpret_cast<double*>(memory_));
      if (p_.skips_border && !(weights.magnitude <= __DBL_MAX__)) return kDeclined;
      for (int i = 0; i <= p_.complex_x; ++i) {
        Job job = whole;
        const int power = i + __builtin_popcount(k);  // Of the imaginary unit.
        job.x += i * x_part, job.out += power % 2 * out_part, job.cval = cval ? cval[i] : 0;
        if (k + p_.complex_x > 1) job.writing = power & 2 ? Writing::kSubtract : Writing::kAdd;
        if (p_.interpolates) {
          if (!(__builtin_fabs(weights.sum) > 1e-8 * weights.magnitude)) return kDeclined;
          job.reading = Reading::kPresence;
          run(job);
          job.reading = Reading::kPresentValues, job.writing = Writing::kRenormalise;
        }
        if (!run(job)) return kDeclined;
      }
    }
    return kDone;
  }

  Weights weights;

 private:
  // Returns false for integers whose sums a double does not hold exactly.
  bool run(Job job) {
    const bool whole_cval = job.cval == __builtin_rint(job.cval), rounds = is_integer(p_.out);
    if (is_integer(p_.x) && (rounds || size_of(p_.x) < 4) && !p_.interpolates) {
      job.largest = max(largest_input(job, s_.rows), __builtin_fabs(job.cval));
      job.whole = weights.integral && whole_cval;
    }
    const double bound = job.cval == job.cval ? job.largest * weights.magnitude : job.cval;
    if (rounds && is_integer(p_.x) && is_integer(p_.kernel) && whole_cval && !(bound < 0x1p53)) {
      return false;
    }
    // Whether sums of so many terms are near enough to round, with this spacing of numbers near 1.
    const auto holds = [&](double terms, double spacing) {
      job.rounding = (terms + 8) * spacing;
      return !rounds || (is_integer(p_.x) && bound * job.rounding < (job.whole ? 0.5 : 2));
    };
    const Outline outline(p_, s_.rows, &weights);
    const double cycles = outline.cycles(p_, s_.rows, p_.wide ? 8 : 4);

    if (s_.transforms) {
      const bool single = !p_.wide && holds(kTransformTerms, 0x1p-23);
      const bool exact = single || holds(kTransformTerms, 0x1p-52) || !job.whole;
      const Tiling& tiling = s_.tilings[!single];
      const double own = double(s_.tiles.batch_size * tiling.pairs()) * tiling.pair_cycles;
      const bool shortcut = cycles < 0.7 * s_.plain_cycles && cycles < own + tiling.kernel_cycles;
      if (exact && !shortcut) {
        weights.expand(p_);
        const int threads = useful_threads(own, s_.threads);
        if (run_fft(job, s_.tiles, tiling, threads, memory_ + s_.slots_at)) return true;
      }
    }

    const int threads = useful_threads(cycles, s_.threads);
    if (takes_shorts(p_) && whole_cval && job.largest == 255 && job.cval >= 0) {
      if (job.whole && bound < 0x1p15) return run_as<Whole>(job, outline, threads);
      if (s_.fractions && p_.out == DType::kUInt8 && !job.whole && !weights.has_negatives &&
          weights.sum > 0 && weights.sum < 1.0001 && run_as<Fraction>(job, outline, threads)) {
        return true;
      }
    }
    const double terms = double(outline.separable ? p_.taps() : outline.terms[1]);
    if (!p_.wide && (holds(terms, 0x1p-23) || (job.whole && bound < 0x1p24))) {
      return run_as<Single>(job, outline, threads);
    }
    holds(terms, 0x1p-52);
    return run_as<Double>(job, outline, threads);
  }

  template <class A>
  bool run_as(const Job& job, const Outline& outline, int threads) const {
    const Program<A> program(job, s_.rows, outline, memory_ + s_.program_at);
    if (program.error > kFractionError) return false;
    run_direct(job, s_.rows, program, threads, memory_ + s_.slots_at);
    return true;
  }

  const State& s_;
  const FilterProblem& p_;
  char* const memory_;
};

int run(const void* state, void* const* operands) {
  const State& s = *static_cast<const State*>(state);
  const FilterProblem& p = s.p;
  const Workspace workspace(s.bytes);
  if (!workspace) return kOutOfMemory;
  Call call(s, workspace.at<char>());
  for (Index index = 0, count = product(p.varying, p.varying_rank); index < count && !interrupted();
       ++index) {
    Job job{p, call.weights, static_cast<char*>(operands[kFilterX]),
            static_cast<char*>(operands[kFilterOut])};
    job.advance(p.varying, p.varying_rank, index);
    const char* kernel = static_cast<char*>(operands[kFilterKernel]);
    for (Index axis = p.varying_rank, rest = index; axis-- > 0; rest /= p.varying[axis].length) {
      kernel += rest % p.varying[axis].length * p.varying[axis].kernel * size_of(p.kernel);
    }
    if (const int status = call.run(job, kernel, static_cast<double*>(operands[kFilterCval]))) {
      return status;
    }
  }
  return kDone;
}

const char* plan(const FilterProblem& p, const Options& options, bool transforms,
                 NativeKernel& kernel) {
  State& s = kernel.emplace<State>();
  s.p = p, s.transforms = transforms, s.fractions = options.get("fractions", 0);
  s.rows = Geometry::for_direct_sums(p, options.get("invariant", 0));
  double cycles = s.plain_cycles = Outline(p, s.rows, nullptr).cycles(p, s.rows, p.wide ? 8 : 4);
  if (takes_shorts(p)) cycles *= 0.7;
  Index slot = 0;
  for (Index word = takes_shorts(p) ? 2
                    : p.wide        ? 8
                                    : 4;
       word <= (may_widen(p) ? 8 : 4); word *= 2) {
    slot = max(slot, Blocking(s.rows, true, word).bytes);
    if ((!p.separable && p.rank > 1) || Weights::is_tiny(p))
      slot = max(slot, Blocking(s.rows, false, word).bytes);
  }
  if (transforms) {
    const Geometry& g = s.tiles = Geometry::for_transforms(p);
    for (int wide = may_widen(p); wide >= p.wide; --wide) {
      Tiling& t = s.tilings[wide] = {{g.axes[0].taps, g.axes[1].taps, g.axes[2].taps},
                                     {g.axes[0].outputs, g.axes[1].outputs, g.axes[2].outputs},
                                     4 << wide,
                                     !g.dense_x() + !g.dense_out()};
      if (!t.choose(options.get("tile", kMaxTileSide))) return "the kernel is too large";
      cycles = double(g.batch_size * t.pairs()) * t.pair_cycles + t.kernel_cycles;
      slot = max(slot, t.bytes);
    }
  }
  s.threads = useful_threads(cycles, options.threads);
  Arena<char> arena{};
  arena.take(Weights::size(p, transforms) * sizeof(double));
  s.program_at = arena.take(Program<Double>::bytes(p));
  s.slots_at = arena.take(slot * s.threads);
  kernel.run = run;
  kernel.workspace = s.bytes = arena.size;
  const Index jobs = product(p.varying, p.varying_rank) * real_kernels(p)
                     << (p.complex_x + p.interpolates);
  kernel.estimate = double(jobs) * cycles / s.threads * kCycleSeconds;
  return nullptr;
}

}  // namespace
}  // namespace filter

const char* plan_linear_filter_direct(const FilterProblem& p, const Options& options,
                                      NativeKernel& kernel) {
  return filter::plan(p, options, false, kernel);
}

const char* plan_linear_filter_fft(const FilterProblem& p, const Options& options,
                                   NativeKernel& kernel) {
  return filter::plan(p, options, true, kernel);
}

}  // namespace heurcache::HC_ISA

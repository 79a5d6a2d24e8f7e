#include "filter/fft.h"

#include "filter/rows.h"
#include "fourier/correlate.h"

namespace heurcache::HC_ISA::filter {
namespace {

// Where the present weights are a smaller share of all than this, dividing by their sum would
// magnify a transform's error too much.
constexpr double kLeastShare = 1.0 / 32;

template <class T>
struct RowSignal final : Signal<T> {
  RowSignal(const Job& job, const Geometry& g) : rows{job, g} {
    this->kernel_identity = job.weights.full;
    this->skips_zeros = job.p.skips_zeros;
    // Then a sum of exactly zero means that nothing is present.
    if (job.reading == Reading::kPresence) this->least = T(job.weights.magnitude * 0x1p-30);
  }

  void read_kernel(T* target) const override {
    const Job& job = rows.job;
    convert(DType::kFloat64, reinterpret_cast<char*>(job.weights.full), 1, job.p.terms(), target);
  }

  const T* input_at(const Index* at, Index count) const override {
    const Index x = at[2] - rows.g.axes[2].before;
    if (rows.job.p.x != kTypeOf<T> || rows.job.reading != Reading::kValues || !rows.g.dense_x() ||
        x < 0 || x + count > rows.g.axes[2].length) {
      return nullptr;
    }
    const T* row = reinterpret_cast<const T*>(rows.source(at[0], at[1]));
    return row ? row + x : nullptr;
  }

  T* result_at(const Index* at) const override {
    return rows.writes_in_place() ? reinterpret_cast<T*>(rows.result(at[0], at[1], at[2]))
                                  : nullptr;
  }

  void read(const Index* at, Index count, T* target) const override {
    rows.read(rows.source(at[0], at[1]), at[2], count, target);
  }

  void write(const Index* at, Index count, T* sums, T* spare) const override {
    char* target = rows.result(at[0], at[1], at[2]);
    const T least = T(rows.job.weights.magnitude * kLeastShare);
    for (Index i = 0; rows.job.writing == Writing::kRenormalise && i < count; ++i) {
      T& present = reinterpret_cast<T*>(target)[i * rows.g.axes[2].out];
      if (present < least && present > -least && present != 0) {
        sum_directly(at, i, sums[i], present, spare);
      }
    }
    rows.write(sums, count, target);
  }

  void sum_directly(const Index* at, Index column, T& sum, T& present, T* buffer) const {
    Job plain = rows.job;
    plain.reading = Reading::kValues;
    const Rows<T> values{plain, rows.g};
    const FilterAxis* axes = rows.g.axes;
    const double* weight = plain.weights.full;
    double total = 0, share = 0;
    for (Index z = 0; z < axes[0].taps; ++z) {
      for (Index y = 0; y < axes[1].taps; ++y, weight += axes[2].taps) {
        values.read(values.source(at[0] + z, at[1] + y), at[2] + column, axes[2].taps, buffer);
        for (Index x = 0; x < axes[2].taps; ++x) {
          if (buffer[x] != buffer[x] || (weight[x] == 0 && plain.p.skips_zeros)) continue;
          total += weight[x] * buffer[x], share += weight[x];
        }
      }
    }
    sum = T(total / share), present = share != 0;
  }

  const Rows<T> rows;
};

template <class T>
bool run(const Job& job, const Geometry& g, const Tiling& tiling, int threads, char* slots) {
  // Interleaved images go through each tile together, while it is in the cache.
  const Index images = g.batch_size, pairs = tiling.pairs();
  const bool interleaved = g.batch_rank && __builtin_llabs(g.batch[g.batch_rank - 1].out) <
                                               __builtin_llabs(g.axes[2].out);
  const Index together = interleaved ? g.batch[g.batch_rank - 1].length : 1;
  return for_pairs<T>(tiling, threads, slots, images * pairs, [&](Index item, char* memory) {
    Job one = job;
    one.advance(g.batch, g.batch_rank, item / (together * pairs) * together + item % together);
    correlate_pair(tiling, RowSignal<T>(one, g), item / together % pairs, memory);
  });
}

}  // namespace

bool run_fft(const Job& job, const Geometry& g, const Tiling& tiling, int threads, char* slots) {
  return (tiling.word == 4 ? run<float> : run<double>)(job, g, tiling, threads, slots);
}

}  // namespace heurcache::HC_ISA::filter

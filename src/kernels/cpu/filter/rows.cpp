#include "filter/rows.h"

#include <limits>

#include "runtime/thread_pool.h"

namespace heurcache::HC_ISA::filter {
namespace {

// Calls body with a value of the type. 16-bit floats are left to simd/block.h.
template <class Body>
HC_INLINE void with_type(DType dtype, const Body& body) {
  switch (dtype) {
    case DType::kBool:
    case DType::kUInt8:
      return body(std::uint8_t{});
    case DType::kInt8:
      return body(std::int8_t{});
    case DType::kInt16:
      return body(std::int16_t{});
    case DType::kUInt16:
      return body(std::uint16_t{});
    case DType::kInt32:
      return body(std::int32_t{});
    case DType::kUInt32:
      return body(std::uint32_t{});
    case DType::kInt64:
      return body(std::int64_t{});
    case DType::kUInt64:
      return body(std::uint64_t{});
    case DType::kFloat32:
      return body(float{});
    default:
      return body(double{});
  }
}

HC_INLINE bool is_half(DType dtype) {
  return dtype == DType::kFloat16 || dtype == DType::kBFloat16;
}

// Calls body(i) for each vector of `count` elements. The last moves back to end with them.
template <int kStep, class Body>
HC_INLINE void for_vectors(Index count, const Body& body) {
  for (Index i = 0; i < count - kStep; i += kStep) body(i);
  body(count - kStep);
}

template <class T, class Stored>
HC_INLINE Vector<T> load_as(const Stored* source) {
  if constexpr (sizeof(Stored) < 4 && std::is_same_v<T, float>) {
    return __builtin_convertvector(extend(source), Floats);
#if defined(__AVX512BW__) && HC_VECTOR_BYTES == 64
  } else if constexpr (std::is_same_v<T, Short>) {
    return Vector<T>(_mm512_cvtepu8_epi16(_mm256_loadu_si256((const __m256i*)source)));
#elif defined(__AVX2__) && HC_VECTOR_BYTES == 32
  } else if constexpr (std::is_same_v<T, Short>) {
    return Vector<T>(_mm256_cvtepu8_epi16(_mm_loadu_si128((const __m128i*)source)));
#endif
  } else {
    Vector<Stored, kLanesOf<T>> stored;
    __builtin_memcpy(&stored, source, sizeof stored);
    return __builtin_convertvector(stored, Vector<T>);
  }
}

template <class T, class Stored, class Finish>
HC_INLINE void read_run(const Stored* source, Index stride, Index count, T* target,
                        const Finish& finish) {
  if (stride == 1 && count >= kLanesOf<T>) {
    const auto move = [&](Index i) HC_LAMBDA { store(target + i, finish(load_as<T>(source + i))); };
    // Stores that straddle cache lines cost more than such loads.
    const Index skip = -std::uintptr_t(target) % kVectorBytes / sizeof(T);
    move(0);
    for_vectors<kLanesOf<T>>(count - skip, [&](Index i) HC_LAMBDA { move(skip + i); });
  } else {
    for (Index i = 0; i < count; ++i) target[i] = T(finish(T(source[i * stride])));
  }
}

// Where a position outside [0, length) leads, or -1 for `cval`.
HC_INLINE Index extended(Border border, Index at, Index length) {
  if (at >= 0 && at < length) return at;
  if (border == Border::kConstant) return -1;
  if (border == Border::kNearest || length == 1) return at < 0 ? 0 : length - 1;
  const Index period =
      border == Border::kWrap ? length : 2 * length - 2 * (border == Border::kMirror);
  if (at < -period || at >= period) at %= period;
  if (at < 0) at += period;
  return at < length ? at : period - at - (border == Border::kReflect);
}

// Rounds to nearest, with ties to even. Magnitudes must be below 2^31.
HC_INLINE Ints nearest(Floats value) {
#if defined(__AVX512F__) && HC_VECTOR_BYTES == 64
  return Ints(_mm512_maskz_cvtps_epi32(0xffff, value));
#elif defined(__AVX2__) && HC_VECTOR_BYTES == 32
  return Ints(_mm256_cvtps_epi32(value));
#else
  // Floats from 2^23 on are whole.
  const Floats shift = value < 0 ? splat(-0x1p23f) : splat(0x1p23f);
  const Floats whole = value * shift < 0x1p46f ? value + shift - shift : value;
  return __builtin_convertvector(whole, Ints);
#endif
}

// Stores `count` vectors' lanes, which `narrowed(i, place)` writes to adjacent elements.
template <int kStep, class Stored, class Narrowed>
HC_INLINE void write_run(Stored* target, Index stride, Index count, const Narrowed& narrowed) {
  if (stride == 1 && count >= kStep) {
    return for_vectors<kStep>(count, [&](Index i) HC_LAMBDA { narrowed(i, target + i); });
  }
  for (Index i = 0; i < count; i += kStep) {
    Stored some[kStep];
    narrowed(i, some);
    for (Index j = i; j < min<Index>(i + kStep, count); ++j) target[j * stride] = some[j - i];
  }
}

// The sums are finite and below 2^24, or they would be doubles.
template <class Stored>
void write_integers(const Job& job, const float* sums, Index count, Stored* target, Index stride) {
  const auto put = [](Stored* place, Ints value) HC_LAMBDA {
    if constexpr (sizeof(Stored) < 4) {
      truncate(place, value);
    } else {
      const auto wide = __builtin_convertvector(value, Vector<Stored, kLanes>);
      __builtin_memcpy(place, &wide, sizeof wide);
    }
  };
  if (job.p.truncates && !job.whole) {
    const float rounding = float(job.rounding);
    return write_run<kLanes>(target, stride, count, [&](Index i, Stored* place) HC_LAMBDA {
      const Floats sum = load(sums + i),
                   slack = min(max(sum * rounding, splat(-0.5f)), splat(0.5f));
      put(place, __builtin_convertvector(sum + slack, Ints));
    });
  }
  constexpr double kLeast = double(std::numeric_limits<Stored>::min());
  constexpr double kMost = double(std::numeric_limits<Stored>::max());
  const Ints least = splat(std::int32_t(job.p.truncates ? -0x1p30 : max(kLeast, -0x1p30)));
  const Ints most = splat(std::int32_t(job.p.truncates ? 0x1p30 : min(kMost, 0x1p30)));
  write_run<kLanes>(target, stride, count, [&](Index i, Stored* place) HC_LAMBDA {
    put(place, min(max(nearest(load(sums + i)), least), most));
  });
}

// A NaN gives 0, as does a sum that is too large to wrap.
template <class Stored>
void write_integers(const Job& job, const double* sums, Index count, Stored* target, Index stride) {
  constexpr Stored kLeast = std::numeric_limits<Stored>::min();
  constexpr Stored kMost = std::numeric_limits<Stored>::max();
  const bool truncates = job.p.truncates, rounds = !truncates || job.whole;
  const double rounding = job.rounding;
  for (Index i = 0; i < count; ++i, target += stride) {
    const double sum =
        rounds ? __builtin_rint(sums[i]) : sums[i] + min(max(sums[i] * rounding, -0.5), 0.5);
    if (truncates) {
      *target = !(sum >= -0x1p63 && sum < 0x1p64) ? 0
                : sum < 0x1p63                    ? Stored(std::int64_t(sum))
                                                  : Stored(std::uint64_t(sum));
    } else {
      *target = sum >= double(kMost)    ? kMost
                : sum <= double(kLeast) ? kLeast
                : sum == sum            ? Stored(sum)
                                        : 0;
    }
  }
}

template <class T>
void combine(const Job& job, const T* sums, Index count, T* target, Index stride) {
  const T total = T(job.weights.sum), none = T(__builtin_nan(""));
  const auto apply = [&](const auto& function) HC_LAMBDA {
    Index i = 0;
    for (; stride == 1 && i + kLanesOf<T> <= count; i += kLanesOf<T>) {
      store(target + i, function(load(target + i), load(sums + i)));
    }
    for (; i < count; ++i) target[i * stride] = function(target[i * stride], sums[i]);
  };
  if (job.writing == Writing::kRenormalise) {
    return apply(
        [=](auto present, auto sum) { return present == 0 ? none : sum * (total / present); });
  }
  const T sign = job.writing == Writing::kAdd ? 1 : -1;
  apply([=](auto earlier, auto sum) { return earlier + sign * sum; });
}

template <class T>
void write_sums(const Rows<T>& rows, const T* sums, Index count, char* target, Index stride) {
  const Job& job = rows.job;
  if constexpr (std::is_same_v<T, Short>) {
    using Signed = Vector<std::int16_t>;
    if (job.p.out == DType::kInt16) {
      for (Index i = 0; i < count; ++i) reinterpret_cast<Short*>(target)[i * stride] = sums[i];
      return;
    }
    const FixedPoint fixed = rows.fixed;
    const bool wraps = job.p.truncates && job.whole;
    const Signed least = splat<std::int16_t>(wraps ? -32767 : 0);
    const Signed most = splat<std::int16_t>(wraps ? 32767 : 255);
    write_run<kLanesOf<T>>(target, stride, count, [&](Index i, char* place) HC_LAMBDA {
      const Signed sum = Signed(load(sums + i) + fixed.offset) >> fixed.output_shift;
      const Signed value = min(max(sum, least), most);
#if defined(__AVX512BW__) && HC_VECTOR_BYTES == 64
      const __m256i bytes = _mm512_maskz_cvtepi16_epi8(~0u, __m512i(value));
#else
      const auto bytes = __builtin_convertvector(value, Vector<std::uint8_t, kLanesOf<T>>);
#endif
      __builtin_memcpy(place, &bytes, sizeof bytes);
    });
  } else if (job.writing != Writing::kStore) {
    combine(job, sums, count, reinterpret_cast<T*>(target), stride);
  } else if (is_half(job.p.out)) {
    write_block(sums, 0, 1, count, {target, job.p.out, 0, stride});
  } else {
    with_type(job.p.out, [&](auto value) HC_LAMBDA {
      using Stored = decltype(value);
      Stored* place = reinterpret_cast<Stored*>(target);
      if constexpr (std::is_integral_v<Stored>) {
        write_integers(job, sums, count, place, stride);
      } else if (stride == 1) {
        convert(kTypeOf<T>, reinterpret_cast<const char*>(sums), 1, count, place);
      } else {
        for (Index i = 0; i < count; ++i) place[i * stride] = Stored(sums[i]);
      }
    });
    for (Index i = 0; job.p.out == DType::kBool && i < count; ++i) {
      target[i * stride] = target[i * stride] != 0;
    }
  }
}

template <class T>
HC_INLINE void read_values(const Rows<T>& rows, const char* source, Index stride, Index count,
                           T* target) {
  if constexpr (std::is_same_v<T, Short>) {
    const Short scale = Short(1 << rows.fixed.input_shift);
    read_run(reinterpret_cast<const std::uint8_t*>(source), stride, count, target,
             [=](auto value) HC_LAMBDA { return value * scale; });
  } else {
    convert(rows.job.p.x, source, stride, count, target);
  }
}

template <class T>
void read_pixels(const Rows<T>& rows, const char* row, Index x, Index count, T* target) {
  const Geometry& g = rows.g;
  const Index channels = g.channel.length, word = size_of(rows.job.p.x), pixel = g.axes[2].x;
  row += x * pixel * word;
  if (channels == 1) return read_values(rows, row, pixel, count, target);
  if (g.dense_x()) return read_values(rows, row, 1, count * channels, target);
  constexpr Index kPiece = 128;
  T piece[kPiece];
  for (Index done = 0; done < count; done += kPiece) {
    const Index size = min(kPiece, count - done);
    for (Index c = 0; c < channels; ++c) {
      read_values(rows, row + (done * pixel + c * g.channel.x) * word, pixel, size, piece);
      for (Index i = 0; i < size; ++i) target[(done + i) * channels + c] = piece[i];
    }
  }
}

}  // namespace

template <class T>
void convert(DType dtype, const char* source, Index stride, Index count, T* target) {
  if (is_half(dtype)) {
    return read_block({const_cast<char*>(source), dtype, 0, stride}, 1, count, target, 0);
  }
  with_type(dtype, [&](auto value) HC_LAMBDA {
    read_run(reinterpret_cast<const decltype(value)*>(source), stride, count, target,
             [](auto same) HC_LAMBDA { return same; });
  });
}

template <class T>
const char* Rows<T>::source(Index z, Index y) const {
  const FilterAxis &deep = g.axes[0], &down = g.axes[1];
  z = extended(deep.border, z - deep.before, deep.length);
  y = extended(down.border, y - down.before, down.length);
  return (z | y) < 0 ? nullptr : job.x + (z * deep.x + y * down.x) * size_of(job.p.x);
}

template <class T>
void Rows<T>::read(const char* row, Index x, Index count, T* target) const {
  const FilterAxis& along = g.axes[2];
  const Index channels = g.channel.length;
  const T cval = std::is_same_v<T, Short> ? T(job.cval * (1 << fixed.input_shift)) : T(job.cval);
  x -= along.before;
  // The pixels from `first` to `last` lie inside the row.
  const Index first = row ? min(max<Index>(-x, 0), count) : 0;
  const Index last = row ? max(min(along.length - x, count), first) : 0;
  if (first < last) read_pixels(*this, row, x + first, last - first, target + first * channels);
  const auto extend_over = [&](Index begin, Index end) HC_LAMBDA {
    if (!row || along.border == Border::kConstant) {
      for (Index i = begin * channels; i < end * channels; ++i) target[i] = cval;
      return;
    }
    // Usually it is one reflection of pixels that have just been read.
    const Index near = extended(along.border, x + begin, along.length) - x;
    const Index far = extended(along.border, x + end - 1, along.length) - x;
    if (along.border != Border::kWrap && near - far == end - 1 - begin && far >= first &&
        near < last) {
      for (Index c = 0; c < channels; ++c) {
        T *to = target + begin * channels + c, *from = target + near * channels + c;
        for (Index i = 0; i < (end - begin) * channels; i += channels) to[i] = from[-i];
      }
      return;
    }
    for (Index i = begin; i < end; ++i) {
      const Index from = extended(along.border, x + i, along.length) - x;
      if (from < first || from >= last) {
        read_pixels(*this, row, x + from, 1, target + i * channels);
      } else if (channels == 1) {
        target[i] = target[from];
      } else {
        for (Index c = 0; c < channels; ++c) target[i * channels + c] = target[from * channels + c];
      }
    }
  };
  if (first) extend_over(0, first);
  if (last < count) extend_over(last, count);
  if (job.reading == Reading::kValues) return;
  const bool presence = job.reading == Reading::kPresence;
  for (Index i = 0; i < count * channels; i += kLanesOf<T>) {
    const Vector<T> value = load(target + i);
    store(target + i, value != value ? Vector<T>{} : presence ? splat(T(1)) : value);
  }
}

template <class T>
void Rows<T>::write(T* sums, Index count, char* target) const {
  const Index channels = g.channel.length, word = size_of(job.p.out), pixel = g.axes[2].out;
  if (channels == 1) return write_sums(*this, sums, count, target, pixel);
  if (g.dense_out()) return write_sums(*this, sums, count * channels, target, 1);
  constexpr Index kPiece = 128;
  T piece[kPiece] = {};
  for (Index done = 0; done < count; done += kPiece) {
    const Index size = min(kPiece, count - done);
    for (Index c = 0; c < channels; ++c) {
      for (Index i = 0; i < size; ++i) piece[i] = sums[(done + i) * channels + c];
      write_sums(*this, piece, size, target + (done * pixel + c * g.channel.out) * word, pixel);
    }
  }
}

double largest_input(const Job& job, const Geometry& g) {
  const DType dtype = job.p.x;
  if (size_of(dtype) < 4) {
    const bool has_sign = dtype == DType::kInt8 || dtype == DType::kInt16;
    const int bits = dtype == DType::kBool ? 1 : 8 * int(size_of(dtype));
    return has_sign ? 1 << (bits - 1) : (1 << bits) - 1;
  }
  constexpr Index kPiece = 16;
  double piece[kPiece * kMostChannels + kLanes], largest = 0;
  const Index pixels = kPiece * kMostChannels / g.channel.length;
  for (Index i = 0; i < g.batch_size * g.axes[0].length; ++i) {
    Job one = job;
    one.advance(g.batch, g.batch_rank, i / g.axes[0].length);
    const Rows<double> rows{one, g};
    for (Index y = 0; y < g.axes[1].length; ++y) {
      const char* row = rows.source(i % g.axes[0].length + g.axes[0].before, y + g.axes[1].before);
      for (Index x = 0; x < g.axes[2].length && !interrupted(); x += pixels) {
        const Index count = min(pixels, g.axes[2].length - x), size = count * g.channel.length;
        read_pixels(rows, row, x, count, piece);
        store(piece + size, Vector<double>{});
        Vector<double> top{};
        for (Index j = 0; j < size; j += kLanes / 2)
          top = max(top, max(load(piece + j), -load(piece + j)));
        for (int lane = 0; lane < kLanes / 2; ++lane) largest = max(largest, top[lane]);
      }
    }
  }
  return largest;
}

template void convert(DType, const char*, Index, Index, float*);
template void convert(DType, const char*, Index, Index, double*);
template struct Rows<float>;
template struct Rows<double>;
template struct Rows<Short>;

}  // namespace heurcache::HC_ISA::filter

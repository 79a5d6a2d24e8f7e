#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>

#include "driver.h"

namespace heurcache::test {
namespace {

constexpr char kPoison = 0x7b;

std::uint64_t random_state;

template <class T>
T read(const char* place) {
  T value;
  std::memcpy(&value, place, sizeof value);
  return value;
}

template <class T>
void write(char* place, T value) {
  std::memcpy(place, &value, sizeof value);
}

double from_half(unsigned bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const double magnitude = exponent == 31 ? (fraction ? NAN : INFINITY)
                           : exponent     ? std::ldexp(1024 + fraction, exponent - 25)
                                          : std::ldexp(fraction, -24);
  return bits >> 15 ? -magnitude : magnitude;
}

// The value must be one that the type has.
std::uint16_t to_half(double value) {
  if (std::isnan(value)) return 0x7e00;
  const double magnitude = std::fabs(value);
  const int sign = std::signbit(value) << 15;
  if (std::isinf(value)) return sign | 0x7c00;
  const int exponent = magnitude < 0x1p-14 ? -14 : std::ilogb(magnitude);
  return sign | (((exponent + 14) << 10) + int(std::ldexp(magnitude, 10 - exponent)));
}

double round_to(double value, int digits, int lowest_exponent, double largest) {
  if (!std::isfinite(value) || value == 0) return value;
  const int unit = std::max(std::ilogb(value), lowest_exponent) - digits + 1;
  const double nearest = std::ldexp(std::nearbyint(std::ldexp(value, -unit)), unit);
  return std::fabs(nearest) > largest ? value * INFINITY : nearest;
}

}  // namespace

void restart_random() { random_state = 1; }

Index random_between(Index low, Index high) {
  random_state = random_state * 6364136223846793005u + 1442695040888963407u;
  return low + Index(random_state >> 24) % (high - low + 1);
}

double rounded(double value, DType dtype) {
  if (dtype == DType::kFloat16) return round_to(value, 11, -14, 65504);
  if (dtype == DType::kBFloat16) return round_to(value, 8, -126, 0x1.fep127);
  return dtype == DType::kFloat32 ? float(value) : value;
}

Guarded::Guarded(Index bytes, bool at_start) : size(bytes) {
  const Index page = sysconf(_SC_PAGESIZE), usable = (bytes + page - 1) / page * page;
  mapped_ = usable + 2 * page;
  mapping_ =
      static_cast<char*>(mmap(nullptr, mapped_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (mapping_ == MAP_FAILED || mprotect(mapping_ + page, usable, PROT_READ | PROT_WRITE))
    std::abort();
  data = mapping_ + page + (at_start ? 0 : usable - bytes);
}

Guarded::~Guarded() { munmap(mapping_, mapped_); }

Operand::Operand(DType dtype, const std::vector<Index>& shape, const Layout& layout)
    : memory_(lay_out(dtype, shape, layout), one_in(4)) {
  const Index lowest = *std::min_element(offsets_.begin(), offsets_.end());
  data = memory_.data - lowest;
  poison();
  for (Index i = 0; i < size(); ++i) {
    const double value = double(random_between(-(1 << 30), 1 << 30));
    set(i, dtype == DType::kInt32 ? value / (1 << 15) : is_integer(dtype) ? value : value / 1.1e9);
  }
}

Index Operand::lay_out(DType dtype, const std::vector<Index>& shape, const Layout& layout) {
  tensor.dtype = dtype, tensor.ndim = int(shape.size());
  Index stride = layout.irregular && one_in(3) ? 2 : 1;
  for (auto axis = layout.order.rbegin(); axis != layout.order.rend(); ++axis) {
    tensor.shape[*axis] = shape[*axis];
    if (layout.broadcast >> *axis & 1) continue;
    tensor.strides[*axis] = layout.irregular && one_in(4) ? -stride : stride;
    stride = stride * shape[*axis] + (layout.irregular ? random_between(0, 2) : 0);
  }
  offsets_ = {0};
  for (int axis = 0; axis < tensor.ndim; ++axis) {
    std::vector<Index> finer;
    for (Index offset : offsets_) {
      for (Index i = 0; i < shape[axis]; ++i) {
        finer.push_back(offset + i * tensor.strides[axis] * size_of(dtype));
      }
    }
    offsets_.swap(finer);
  }
  const auto [lowest, highest] = std::minmax_element(offsets_.begin(), offsets_.end());
  return *highest - *lowest + size_of(dtype);
}

double Operand::get(Index element) const {
  const char* place = static_cast<char*>(data) + offsets_[element];
  switch (tensor.dtype) {
    case DType::kFloat32:
      return read<float>(place);
    case DType::kFloat64:
      return read<double>(place);
    case DType::kFloat16:
      return from_half(read<std::uint16_t>(place));
    case DType::kBFloat16: {
      const std::uint32_t bits = std::uint32_t{read<std::uint16_t>(place)} << 16;
      return read<float>(reinterpret_cast<const char*>(&bits));
    }
    case DType::kInt16:
      return read<std::int16_t>(place);
    case DType::kInt8:
      return read<std::int8_t>(place);
    case DType::kBool:
    case DType::kUInt8:
      return read<std::uint8_t>(place);
    default:
      return read<std::int32_t>(place);
  }
}

void Operand::set(Index element, double value) {
  char* place = static_cast<char*>(data) + offsets_[element];
  value = rounded(value, tensor.dtype);
  switch (tensor.dtype) {
    case DType::kFloat32:
      return write(place, float(value));
    case DType::kFloat64:
      return write(place, value);
    case DType::kInt16:
      return write(place, std::int16_t(Index(value)));
    case DType::kFloat16:
      return write(place, to_half(value));
    case DType::kBFloat16: {
      const float single = float(value);
      const auto bits = read<std::uint32_t>(reinterpret_cast<const char*>(&single));
      return write(place, std::uint16_t(bits >> 16));
    }
    case DType::kBool:
      return write(place, value > 0);
    case DType::kInt32:
      return write(place, std::int32_t(value));
    default:
      return write(place, std::uint8_t(Index(value)));
  }
}

std::vector<double> Operand::values() const {
  std::vector<double> all(size());
  for (Index i = 0; i < size(); ++i) all[i] = get(i);
  return all;
}

std::string Operand::describe() const {
  std::string text = kDTypeNames[int(tensor.dtype)];
  for (int axis = 0; axis < tensor.ndim; ++axis) {
    text += (axis ? ", " : "[") + std::to_string(tensor.shape[axis]) + " by " +
            std::to_string(tensor.strides[axis]);
  }
  return text + "] ";
}

void Operand::poison() { std::memset(memory_.data, kPoison, memory_.size); }

bool Operand::gaps_intact() const {
  const Index element = size_of(tensor.dtype), start = static_cast<char*>(data) - memory_.data;
  if (memory_.size == size() * element) return true;
  std::string copy(memory_.data, memory_.size);
  for (Index offset : offsets_) std::memset(&copy[start + offset], kPoison, element);
  return copy.find_first_not_of(kPoison) == std::string::npos;
}

}  // namespace heurcache::test

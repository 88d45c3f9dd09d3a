// What formulas are written in. A formula is a template on a value type V, which a backend chooses:
// float, double, a Wrapping integer, or a vector of floats (backend/cpu/simd/simd-inl.h). It may
// use constants written V(0.5), + - *, Select, IsNan, Max, Min, Abs, Sign, Floor, Round and Pow;
// for floating types also /, comparisons and the other functions below. It chooses with Select,
// because a vector cannot branch.
#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>

// Marks a function of V. It must be inlined to take on the instruction set of the loop around it.
#ifdef __CUDACC__
#define TALLY_FORMULA __host__ __device__ __forceinline__
#else
#define TALLY_FORMULA [[gnu::always_inline]] inline
#endif

namespace tally::internal {

template <std::floating_point T>
TALLY_FORMULA T Select(bool condition, T if_true, T if_false) {
  return condition ? if_true : if_false;
}

template <std::floating_point T>
TALLY_FORMULA bool IsNan(T x) {
  return std::isnan(x);
}

// Where either is NaN, these two give `a`.
template <std::floating_point T>
TALLY_FORMULA T Max(T a, T b) {
  return a < b ? b : a;
}

template <std::floating_point T>
TALLY_FORMULA T Min(T a, T b) {
  return b < a ? b : a;
}

template <std::floating_point T>
TALLY_FORMULA T Abs(T x) {
  return std::abs(x);
}

// It is 0 for NaN.
template <std::floating_point T>
TALLY_FORMULA T Sign(T x) {
  return static_cast<T>((x > 0) - (x < 0));
}

template <std::floating_point T>
TALLY_FORMULA T Floor(T x) {
  return std::floor(x);
}

// A half goes to the even neighbour.
template <std::floating_point T>
TALLY_FORMULA T Round(T x) {
  return std::rint(x);
}

template <std::floating_point T>
TALLY_FORMULA T Sqrt(T x) {
  return std::sqrt(x);
}

template <std::floating_point T>
TALLY_FORMULA T Exp(T x) {
  return std::exp(x);
}

// Exp(x) - 1, for x up to 0.
template <std::floating_point T>
TALLY_FORMULA T Expm1(T x) {
  return std::expm1(x);
}

template <std::floating_point T>
TALLY_FORMULA T Log(T x) {
  return std::log(x);
}

template <std::floating_point T>
TALLY_FORMULA T Log1p(T x) {
  return std::log1p(x);
}

template <std::floating_point T>
TALLY_FORMULA T Pow(T base, T exponent) {
  return std::pow(base, exponent);
}

template <std::floating_point T>
TALLY_FORMULA T Tanh(T x) {
  return std::tanh(x);
}

template <std::floating_point T>
TALLY_FORMULA T Sin(T x) {
  return std::sin(x);
}

template <std::floating_point T>
TALLY_FORMULA T Cos(T x) {
  return std::cos(x);
}

template <std::floating_point T>
TALLY_FORMULA T Erf(T x) {
  return std::erf(x);
}

template <std::floating_point T>
TALLY_FORMULA T Erfc(T x) {
  return std::erfc(x);
}

// An integer whose arithmetic wraps around, where that of a signed type would be undefined.
template <typename T>
class Wrapping {
 public:
  // `number` is whole, and within the range of int64_t.
  template <typename Number>
  TALLY_FORMULA explicit Wrapping(Number number) : bits_(static_cast<int64_t>(number)) {}
  TALLY_FORMULA explicit operator T() const { return static_cast<T>(bits_); }

  TALLY_FORMULA Wrapping operator+(Wrapping other) const { return Wrapping(bits_ + other.bits_); }
  TALLY_FORMULA Wrapping operator-(Wrapping other) const { return Wrapping(bits_ - other.bits_); }
  TALLY_FORMULA Wrapping operator*(Wrapping other) const { return Wrapping(bits_ * other.bits_); }
  TALLY_FORMULA Wrapping operator-() const { return Wrapping(-bits_); }

  TALLY_FORMULA friend Wrapping Select(bool condition, Wrapping if_true, Wrapping if_false) {
    return condition ? if_true : if_false;
  }
  TALLY_FORMULA friend bool IsNan(Wrapping /*x*/) { return false; }
  TALLY_FORMULA friend Wrapping Max(Wrapping a, Wrapping b) {
    return a.value() < b.value() ? b : a;
  }
  TALLY_FORMULA friend Wrapping Min(Wrapping a, Wrapping b) {
    return b.value() < a.value() ? b : a;
  }
  TALLY_FORMULA friend Wrapping Abs(Wrapping x) { return x.value() < 0 ? -x : x; }
  TALLY_FORMULA friend Wrapping Sign(Wrapping x) {
    return Wrapping((x.value() > 0) - (x.value() < 0));
  }
  TALLY_FORMULA friend Wrapping Floor(Wrapping x) { return x; }
  TALLY_FORMULA friend Wrapping Round(Wrapping x) { return x; }

  // The fraction that a negative exponent gives is cut off.
  TALLY_FORMULA friend Wrapping Pow(Wrapping base, Wrapping exponent) {
    if (exponent.value() < 0 && Abs(base).value() != 1) return Wrapping(0);
    Wrapping power(1);
    for (auto rest = static_cast<uint64_t>(exponent.value()); rest != 0; rest /= 2) {
      if (rest % 2 != 0) power = power * base;
      base = base * base;
    }
    return power;
  }

 private:
  TALLY_FORMULA int64_t value() const { return static_cast<T>(bits_); }

  uint64_t bits_;
};

}  // namespace tally::internal

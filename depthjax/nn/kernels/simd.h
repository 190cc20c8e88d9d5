// Vectors of floats, in the vector extensions that GCC and Clang share.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

// The tests set DEPTHJAX_LANES, to run the code of other CPUs' vector widths on this one.
#ifndef DEPTHJAX_LANES
#if defined(__AVX512F__)
#define DEPTHJAX_LANES 16
#elif defined(__AVX__)
#define DEPTHJAX_LANES 8
#else
#define DEPTHJAX_LANES 4
#endif
#endif

// Arrays of vectors stay in registers only if their loops are unrolled and their functions inlined.
#define UNROLL _Pragma("GCC unroll 16")
#define ALWAYS_INLINE __attribute__((always_inline))

namespace depthjax {

using Index = std::ptrdiff_t;

constexpr Index kLanes = DEPTHJAX_LANES;
constexpr Index kCacheLine = 16;  // in floats
#if DEPTHJAX_LANES == 16 || defined(__aarch64__)
constexpr int kVectorRegisters = 32;
#else
constexpr int kVectorRegisters = 16;
#endif

using Vector = float __attribute__((vector_size(kLanes * sizeof(float))));
using ShortVector = float __attribute__((vector_size(4 * sizeof(float))));

constexpr Index divide_up(Index value, Index divisor) { return (value + divisor - 1) / divisor; }
constexpr Index round_up(Index value, Index unit) { return divide_up(value, unit) * unit; }

// Returns a stride of at least `length` floats that is an odd number of cache lines. Rows that are
// a power of two apart would compete for the same few sets of the cache.
constexpr Index staggered(Index length) { return round_up(length, kCacheLine) | kCacheLine; }

template <class Value>
ALWAYS_INLINE inline Value load(const float* from) {
  Value value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class Value>
ALWAYS_INLINE inline void store(void* to, Value value) {
  std::memcpy(to, &value, sizeof value);
}

template <class Value>
ALWAYS_INLINE inline void add_to(float* to, Value value) {
  store(to, load<Value>(to) + value);
}

// The vector extensions have no square root, but the compiler turns this loop into one instruction.
template <class Value>
ALWAYS_INLINE inline Value square_root(Value value) {
  float lanes[sizeof(Value) / sizeof(float)];
  store(lanes, value);
  for (float& lane : lanes) lane = std::sqrt(lane);
  return load<Value>(lanes);
}

// Covers `count` floats with whole vectors, then short vectors, then single floats. Each call of
// `body(index, zero)` gets the index of its first float, and a zero of the type to compute with.
template <class Body>
ALWAYS_INLINE inline void for_each_vector(Index count, Body body) {
  Index index = 0;
  for (; index + kLanes <= count; index += kLanes) body(index, Vector{});
  if constexpr (kLanes > 4) {
    for (; index + 4 <= count; index += 4) body(index, ShortVector{});
  }
  for (; index < count; ++index) body(index, 0.0f);
}

}  // namespace depthjax

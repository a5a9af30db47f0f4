// Vectors of floats, as wide as the CPU's, in the portable notation of GCC and Clang.
#pragma once
#include <cstdint>
#include <utility>

using Index = int64_t;
using Bits = uint32_t;

#ifndef MEMLAB_LANES  // the tests set it, to run every width on one machine
#if defined(__AVX512F__)
#define MEMLAB_LANES 16
#elif defined(__AVX__)
#define MEMLAB_LANES 8
#else
#define MEMLAB_LANES 4
#endif
#endif
constexpr int LANES = MEMLAB_LANES;

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int Ints __attribute__((vector_size(4 * LANES)));
typedef Bits BitLanes __attribute__((vector_size(4 * LANES)));

#define FOR(i, n) for (Index i = 0, i##_end = (n); i < i##_end; ++i)
#define STEP(i, n, step) for (Index i = 0, i##_end = (n); i < i##_end; i += (step))
#define UNROLLED(i, n) _Pragma("GCC unroll 16") for (int i = 0; i < (n); ++i)
#define INLINE static inline __attribute__((always_inline))

INLINE Index least(Index a, Index b) { return a < b ? a : b; }
INLINE Index most(Index a, Index b) { return a > b ? a : b; }
INLINE Index vectors_for(Index floats) { return (floats + LANES - 1) / LANES; }
INLINE Floats all(float x) { return x - Floats{}; }

// Loads and stores need no alignment. With a `count`, a load touches only that many lanes.
INLINE void store(float* to, Floats x) { __builtin_memcpy(to, &x, sizeof x); }
INLINE Floats load(const float* from) {
  Floats x;
  __builtin_memcpy(&x, from, sizeof x);
  return x;
}
INLINE Floats load(const float* from, Index count) {
  if (count >= LANES) return load(from);
  Floats x = {};
  UNROLLED(lane, LANES) if (lane < count) x[lane] = from[lane];
  return x;
}

INLINE Ints lane_numbers() {
  Ints numbers = {};
  UNROLLED(lane, LANES) numbers[lane] = lane;
  return numbers;
}

INLINE float sum_lanes(Floats x) {
  typedef float Four __attribute__((vector_size(16)));
  Four parts[LANES / 4], total = {};
  __builtin_memcpy(parts, &x, sizeof x);
  UNROLLED(i, LANES / 4) total += parts[i];
  return (total[0] + total[1]) + (total[2] + total[3]);
}

INLINE Floats square_root(Floats x) {
  Floats root;
  FOR(lane, LANES) root[lane] = __builtin_sqrtf(x[lane]);
  return root;
}

constexpr float LOG2_E = 1.44269504f;

// 2^x for x <= 0, within 2e-7: 2^n times a minimax polynomial in the remainder. The terms are
// grouped in pairs, because the length of the chain of operations is what takes the time.
INLINE Floats power_of_two(Floats x) {
  x = x < -115.f ? all(-115.f) : x;
  const Floats shifted = x + 12583039.f;  // 1.5 * 2^23 + 127: its last bits become n + 127
  const Floats r = x - (shifted - 12583039.f), r2 = r * r;
  const Floats high = (0.240222421f + r * 0.0555073375f) + r2 * (0.00967151305f + r * 0.00132647273f);
  return ((1.f + r * 0.693146978f) + r2 * high) * (Floats)((BitLanes)shifted << 23);
}

// One step of a transposition: the lower or upper half of a mixture of `a` and `b`. BLOCK 1
// interleaves them within each four lanes; a larger one exchanges blocks of that many lanes.
constexpr int source_lane(int block, int upper, int lane) {
  if (block == 1) return lane % 2 * LANES + lane / 4 * 4 + 2 * upper + lane % 4 / 2;
  return (lane & block ? LANES + lane - block : lane) + upper * block;
}
template <int BLOCK, int UPPER, int... LANE>
INLINE Floats mixed(Floats a, Floats b, std::integer_sequence<int, LANE...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, source_lane(BLOCK, UPPER, LANE)...);
#else
  return __builtin_shuffle(a, b, Ints{source_lane(BLOCK, UPPER, LANE)...});
#endif
}
template <int BLOCK>
INLINE void mix(Floats& a, Floats& b) {
  constexpr auto lanes = std::make_integer_sequence<int, LANES>();
  const Floats lower = mixed<BLOCK, 0>(a, b, lanes);
  b = mixed<BLOCK, 1>(a, b, lanes);
  a = lower;
}

INLINE void transpose(Floats (&square)[LANES]) {
  UNROLLED(i, LANES) if (!(i & 2)) mix<1>(square[i], square[i | 2]);
  UNROLLED(i, LANES) if (!(i & 1)) mix<1>(square[i], square[i | 1]);
  if constexpr (LANES > 4) { UNROLLED(i, LANES) if (!(i & 4)) mix<4 % LANES>(square[i], square[i | 4]); }
  if constexpr (LANES > 8) { UNROLLED(i, LANES) if (!(i & 8)) mix<8 % LANES>(square[i], square[i | 8]); }
}

// Vectors, and the one block of memory that all the layers work in.
#pragma once
#include <immintrin.h>
#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>

#define INLINE static inline __attribute__((always_inline))
#define FOR(i, n) for (int i = 0; i < (n); i++)
#define UNROLLED(i, n) _Pragma("GCC unroll 32") FOR(i, n)

using V = __m512;  // maps are stored row by row, and a pixel's 32 channels are two of these
static const V ZERO = {};
INLINE V all(float x) { return _mm512_set1_ps(x); }

constexpr int BATCH = 100;
constexpr int MATRIX = 65, PLANE = 130, TILE = 33;  // strides, padded against cache aliasing

struct Memory {
  // A block's input and its output's gradient, transformed down the height, and then across.
  V down[8][PLANE], up[8][PLANE], maps[8][TILE], products[8][TILE];
  // What passes between layers.
  V in[512], out[512], power[512], inverse[512], zeros[32];
  // The first layer's last eight rows, the rows of its patches, its input and its gradient.
  V rows[8][33][2], patches[36 * 32], image[37][7], first[32][5];
  // The transformed kernel in use, and its gradient.
  V u[64 * MATRIX], du[64 * MATRIX];
  // What is kept for the whole batch.
  V pooled1[BATCH][512], pooled2[BATCH][128], normed2[BATCH][128], dnormed2[BATCH][128];
  uint8_t winner[BATCH][512][16];
  __mmask16 active2[BATCH][512], active3[2][BATCH][128];
};

static Memory& m = *[] {
  void* p = aligned_alloc(1 << 21, (sizeof(Memory) | ((1 << 21) - 1)) + 1);
  madvise(p, sizeof(Memory), MADV_HUGEPAGE);
  return (Memory*)memset(p, 0, sizeof(Memory));
}();

// What the next block needs from beyond the cache, fetched a little at a time between products.
static struct {
  const V* start;
  int lines;
} wanted[6];
INLINE void coming(const V* block, const V* other) {
  wanted[0] = {block, 8}, wanted[1] = {other, other ? 8 : 0};
  FOR(i, 3) wanted[2 + i].lines = 0;
}

INLINE void coming(const V* block, const void* winner, const V* small, const V* other,
                   const void* image) {
  wanted[0] = {block, 8}, wanted[1] = {(V*)winner, 2}, wanted[2] = {small, 2},
  wanted[3] = {other, 2}, wanted[4] = {(V*)image, 3};
}

INLINE void fetch(int part) {
  FOR(i, 5)
    FOR(line, wanted[i].lines)
      _mm_prefetch(wanted[i].start + part * wanted[i].lines + line, _MM_HINT_T1);
}

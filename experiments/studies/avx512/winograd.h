// Winograd's F(4, 5), on the points 0, ±1, ±2, ±1/2 and ∞. Four outputs of a filter of five taps
// are
//
//     to_map(of_map(eight inputs) × of_kernel(five taps)),
//
// and gradients go through the transposed transforms.
#pragma once
#include "memory.h"

INLINE void of_map(const V* d, V* r) {
  r[0] = d[0] - d[6] + 5.25f * (d[4] - d[2]);
  r[7] = d[7] - d[1] + 5.25f * (d[3] - d[5]);
  V even = d[2] + d[6] - 4.25f * d[4], odd = d[1] + d[5] - 4.25f * d[3];
  r[1] = even + odd, r[2] = even - odd;
  even = d[6] + .25f * d[2] - 1.25f * d[4], odd = .5f * d[1] - 2.5f * d[3] + 2.f * d[5];
  r[3] = even + odd, r[4] = even - odd;
  even = d[6] + 4.f * d[2] - 5.f * d[4], odd = 2.f * d[1] - 2.5f * d[3] + .5f * d[5];
  r[5] = even + odd, r[6] = even - odd;
}

INLINE void of_map_transposed(const V* r, V* d) {
  V s1 = r[1] + r[2], s2 = r[3] + r[4], s3 = r[5] + r[6];
  V d1 = r[1] - r[2], d2 = r[3] - r[4], d3 = r[5] - r[6];
  d[0] = r[0], d[7] = r[7];
  d[1] = d1 - r[7] + .5f * d2 + 2.f * d3;
  d[2] = s1 - 5.25f * r[0] + .25f * s2 + 4.f * s3;
  d[3] = 5.25f * r[7] - 4.25f * d1 - 2.5f * (d2 + d3);
  d[4] = 5.25f * r[0] - 4.25f * s1 - 1.25f * s2 - 5.f * s3;
  d[5] = d1 - 5.25f * r[7] + 2.f * d2 + .5f * d3;
  d[6] = s1 - r[0] + s2 + s3;
}

INLINE void to_map(const V* r, V* y) {
  V s1 = r[1] + r[2], s2 = r[3] + r[4], s3 = r[5] + r[6];
  V d1 = r[1] - r[2], d2 = r[3] - r[4], d3 = r[5] - r[6];
  y[0] = r[0] + s1 + s2 + s3;
  y[1] = d1 + 2.f * d2 + .5f * d3;
  y[2] = s1 + 4.f * s2 + .25f * s3;
  y[3] = r[7] + d1 + 8.f * d2 + .125f * d3;
}

INLINE void to_map_transposed(const V* y, V* r) {
  r[0] = y[0], r[7] = y[3];
  V even = y[0] + y[2], odd = y[1] + y[3];
  r[1] = even + odd, r[2] = even - odd;
  even = y[0] + 4.f * y[2], odd = y[1] + 4.f * y[3];
  r[3] = even + 2.f * odd, r[4] = even - 2.f * odd;
  even = y[0] + .25f * y[2], odd = y[1] + .25f * y[3];
  r[5] = even + .5f * odd, r[6] = even - .5f * odd;
}

INLINE void of_kernel(const V* g, V* r) {
  r[0] = g[0], r[7] = g[4];
  V even = (g[0] + g[2] + g[4]) * (-2 / 9.f), odd = (g[1] + g[3]) * (-2 / 9.f);
  r[1] = even + odd, r[2] = even - odd;
  even = (g[0] + 4.f * g[2] + 16.f * g[4]) * (1 / 90.f), odd = (g[1] + 4.f * g[3]) * (2 / 90.f);
  r[3] = even + odd, r[4] = even - odd;
  even = (16.f * g[0] + 4.f * g[2] + g[4]) * (2 / 45.f), odd = (4.f * g[1] + g[3]) * (4 / 45.f);
  r[5] = even + odd, r[6] = even - odd;
}

INLINE void of_kernel_transposed(const V* r, V* g) {
  V s1 = (r[1] + r[2]) * (-2 / 9.f), s2 = (r[3] + r[4]) * (1 / 90.f),
    s3 = (r[5] + r[6]) * (2 / 45.f);
  V d1 = (r[1] - r[2]) * (-2 / 9.f), d2 = (r[3] - r[4]) * (2 / 90.f),
    d3 = (r[5] - r[6]) * (4 / 45.f);
  g[0] = r[0] + s1 + s2 + 16.f * s3;
  g[1] = d1 + d2 + 4.f * d3;
  g[2] = s1 + 4.f * (s2 + s3);
  g[3] = d1 + 4.f * d2 + d3;
  g[4] = r[7] + s1 + 16.f * s2 + s3;
}

// One of the transforms above, along both sides of a square of 32×32 matrices.
template <int FROM, int TO, void (*F)(const V*, V*)>
void both_ways(const V* x, V* y) {
  FOR(v, 64) {
    V half[FROM][TO], d[FROM], r[TO];
    FOR(i, FROM) {
      UNROLLED(j, FROM) d[j] = x[(FROM * i + j) * (FROM == 8 ? MATRIX : 64) + v];
      F(d, half[i]);
    }
    FOR(j, TO) {
      UNROLLED(i, FROM) d[i] = half[i][j];
      F(d, r);
      UNROLLED(i, TO) y[(TO * i + j) * (TO == 8 ? MATRIX : 64) + v] = r[i];
    }
  }
}

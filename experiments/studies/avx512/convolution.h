// A 5×5 convolution from 32 channels to 32, with its bias and ReLU. S is the maps' side.
#pragma once
#include "winograd.h"

// Eight rows of 32 channels: c = a·b, or c += a·b. It fetches a line of `next` at each step.
template <int K, int ROW, int STEP, bool ADD>
static __attribute__((noinline)) void product(const float* a, const V* b, V* c, const V* next) {
  V sum[16];
  UNROLLED(i, 16) sum[i] = ADD ? c[i] : ZERO;
#pragma GCC unroll 4
  FOR(k, K) {
    V low = b[2 * k], high = b[2 * k + 1];
    _mm_prefetch(next + k, _MM_HINT_T0);
    UNROLLED(i, 8) {
      V x = all(a[i * ROW + k * STEP]);
      sum[2 * i] += x * low, sum[2 * i + 1] += x * high;
    }
  }
  UNROLLED(i, 16) c[i] = sum[i];
}

INLINE void times(const V* a, const V* u, V* c) {
  FOR(i, 2) product<32, 32, 1, false>((float*)(a + 16 * i), u, c + 16 * i, u + MATRIX + 32 * i);
}

// A block is 256 pixels: one map of side 16, or four of side 8.
template <int S>
INLINE void transform_down(const V* x) {
  FOR(band, 64 / S) {
    const V* row[8];
    UNROLLED(i, 8) {
      int y = 4 * band % S + i - 2;
      row[i] = y < 0 || y >= S ? m.zeros : x + (4 * band + i - 2) * 2 * S;
    }
    FOR(v, 2 * S) {
      V d[8], r[8];
      UNROLLED(i, 8) d[i] = row[i][v];
      of_map(d, r);
      UNROLLED(i, 8) m.down[i][band * 2 * S + v] = r[i];
    }
  }
}

template <int S>
INLINE void transform_across(const V* plane) {
  FOR(band, 64 / S)
    FOR(h, 2)
      UNROLLED(t, S / 4) {
        V d[8], r[8];
        UNROLLED(j, 8) {
          int x = 4 * t + j - 2;
          d[j] = x < 0 || x >= S ? ZERO : plane[(band * S + x) * 2 + h];
        }
        of_map(d, r);
        UNROLLED(j, 8) m.maps[j][(band * S / 4 + t) * 2 + h] = r[j];
      }
}

// Convolution, bias and ReLU of a block, into m.out.
template <int S>
void convolve(const V* x, const V* u, const V* bias, __mmask16* active) {
  transform_down<S>(x);
  FOR(i, 8) {
    transform_across<S>(m.down[i]);
    FOR(j, 8) fetch(8 * i + j), times(m.maps[j], u + (8 * i + j) * MATRIX, m.maps[j]);
    FOR(t, 16)
      FOR(h, 2) {
        V r[8], y[4];
        UNROLLED(j, 8) r[j] = m.maps[j][2 * t + h];
        to_map(r, y);
        UNROLLED(j, 4) m.down[i][(4 * t + j) * 2 + h] = y[j];
      }
  }
  FOR(band, 64 / S)
    FOR(v, 2 * S) {
      V r[8], y[4];
      UNROLLED(i, 8) r[i] = m.down[i][band * 2 * S + v];
      to_map(r, y);
      UNROLLED(i, 4) {
        int at = (4 * band + i) * 2 * S + v;
        V z = y[i] + bias[v & 1];
        active[at] = _mm512_cmp_ps_mask(z, ZERO, _CMP_GT_OQ);
        m.out[at] = _mm512_max_ps(ZERO, z);
      }
    }
}

// From the gradient in m.out, adds to those of the kernel and the bias, and sets the input's or
// adds to it. `turned` is the kernel with its channels and features swapped.
template <int S>
void convolve_back(const V* x, const V* turned, const __mmask16* active, V* du, V* dbias, V* dx,
                   bool adds) {
  FOR(band, 64 / S)
    FOR(v, 2 * S) {
      V y[4], r[8];
      UNROLLED(i, 4) {
        int at = (4 * band + i) * 2 * S + v;
        y[i] = _mm512_maskz_mov_ps(active[at], m.out[at]);
      }
      to_map_transposed(y, r);
      dbias[v & 1] += r[1];  // at the point 1, the transform is a sum
      UNROLLED(i, 8) m.up[i][band * 2 * S + v] = r[i];
    }
  transform_down<S>(x);
  FOR(i, 8) {
    transform_across<S>(m.down[i]);
    FOR(t, 16)
      FOR(h, 2) {
        V y[4], r[8];
        UNROLLED(j, 4) y[j] = m.up[i][(4 * t + j) * 2 + h];
        to_map_transposed(y, r);
        UNROLLED(j, 8) m.products[j][2 * t + h] = r[j];
      }
    FOR(j, 8) {
      const V* u = turned + (8 * i + j) * MATRIX;
      fetch(8 * i + j);
      V* sum = du + (8 * i + j) * MATRIX;
      FOR(c, 4)
        product<16, 1, 32, true>((float*)m.maps[j] + 8 * c, m.products[j], sum + 16 * c,
                                 u + 16 * c);
      FOR(t, 2)
        product<32, 32, 1, false>((float*)(m.products[j] + 16 * t), u, m.maps[j] + 16 * t,
                                  sum + MATRIX + 32 * t);
    }
    FOR(band, 64 / S)
      FOR(h, 2) {
        V carried[4] = {};
        UNROLLED(t, S / 4) {
          V r[8], d[8];
          UNROLLED(j, 8) r[j] = m.maps[j][(band * S / 4 + t) * 2 + h];
          of_map_transposed(r, d);
          UNROLLED(j, 4) {
            int x = 4 * t + j - 2;
            if (x >= 0) m.down[i][(band * S + x) * 2 + h] = d[j] + carried[j];
            carried[j] = d[j + 4];
          }
        }
        UNROLLED(j, 2) m.down[i][(band * S + S - 2 + j) * 2 + h] = carried[j];
      }
  }
  FOR(map, 256 / S / S)
    FOR(v, 2 * S) {
      V carried[4] = {}, *to = dx + map * S * S * 2 + v;
      UNROLLED(t, S / 4) {
        V r[8], d[8];
        UNROLLED(i, 8) r[i] = m.down[i][(map * S / 4 + t) * 2 * S + v];
        of_map_transposed(r, d);
        UNROLLED(i, 4) {
          int y = 4 * t + i - 2;
          if (y >= 0) to[y * 2 * S] = (adds ? to[y * 2 * S] : ZERO) + d[i] + carried[i];
          carried[i] = d[i + 4];
        }
      }
      UNROLLED(i, 2) to[(S - 2 + i) * 2 * S] = (adds ? to[(S - 2 + i) * 2 * S] : ZERO) + carried[i];
    }
}

// The convolution of an image's three channels, with max pooling and ReLU.
#pragma once
#include "convolution.h"

// Copies an image into its frame of zeros.
INLINE void frame(const float* image) {
  FOR(y, 32) memcpy((float*)m.image[y + 2] + 6, image + 96 * y, 96 * sizeof(float));
}

// Transformed down the height alone. A winner is its offset in the window, as 32 × row + column.
static void first_layer(const V* u, const V* bias, V* pooled, uint8_t (*winner)[16]) {
  FOR(y, 8)
    FOR(h, 2) m.rows[y][32][h] = all(-__builtin_inff());
  FOR(band, 8) {
    V planes[8][7];
    FOR(v, 7) {
      V d[8], r[8];
      UNROLLED(i, 8) d[i] = m.image[4 * band + i][v];
      of_map(d, r);
      UNROLLED(i, 8) planes[i][v] = r[i];
    }
    FOR(x, 4) {
      V sums[8][16];
      FOR(i, 8)
        product<15, 3, 1, false>((float*)planes[i] + 24 * x, u + 30 * i, sums[i],
                                 u + 30 * ((i + 1) & 7));
      FOR(v, 16) {
        V r[8], y[4];
        UNROLLED(i, 8) r[i] = sums[i][v];
        to_map(r, y);
        UNROLLED(i, 4) m.rows[(4 * band + i) & 7][8 * x + v / 2][v % 2] = y[i];
      }
    }
    for (int y = band ? 2 * band - 1 : 0; y <= 2 * band + (band == 7); y++)
      FOR(x, 16)
        UNROLLED(h, 2) {
          V best = m.rows[2 * y & 7][2 * x][h];
          __m512i cell = {};
          UNROLLED(i, 3)
            UNROLLED(j, 3)
              if (i + j && (i < 2 || y < 15)) {
                V tap = m.rows[(2 * y + i) & 7][2 * x + j][h];
                cell = _mm512_mask_mov_epi32(cell, _mm512_cmp_ps_mask(tap, best, _CMP_GT_OQ),
                                             _mm512_set1_epi32(32 * i + j));
                best = _mm512_max_ps(best, tap);
              }
          pooled[(16 * y + x) * 2 + h] = _mm512_max_ps(ZERO, best + bias[h]);
          _mm_storeu_si128((__m128i*)winner[(16 * y + x) * 2 + h], _mm512_cvtepi32_epi8(cell));
        }
  }
}

// Adds to the first kernel's gradient. Only each window's winner has a share in it.
static void first_layer_back(const float* dy, const uint8_t* winner) {
  FOR(y, 16) {
    for (int row = y ? 2 * y + 5 : 0; row < 2 * y + 7 && row < 36; row++)
      FOR(x, 32) m.patches[32 * row + x] = _mm512_loadu_ps((float*)m.image[row] + 3 * x);
    FOR(group, 8) {
      V sum[4][5];
      UNROLLED(f, 4)
        UNROLLED(i, 5) sum[f][i] = m.first[4 * group + f][i];
#pragma GCC unroll 1
      FOR(x, 16)
        UNROLLED(f, 4) {
          int at = (16 * y + x) * 32 + 4 * group + f;
          const V* patch = m.patches + 64 * y + 2 * x + winner[at];
          asm("" : "+r"(patch));  // or each load gets an index, which is slower
          V g = all(dy[at]);
          UNROLLED(i, 5) sum[f][i] += g * patch[32 * i];
        }
      UNROLLED(f, 4)
        UNROLLED(i, 5) m.first[4 * group + f][i] = sum[f][i];
    }
  }
}

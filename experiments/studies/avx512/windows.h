// Average pooling and response normalisation, over 3×3 windows of one map of side S.
#pragma once
#include "memory.h"

constexpr float ALPHA = 5e-5f / 9;

// Average pooling of one map. A window's overhang does not count towards its divisor.
template <int S>
INLINE float share(int i) {
  return i == S / 2 - 1 ? 1 / 2.f : 1 / 3.f;
}

template <int S>
INLINE void average(const V* x, V* y, int stride) {
  FOR(i, S / 2)
    FOR(h, 2) {
      V column[S + 1] = {};
      const V *top = x + 2 * i * S * 2 + h, *last = i == S / 2 - 1 ? m.zeros : top + 4 * S;
      UNROLLED(j, S) column[j] = (top[2 * j] + top[2 * (S + j)] + last[2 * j]) * share<S>(i);
      UNROLLED(j, S / 2)
        y[(i * S / 2 + j) * stride + h] =
            (column[2 * j] + column[2 * j + 1] + column[2 * j + 2]) * share<S>(j);
    }
}

template <int S>
INLINE void average_back(const V* dy, int stride, V* dx) {
  FOR(h, 2) {
    V above[S] = {};
    FOR(i, S / 2) {
      V left = ZERO;
      UNROLLED(j, S / 2) {
        V g = dy[(i * S / 2 + j) * stride + h] * (share<S>(i) * share<S>(j)),
          pair[2] = {g + left, g};
        UNROLLED(k, 2) {
          dx[(2 * i * S + 2 * j + k) * 2 + h] = pair[k] + above[2 * j + k];
          dx[((2 * i + 1) * S + 2 * j + k) * 2 + h] = above[2 * j + k] = pair[k];
        }
        left = g;
      }
    }
  }
}

// Calls done(at, the sum of value over the 3×3 window round it).
template <int S, class Value, class Done>
INLINE void box(Value value, Done done) {
  V across[3][2 * S] = {};
  FOR(y, S + 1) {
    V* row = across[y % 3];
    UNROLLED(h, 2) {
      V left = ZERO, here = y < S ? value(y * 2 * S + h) : ZERO;
      UNROLLED(x, S) {
        V right = y < S && x + 1 < S ? value((y * S + x + 1) * 2 + h) : ZERO;
        row[2 * x + h] = left + here + right, left = here, here = right;
      }
    }
    if (y)
      FOR(v, 2 * S) done((y - 1) * 2 * S + v, across[0][v] + across[1][v] + across[2][v]);
  }
}

INLINE V inverse_root(V x) {
  V r = _mm512_rsqrt14_ps(x);
  return r + (.5f * r) * (1.f - x * r * r);
}

// Local response normalisation, with β = 3/4. KEEP leaves what `normalise_back` needs.
template <int S, bool KEEP>
INLINE void normalise(const V* x, V* y) {
  box<S>([&](int i) { return x[i] * x[i]; },
         [&](int i, V sum) {
           V root = inverse_root(1.f + ALPHA * sum), inverse = root * root,
             power = inverse * inverse_root(root);
           y[i] = x[i] * power;
           if (KEEP) m.power[i] = power, m.inverse[i] = inverse * y[i];
         });
}

template <int S>
INLINE void normalise_back(const V* x, const V* dy, V* dx) {
  box<S>([&](int i) { return dy[i] * m.inverse[i]; },
         [&](int i, V sum) { dx[i] = dy[i] * m.power[i] - 1.5f * ALPHA * x[i] * sum; });
}

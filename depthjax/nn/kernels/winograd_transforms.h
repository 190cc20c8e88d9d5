// The changes of basis in Winograd's convolution, along one axis (Lavin and Gray 2016).
//
// Correlating n inputs d with a kernel g takes only n products, in the form
//
//   y = Evaluateᵀ(ScaledEvaluate(g) ⊙ Interpolateᵀ(d)).
//
// Evaluate gives a polynomial's values at n points, and Interpolate gives its coefficients back,
// up to the factor at each point that ScaledEvaluate divides by. The points are 0, pairs ±p, and
// infinity, in that order. A pair shares the sums of the even and of the odd terms.
#pragma once

#include "simd.h"

namespace depthjax {

template <int kPoints>
struct WinogradBasis {
  static_assert(kPoints == 6 || kPoints == 8);
  static constexpr int kPairs = kPoints / 2 - 1;

  float powers[kPairs][5] = {};  // of each pair's p
  // Polynomials in x², lowest term first: the product of all x² − p², and of all but one pair's.
  float all_pairs[kPairs + 1] = {};
  float other_pairs[kPairs][kPairs + 1] = {};
  float zero_scale = 0, pair_scales[kPairs] = {};

  constexpr WinogradBasis() {
    multiply_out(/*left_out=*/-1, all_pairs);
    zero_scale = 1 / all_pairs[0];
    for (int pair = 0; pair < kPairs; ++pair) {
      multiply_out(pair, other_pairs[pair]);
      powers[pair][0] = 1;
      for (int term = 1; term < 5; ++term)
        powers[pair][term] = powers[pair][term - 1] * point(pair);
      float product = 2 * square(pair);
      for (int other = 0; other < kPairs; ++other) {
        if (other != pair) product *= square(pair) - square(other);
      }
      pair_scales[pair] = 1 / product;
    }
  }

  // Points near 1 and near each other's inverses keep the rounding errors small.
  static constexpr float point(int pair) {
    if (kPoints == 6) return pair == 0 ? 0.625f : 1.5f;
    return pair == 0 ? 1.0f : pair == 1 ? 0.5f : 2.0f;
  }
  static constexpr float square(int pair) { return point(pair) * point(pair); }

  static constexpr void multiply_out(int left_out, float* terms) {
    terms[0] = 1;
    for (int pair = 0; pair < kPairs; ++pair) {
      if (pair == left_out) continue;
      for (int term = kPairs; term >= 0; --term) {
        terms[term] = (term > 0 ? terms[term - 1] : 0) - square(pair) * terms[term];
      }
    }
  }
};

template <int kPoints>
inline constexpr WinogradBasis<kPoints> kBasis;

template <int kPoints, class Value>
ALWAYS_INLINE inline void scale_points(Value* values) {
  values[0] *= kBasis<kPoints>.zero_scale;
  UNROLL for (int point = 1; point < kPoints - 1; ++point) {
    values[point] *= kBasis<kPoints>.pair_scales[(point - 1) / 2];
  }
}

// Takes a kernel (scaled) or an output's gradient to the points.
template <int kTerms, int kPoints, bool kScaled>
struct Evaluate {
  static constexpr int kInputs = kTerms, kOutputs = kPoints;

  template <class Value>
  ALWAYS_INLINE static void apply(Value* terms, Value* values) {
    constexpr auto& basis = kBasis<kPoints>;
    values[0] = terms[0];
    values[kPoints - 1] = terms[kTerms - 1];
    UNROLL for (int pair = 0; pair < basis.kPairs; ++pair) {
      Value halves[2] = {terms[0], terms[1]};  // the even terms, and the odd ones over p
      UNROLL for (int term = 2; term < kTerms; ++term) {
        halves[term % 2] += basis.powers[pair][term - term % 2] * terms[term];
      }
      values[2 * pair + 1] = halves[0] + basis.powers[pair][1] * halves[1];
      values[2 * pair + 2] = halves[0] - basis.powers[pair][1] * halves[1];
    }
    if constexpr (kScaled) scale_points<kPoints>(values);
  }
};

// Takes products at the points to an output, or to a kernel's gradient (scaled).
template <int kTerms, int kPoints, bool kScaled>
struct EvaluateTransposed {
  static constexpr int kInputs = kPoints, kOutputs = kTerms;

  template <class Value>
  ALWAYS_INLINE static void apply(Value* values, Value* terms) {
    constexpr auto& basis = kBasis<kPoints>;
    if constexpr (kScaled) scale_points<kPoints>(values);
    terms[0] = values[0];
    terms[kTerms - 1] = values[kPoints - 1];
    UNROLL for (int pair = 0; pair < basis.kPairs; ++pair) {
      const Value plus = values[2 * pair + 1], minus = values[2 * pair + 2];
      const Value halves[2] = {plus + minus, plus - minus};
      UNROLL for (int term = 0; term < kTerms; ++term) {
        const Value part = basis.powers[pair][term] * halves[term % 2];
        const bool is_first = pair == 0 && term != 0 && term != kTerms - 1;
        terms[term] = is_first ? part : terms[term] + part;
      }
    }
  }
};

// Takes an input to the points.
template <int kPoints>
struct InterpolateTransposed {
  static constexpr int kInputs = kPoints, kOutputs = kPoints;

  template <class Value>
  ALWAYS_INLINE static void apply(Value* terms, Value* values) {
    constexpr auto& basis = kBasis<kPoints>;
    values[0] = weigh<basis.kPairs>(basis.all_pairs, terms);
    values[kPoints - 1] = weigh<basis.kPairs>(basis.all_pairs, terms + 1);
    UNROLL for (int pair = 0; pair < basis.kPairs; ++pair) {
      const Value odd = weigh<basis.kPairs - 1>(basis.other_pairs[pair], terms + 1);
      const Value even = weigh<basis.kPairs - 1>(basis.other_pairs[pair], terms + 2);
      values[2 * pair + 1] = even + basis.powers[pair][1] * odd;
      values[2 * pair + 2] = even - basis.powers[pair][1] * odd;
    }
  }

  // Sums every second term, weighted by a polynomial whose highest coefficient is 1.
  template <int kDegree, class Value>
  ALWAYS_INLINE static Value weigh(const float* weights, const Value* terms) {
    Value sum = terms[2 * kDegree];
    UNROLL for (int term = 0; term < kDegree; ++term) sum += weights[term] * terms[2 * term];
    return sum;
  }
};

// Takes products at the points to an input's gradient.
template <int kPoints>
struct Interpolate {
  static constexpr int kInputs = kPoints, kOutputs = kPoints;

  template <class Value>
  ALWAYS_INLINE static void apply(Value* values, Value* terms) {
    constexpr auto& basis = kBasis<kPoints>;
    UNROLL for (int term = 0; term <= basis.kPairs; ++term) {
      terms[2 * term] = basis.all_pairs[term] * values[0];
      terms[2 * term + 1] = basis.all_pairs[term] * values[kPoints - 1];
    }
    UNROLL for (int pair = 0; pair < basis.kPairs; ++pair) {
      const Value plus = values[2 * pair + 1], minus = values[2 * pair + 2];
      const Value even = plus + minus, odd = plus - minus;
      UNROLL for (int term = 0; term < basis.kPairs; ++term) {
        terms[2 * term + 1] += (basis.powers[pair][1] * basis.other_pairs[pair][term]) * odd;
        terms[2 * term + 2] += basis.other_pairs[pair][term] * even;
      }
    }
  }
};

}  // namespace depthjax

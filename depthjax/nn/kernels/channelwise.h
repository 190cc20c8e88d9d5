// The steps before and after a layer that have one parameter or one sum for each channel: batch
// norm's affine map with a shortcut and ReLU, a bias, and batch norm's moments.
#pragma once

#include <numeric>
#include <vector>

#include "buffer.h"
#include "simd.h"

namespace depthjax {

// Cuts maps into runs of whole pixels that are also whole vectors. Values for each channel are
// repeated to the length of a run, so that any number of channels is computed in full vectors.
class ChannelRuns {
 public:
  explicit ChannelRuns(Index channels)
      : channels_(channels), length_(round_up(128, std::lcm(channels, kLanes))) {}

  Buffer zeros() const { return Buffer(length_); }

  // Repeats a multiple of one value for each channel. Null gives zeros.
  Buffer repeat(const float* values, float factor = 1) const {
    Buffer run = zeros();
    for (Index first = 0; values && first < length_; first += channels_) {
      for (Index channel = 0; channel < channels_; ++channel) {
        run.data()[first + channel] = factor * values[channel];
      }
    }
    return run;
  }

  // Calls `body(index, index within the run, zero)` as `for_each_vector` does.
  template <class Body>
  ALWAYS_INLINE void for_each(Index count, Body body) const {
    for (Index first = 0, length = length_; first < count; first += length) {
      for_each_vector(std::min(length, count - first), [=](Index place, auto zero) ALWAYS_INLINE {
        body(first + place, place, zero);
      });
    }
  }

  // Adds a run of sums to each channel's total, and clears it.
  void drain(Buffer& sums, double* totals) const {
    for (Index first = 0; first < length_; first += channels_) {
      for (Index channel = 0; channel < channels_; ++channel) {
        totals[channel] += sums.data()[first + channel];
      }
    }
    sums.clear();
  }

 private:
  Index channels_, length_;
};

// The parameters of (x − centre)·scale + offset. They are all null if there is no such map.
struct Affine {
  const float* centre;
  const float* scale;
  const float* offset;
};

// Computes ReLU(affine(x) + shortcut), of which each part is optional.
class Activation {
 public:
  Activation(Index channels, const Affine& affine, bool has_relu)
      : runs_(channels),
        is_affine_(affine.scale != nullptr),
        has_relu_(has_relu),
        centre_(runs_.repeat(affine.centre)),
        scale_(runs_.repeat(affine.scale)),
        offset_(runs_.repeat(affine.offset)),
        offset_sums_(runs_.zeros()),
        scale_sums_(runs_.zeros()) {}

  void forward(const float* input, const float* shortcut, Index count, float* output) const {
    const float *centre = centre_.data(), *scale = scale_.data(), *offset = offset_.data();
    const bool is_affine = is_affine_, has_relu = has_relu_;
    runs_.for_each(count, [=](Index index, Index place, auto zero) ALWAYS_INLINE {
      using Value = decltype(zero);
      Value value = load<Value>(input + index);
      if (is_affine) {
        value = (value - load<Value>(centre + place)) * load<Value>(scale + place) +
                load<Value>(offset + place);
      }
      if (shortcut) value += load<Value>(shortcut + index);
      if (has_relu) value = value < zero ? zero : value;  // NaN stays NaN
      store(output + index, value);
    });
  }

  struct Gradients {
    const float* output;
    const float* second_output;  // from another use of the output, or null
    float* input;                // or null
    float* shortcut;             // or null
  };

  // Writes the gradients of the input and shortcut, and adds to those of the scale and offset.
  void backward(const float* input, const float* output, Index count, const Gradients gradients,
                double* scale_totals, double* offset_totals) {
    const float *centre = centre_.data(), *scale = scale_.data();
    float *scale_sums = scale_sums_.data(), *offset_sums = offset_sums_.data();
    const bool is_affine = is_affine_, has_relu = has_relu_;
    runs_.for_each(count, [=](Index index, Index place, auto zero) ALWAYS_INLINE {
      using Value = decltype(zero);
      Value gradient = load<Value>(gradients.output + index);
      if (gradients.second_output) gradient += load<Value>(gradients.second_output + index);
      if (has_relu) gradient = load<Value>(output + index) > zero ? gradient : zero;
      if (gradients.shortcut) store(gradients.shortcut + index, gradient);
      if (is_affine) {
        const Value centred = load<Value>(input + index) - load<Value>(centre + place);
        add_to(scale_sums + place, gradient * centred);
        add_to(offset_sums + place, gradient);
        gradient *= load<Value>(scale + place);
      }
      if (gradients.input) store(gradients.input + index, gradient);
    });
    if (is_affine) {
      runs_.drain(scale_sums_, scale_totals);
      runs_.drain(offset_sums_, offset_totals);
    }
  }

 private:
  const ChannelRuns runs_;
  const bool is_affine_, has_relu_;
  const Buffer centre_, scale_, offset_;
  Buffer offset_sums_, scale_sums_;
};

class Bias {
 public:
  Bias(Index channels, const float* bias)
      : runs_(channels), bias_(runs_.repeat(bias)), sums_(runs_.zeros()) {}

  void add(float* maps, Index count) const {
    const float* bias = bias_.data();
    runs_.for_each(count, [=](Index index, Index place, auto zero) ALWAYS_INLINE {
      add_to(maps + index, load<decltype(zero)>(bias + place));
    });
  }

  void add_gradient(const float* output_gradient, Index count, double* totals) {
    float* sums = sums_.data();
    runs_.for_each(count, [=](Index index, Index place, auto zero) ALWAYS_INLINE {
      add_to(sums + place, load<decltype(zero)>(output_gradient + index));
    });
    runs_.drain(sums_, totals);
  }

 private:
  const ChannelRuns runs_;
  const Buffer bias_;
  Buffer sums_;
};

// Sums each channel's values and their squares, in one pass. Squares in float32 would lose the
// variance under a large mean, so the values are summed as deviations from a rough mean. That shift
// is undone in float64.
class MomentSums {
 public:
  explicit MomentSums(Index channels)
      : channels_(channels), runs_(channels), sums_(runs_.zeros()), squares_(runs_.zeros()) {}

  // Takes the rough mean from these maps.
  void centre_on(const float* maps, Index count) {
    std::vector<double> totals(channels_);
    Bias(channels_, nullptr).add_gradient(maps, count, totals.data());
    const std::vector<float> rounded(totals.begin(), totals.end());
    shift_ = runs_.repeat(rounded.data(), static_cast<float>(channels_) / count);
  }

  void add(const float* maps, Index count, double* totals, double* square_totals) {
    const float* shift = shift_.data();
    float *sums = sums_.data(), *squares = squares_.data();
    runs_.for_each(count, [=](Index index, Index place, auto zero) ALWAYS_INLINE {
      using Value = decltype(zero);
      const Value deviation = load<Value>(maps + index) - load<Value>(shift + place);
      add_to(sums + place, deviation);
      add_to(squares + place, deviation * deviation);
    });
    std::vector<double> deviations(channels_);
    runs_.drain(sums_, deviations.data());
    runs_.drain(squares_, square_totals);
    for (Index channel = 0; channel < channels_; ++channel) {
      const double shifts = static_cast<double>(shift[channel]) * (count / channels_);
      totals[channel] += deviations[channel] + shifts;
      square_totals[channel] += shift[channel] * (2 * deviations[channel] + shifts);
    }
  }

 private:
  const Index channels_;
  const ChannelRuns runs_;
  Buffer shift_, sums_, squares_;
};

// Adds to the gradient of some maps what reaches them through their mean and variance over n
// pixels: (the mean's gradient + 2·(x − mean)·the variance's gradient)/n.
class MomentGradient {
 public:
  MomentGradient(Index channels, Index pixels, const float* mean, const float* mean_gradient,
                 const float* variance_gradient)
      : runs_(channels),
        mean_(runs_.repeat(mean)),
        intercept_(runs_.repeat(mean_gradient, 1.0f / pixels)),
        slope_(runs_.repeat(variance_gradient, 2.0f / pixels)) {}

  void add(const float* maps, const float* gradient, Index count, float* total) const {
    const float *mean = mean_.data(), *intercept = intercept_.data(), *slope = slope_.data();
    runs_.for_each(count, [=](Index index, Index place, auto zero) ALWAYS_INLINE {
      using Value = decltype(zero);
      const Value centred = load<Value>(maps + index) - load<Value>(mean + place);
      store(total + index, load<Value>(gradient + index) + load<Value>(intercept + place) +
                               load<Value>(slope + place) * centred);
    });
  }

 private:
  const ChannelRuns runs_;
  const Buffer mean_, intercept_, slope_;
};

}  // namespace depthjax

// Caffe's local response normalisation within each channel, with its usual power of 3/4:
//
//   y = x · s^(−3/4),   where s = 1 + α · (the mean of x² over a zero-padded window).
//
// With g for the gradient of y, that of x is g · s^(−3/4) − (3/2) α x · (the mean of g·y/s).
#pragma once

#include "layer.h"
#include "pooling.h"

namespace depthjax {

class ResponseNorm final : public Layer {
 public:
  ResponseNorm(const Geometry& geometry, float alpha)
      : shape_(geometry.input),
        window_(geometry.down),
        weight_(alpha / (window_.size * window_.size)),
        squares_(Buffer::uninitialised(shape_.size())),
        slopes_(Buffer::uninitialised(shape_.size())),
        padded_row_((shape_.width + window_.size - 1) * shape_.channels) {}

  void forward(const float* input, Index images, float* output, Prefetcher& prefetcher) override {
    for (Index image = 0; image < images; ++image) {
      const float* x = input + image * shape_.size();
      float* y = output + image * shape_.size();
      for_each_scale(x, prefetcher, [=](Index index, auto scale) ALWAYS_INLINE {
        store(y + index, load<decltype(scale)>(x + index) * power(scale));
      });
    }
  }

  void backward(const float* input, const float* output_gradient, Index images,
                float* input_gradient, Prefetcher& prefetcher) override {
    float* slopes = slopes_.data();
    const float weight = 1.5f * weight_;
    for (Index image = 0; image < images; ++image) {
      const float* x = input + image * shape_.size();
      const float* y_gradient = output_gradient + image * shape_.size();
      float* x_gradient = input_gradient + image * shape_.size();
      for_each_scale(x, prefetcher, [=](Index index, auto scale) ALWAYS_INLINE {
        using Value = decltype(scale);
        const Value direct = load<Value>(y_gradient + index) * power(scale);
        store(x_gradient + index, direct);
        store(slopes + index, direct * load<Value>(x + index) / scale);
      });
      for_each_window_sum(slopes, prefetcher, [=](Index index, auto sum) ALWAYS_INLINE {
        add_to(x_gradient + index, -weight * load<decltype(sum)>(x + index) * sum);
      });
    }
  }

 private:
  static constexpr Index kPrefetchPeriod = 128;  // the floats between two rounds of prefetching

  // Returns scale^(−3/4). Two roots cost far less than a power.
  template <class Value>
  ALWAYS_INLINE static Value power(Value scale) {
    return 1.0f / square_root(scale * square_root(scale));
  }

  // Calls `body(index, s)` for all of one image.
  template <class Body>
  ALWAYS_INLINE void for_each_scale(const float* image, Prefetcher& prefetcher, Body body) {
    float* squares = squares_.data();
    for_each_vector(shape_.size(), [=](Index index, auto zero) ALWAYS_INLINE {
      const auto value = load<decltype(zero)>(image + index);
      store(squares + index, value * value);
    });
    for_each_window_sum(squares, prefetcher,
                        [body, weight = weight_](Index index, auto sum)
                            ALWAYS_INLINE { body(index, 1.0f + weight * sum); });
  }

  // Calls `body(index, sum)` with the sum over each window of one image.
  template <class Body>
  ALWAYS_INLINE void for_each_window_sum(const float* image, Prefetcher& prefetcher, Body body) {
    const Index channels = shape_.channels, length = shape_.row_size(), size = window_.size;
    float* padded = padded_row_.data();
    for (Index row = 0; row < shape_.height; ++row) {
      sum_arrays(image, length, Extent(window_, row, shape_.height), 1.0f,
                 padded + window_.padding * channels);
      for_each_vector(length, [=, &prefetcher](Index index, auto sum) ALWAYS_INLINE {
        if (index % kPrefetchPeriod == 0) prefetcher.advance();
        for (Index pixel = 0; pixel < size; ++pixel) {
          sum += load<decltype(sum)>(padded + pixel * channels + index);
        }
        body(row * length + index, sum);
      });
    }
  }

  const Shape shape_;
  const Slide window_;
  const float weight_;
  Buffer squares_, slopes_, padded_row_;
};

}  // namespace depthjax

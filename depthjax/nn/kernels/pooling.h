// Max pooling and average pooling, with vectors along the channels.
#pragma once

#include <limits>

#include "layer.h"

namespace depthjax {

// The part of one window that lies on the map, along one axis.
struct Extent {
  Index first, end;

  Extent(const Slide& slide, Index position, Index side)
      : first(std::max<Index>(slide.start(position), 0)),
        end(std::min(slide.start(position) + slide.size, side)) {}
};

// Writes each window's maximum, or NaN if it holds one. `winners` gets the position of the first
// maximum in reading order, as the index of its pixel in its image.
inline void max_pool(const Geometry& geometry, const float* input, Index images, float* output,
                     std::int32_t* winners) {
  const Index channels = geometry.input.channels, width = geometry.input.width;
  for (Index image = 0; image < images; ++image, input += geometry.input.size()) {
    for (Index row = 0; row < geometry.output.height; ++row) {
      const Extent down(geometry.down, row, geometry.input.height);
      for (Index column = 0; column < geometry.output.width; ++column) {
        const Extent across(geometry.across, column, width);
        for_each_vector(channels, [=](Index channel, auto zero) ALWAYS_INLINE {
          using Value = decltype(zero);
          using Integers = decltype((zero < zero) + 0);
          Value best = zero - std::numeric_limits<float>::infinity();
          Integers winner =
              Integers{} + static_cast<std::int32_t>(down.first * width + across.first);
          for (Index y = down.first; y < down.end; ++y) {
            for (Index pixel = y * width + across.first; pixel < y * width + across.end; ++pixel) {
              const Value value = load<Value>(input + pixel * channels + channel);
              const auto wins = (value > best) | (value != value);
              best = wins ? value : best;
              winner = wins ? Integers{} + static_cast<std::int32_t>(pixel) : winner;
            }
          }
          store(output + channel, best);
          if (winners) store(winners + channel, winner);
        });
        output += channels;
        if (winners) winners += channels;
      }
    }
  }
}

// Gives each output's gradient to the input that won its window.
inline void max_pool_backward(const Geometry& geometry, const std::int32_t* winners,
                              const float* output_gradient, Index images, float* input_gradient) {
  const Index channels = geometry.input.channels, pixels = geometry.output.pixels();
  for (Index image = 0; image < images; ++image, input_gradient += geometry.input.size()) {
    std::fill_n(input_gradient, geometry.input.size(), 0.0f);
    for (Index pixel = 0; pixel < pixels; ++pixel) {
      for (Index channel = 0; channel < channels; ++channel) {
        input_gradient[*winners++ * channels + channel] += *output_gradient++;
      }
    }
  }
}

// Writes a multiple of the sum of some consecutive arrays, which are `length` floats each.
inline void sum_arrays(const float* arrays, Index length, Extent some, float factor, float* to) {
  for_each_vector(length, [=](Index index, auto total) ALWAYS_INLINE {
    for (Index array = some.first; array < some.end; ++array) {
      total += load<decltype(total)>(arrays + array * length + index);
    }
    store(to + index, factor * total);
  });
}

// Applies the transpose of `sum_arrays`: adds a multiple of one array to each of some others.
inline void spread_to_arrays(const float* from, Index length, Extent some, float factor,
                             float* arrays) {
  for_each_vector(length, [=](Index index, auto zero) ALWAYS_INLINE {
    const auto part = factor * load<decltype(zero)>(from + index);
    for (Index array = some.first; array < some.end; ++array) {
      add_to(arrays + array * length + index, part);
    }
  });
}

// Caffe's average: padding counts towards a window's size, but what overhangs the padding does not.
// The window is separable, so rows are summed first, in long vectors, and then their pixels.
class AveragePool final : public Layer {
 public:
  explicit AveragePool(const Geometry& geometry)
      : geometry_(geometry), row_sums_(geometry.input.row_size()) {}

  void forward(const float* input, Index images, float* output, Prefetcher& prefetcher) override {
    const auto [shape, pooled, down, across] = geometry_;
    const Index channels = shape.channels, length = shape.row_size();
    float* sums = row_sums_.data();
    for (Index image = 0; image < images; ++image, input += shape.size()) {
      for (Index row = 0; row < pooled.height; ++row) {
        sum_arrays(input, length, Extent(down, row, shape.height), share(down, row, shape.height),
                   sums);
        for (Index column = 0; column < pooled.width; ++column, output += channels) {
          prefetcher.advance();
          sum_arrays(sums, channels, Extent(across, column, shape.width),
                     share(across, column, shape.width), output);
        }
      }
    }
  }

  void backward(const float*, const float* output_gradient, Index images, float* input_gradient,
                Prefetcher& prefetcher) override {
    const auto [shape, pooled, down, across] = geometry_;
    const Index channels = shape.channels, length = shape.row_size();
    float* sums = row_sums_.data();
    for (Index image = 0; image < images; ++image, input_gradient += shape.size()) {
      std::fill_n(input_gradient, shape.size(), 0.0f);
      for (Index row = 0; row < pooled.height; ++row) {
        row_sums_.clear();
        for (Index column = 0; column < pooled.width; ++column, output_gradient += channels) {
          prefetcher.advance();
          spread_to_arrays(output_gradient, channels, Extent(across, column, shape.width),
                           share(across, column, shape.width), sums);
        }
        spread_to_arrays(sums, length, Extent(down, row, shape.height),
                         share(down, row, shape.height), input_gradient);
      }
    }
  }

 private:
  static float share(const Slide& slide, Index position, Index side) {
    return 1.0f / std::min(slide.size, side + slide.padding - slide.start(position));
  }

  const Geometry geometry_;
  Buffer row_sums_;
};

}  // namespace depthjax

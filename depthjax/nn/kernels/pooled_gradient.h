// The kernel's gradient of a 5×5 convolution on colour images, where max pooling follows it.
//
// Three channels fill little of a vector, so Winograd's form gains little on such a first layer.
// But only the winners of the pooling have a gradient, and they are at most about a quarter of the
// pixels. So each winner's window, times its gradient, is added to its own feature's filter. One
// row of a window has 15 floats, and a copy of the image gives each such row a cache line.
#pragma once

#include "layer.h"

namespace depthjax {

class PooledKernelGradient {
 public:
  static bool suits(const Geometry& convolution, const Geometry& pool) {
    const auto& [input, output, down, across] = convolution;
    return input.channels == kChannels && down.size == kSide && across.size == kSide &&
           down.stride == 1 && across.stride == 1 && pool.down.stride * pool.across.stride >= 4;
  }

  PooledKernelGradient(const Geometry& convolution, const Geometry& pool)
      : geometry_(convolution),
        pooled_(pool.output),
        lines_per_row_(convolution.output.width),
        padded_row_((lines_per_row_ + kSide) * kChannels),
        lines_((convolution.output.height + kSide - 1) * lines_per_row_ * kCacheLine),
        filters_(pooled_.channels * kSide * kCacheLine) {}

  // Adds some images' share, given the winners of the pooling and the gradient of its output.
  void add(const float* input, const std::int32_t* winners, const float* gradient, Index images,
           Prefetcher& prefetcher) {
    for (Index image = 0; image < images; ++image) {
      fill_lines(input + image * geometry_.input.size());
      for (Index first = 0; first < pooled_.pixels(); first += kBandPixels) {
        const Index start = image * pooled_.size() + first * pooled_.channels;
        const Index pixels = std::min(kBandPixels, pooled_.pixels() - first);
        for (Index feature = 0; feature < pooled_.channels; ++feature) {
          prefetcher.advance();
          add_windows(winners + start + feature, gradient + start + feature, pixels,
                      filters_.data() + feature * kSide * kCacheLine);
        }
      }
    }
  }

  // Writes the kernel's gradient, summed over the images since the last call.
  void take(float* gradient) {
    for (Index row = 0; row < kSide; ++row) {
      for (Index tap = 0; tap < kSide * kChannels; ++tap) {
        for (Index feature = 0; feature < pooled_.channels; ++feature) {
          *gradient++ = filters_.data()[(feature * kSide + row) * kCacheLine + tap];
        }
      }
    }
    filters_.clear();
  }

 private:
  static constexpr Index kSide = 5, kChannels = 3;
  static constexpr Index kBandPixels = 32;  // so that a band's lines stay in the first cache

  // Gives each pixel of the padded image a line that starts with it. The line's 16th float reaches
  // no result, and the lines of the padding above and below stay zero.
  void fill_lines(const float* image) {
    const Index length = geometry_.input.row_size();
    for (Index row = 0; row < geometry_.input.height; ++row) {
      std::copy_n(image + row * length, length,
                  padded_row_.data() + geometry_.across.padding * kChannels);
      float* lines = lines_.data() + (geometry_.down.padding + row) * lines_per_row_ * kCacheLine;
      for (Index pixel = 0; pixel < lines_per_row_; ++pixel) {
        std::memcpy(lines + pixel * kCacheLine, padded_row_.data() + pixel * kChannels,
                    kCacheLine * sizeof(float));
      }
    }
  }

  void add_windows(const std::int32_t* winners, const float* gradient, Index pixels,
                   float* filter) const {
    constexpr Index kVectors = kCacheLine / kLanes;
    const Index row_stride = lines_per_row_ * kCacheLine, features = pooled_.channels;
    Vector sums[kSide][kVectors] = {};
    for (Index index = 0; index < pixels * features; index += features) {
      const float* window = lines_.data() + winners[index] * kCacheLine;
      UNROLL for (Index row = 0; row < kSide; ++row) {
        UNROLL for (Index vector = 0; vector < kVectors; ++vector) {
          sums[row][vector] +=
              gradient[index] * load<Vector>(window + row * row_stride + vector * kLanes);
        }
      }
    }
    UNROLL for (Index row = 0; row < kSide; ++row) {
      UNROLL for (Index vector = 0; vector < kVectors; ++vector) {
        add_to(filter + row * kCacheLine + vector * kLanes, sums[row][vector]);
      }
    }
  }

  const Geometry geometry_;
  const Shape pooled_;
  const Index lines_per_row_;
  Buffer padded_row_, lines_;
  Buffer filters_;  // the gradient so far, with a line for each feature and row of its filter
};

}  // namespace depthjax

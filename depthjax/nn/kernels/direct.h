// Convolution by its definition, for any kernel, stride and padding.
//
// The images are copied into a frame of zeros. One row of a window is then a contiguous run of
// width × channels floats, so the output and both gradients are products that read or write the
// frame in place, through tables of offsets:
//
//   output           = windows · kernel
//   kernel gradient  = windowsᵀ · output gradient
//   windows         += output gradient · kernelᵀ    (which is the input's gradient)
#pragma once

#include <vector>

#include "layer.h"
#include "product.h"

namespace depthjax {

class DirectConvolution final : public Layer {
 public:
  DirectConvolution(const Geometry& geometry, const ConvolutionTask& task)
      : geometry_(geometry),
        features_(geometry.output.channels),
        padded_features_(round_up(features_, kLanes)),
        window_row_(geometry.across.size * geometry.input.channels),
        taps_(geometry.down.size * window_row_),
        frame_row_(framed(geometry.across, geometry.input.width, geometry.output.width) *
                   geometry.input.channels),
        frame_size_(framed(geometry.down, geometry.input.height, geometry.output.height) *
                        frame_row_ +
                    kLanes),
        band_rows_(divide_up(kBandPixels, geometry.output.width)),
        wants_kernel_gradient_(task.wants_kernel_gradient) {
    list_offsets(task.most_images);
    if (task.wants_output || task.wants_kernel_gradient) {
      frame_ = Buffer(task.most_images * frame_size_);
    }
    if (task.wants_output) {
      kernel_ = Buffer::uninitialised(taps_ * padded_features_);
      pack_panels(task.kernel, taps_, features_, features_, 1, kernel_.data());
      if (features_ != padded_features_) {
        overrun_output_ = Buffer::uninitialised(task.most_images * geometry.output.size() + kLanes);
      }
    }
    if (task.wants_kernel_gradient) {
      band_ = Buffer::uninitialised(band_rows_ * geometry.output.width * padded_features_);
      kernel_gradient_ = Buffer(taps_ * padded_features_);
    }
    if (task.wants_input_gradient) {
      gradient_frame_ = Buffer::uninitialised(task.most_images * frame_size_);
      kernel_ = Buffer::uninitialised(geometry.down.size * transposed_row_size());
      for (Index row = 0; row < geometry.down.size; ++row) {
        pack_panels(task.kernel + row * window_row_ * features_, features_, window_row_, 1,
                    features_, kernel_.data() + row * transposed_row_size());
      }
    }
  }

  void forward(const float* input, Index images, float* output, Prefetcher& prefetcher) override {
    fill_frame(input, images);
    const Index pixels = images * geometry_.output.pixels();
    const Gathered windows{frame_.data(),
                           {window_starts_.data(), pixels},
                           {window_rows_.data(), geometry_.down.size},
                           /*stride=*/1,
                           window_row_};
    float* result = features_ == padded_features_ ? output : overrun_output_.data();
    multiply(windows, {kernel_.data(), taps_, features_},
             ScatteredResult{result, {output_pixels_.data(), pixels}, false}, prefetcher);
    if (result != output) std::copy_n(result, pixels * features_, output);
  }

  void backward(const float* input, const float* output_gradient, Index images,
                float* input_gradient, Prefetcher& prefetcher) override {
    if (wants_kernel_gradient_) add_kernel_gradient(input, output_gradient, images, prefetcher);
    if (input_gradient) write_input_gradient(output_gradient, images, input_gradient, prefetcher);
  }

  void take_kernel_gradient(float* gradient) override {
    for (Index tap = 0; tap < taps_; ++tap) {
      std::copy_n(kernel_gradient_.data() + tap_gradients_[tap], features_,
                  gradient + tap * features_);
    }
    kernel_gradient_.clear();
  }

 private:
  // The kernel's gradient is summed over bands of output rows, whose panels fit the first cache.
  static constexpr Index kBandPixels = 192;

  // Returns the length of a side with its padding.
  static Index framed(const Slide& slide, Index input, Index output) {
    return std::max(slide.padding + input, (output - 1) * slide.stride + slide.size);
  }

  Index transposed_row_size() const { return features_ * round_up(window_row_, kLanes); }
  Index window_step() const { return geometry_.across.stride * geometry_.input.channels; }

  // Returns where a row of an image lies in a frame.
  Index row_in_frame(Index image, Index row) const {
    return image * frame_size_ + (geometry_.down.padding + row) * frame_row_ +
           geometry_.across.padding * geometry_.input.channels;
  }

  void list_offsets(Index images) {
    for (Index image = 0; image < images; ++image) {
      for (Index row = 0; row < geometry_.output.height; ++row) {
        row_starts_.push_back(image * frame_size_ + row * geometry_.down.stride * frame_row_);
        for (Index column = 0; column < geometry_.output.width; ++column) {
          output_pixels_.push_back(window_starts_.size() * features_);
          window_starts_.push_back(row_starts_.back() + column * window_step());
        }
      }
    }
    for (Index row = 0; row < geometry_.down.size; ++row) {
      window_rows_.push_back(row * frame_row_);
      for (Index tap = 0; tap < window_row_; ++tap) {
        tap_gradients_.push_back(window_taps_.size() * padded_features_);
        window_taps_.push_back(window_rows_.back() + tap);
      }
    }
  }

  void fill_frame(const float* input, Index images) {
    const Index length = geometry_.input.row_size();
    for (Index image = 0; image < images; ++image) {
      for (Index row = 0; row < geometry_.input.height; ++row, input += length) {
        std::copy_n(input, length, frame_.data() + row_in_frame(image, row));
      }
    }
  }

  void add_kernel_gradient(const float* input, const float* output_gradient, Index images,
                           Prefetcher& prefetcher) {
    fill_frame(input, images);
    const Index all_rows = images * geometry_.output.height, width = geometry_.output.width;
    for (Index first = 0; first < all_rows; first += band_rows_) {
      const Index rows = std::min(band_rows_, all_rows - first);
      pack_panels(output_gradient + first * width * features_, rows * width, features_, features_,
                  1, band_.data());
      const Gathered taps{frame_.data(),
                          {window_taps_.data(), taps_},
                          {row_starts_.data() + first, rows},
                          window_step(),
                          width};
      multiply(taps, {band_.data(), rows * width, features_},
               ScatteredResult{kernel_gradient_.data(), {tap_gradients_.data(), taps_}, true},
               prefetcher);
    }
  }

  void write_input_gradient(const float* output_gradient, Index images, float* input_gradient,
                            Prefetcher& prefetcher) {
    gradient_frame_.clear();
    const Index pixels = images * geometry_.output.pixels(), start = 0;
    const Gathered gradients{
        output_gradient, {output_pixels_.data(), pixels}, {&start, 1}, /*stride=*/1, features_};
    for (Index row = 0; row < geometry_.down.size; ++row) {
      float* window_row = gradient_frame_.data() + window_rows_[row];
      multiply(gradients, {kernel_.data() + row * transposed_row_size(), features_, window_row_},
               ScatteredResult{window_row, {window_starts_.data(), pixels}, true}, prefetcher);
    }
    const Index length = geometry_.input.row_size();
    for (Index image = 0; image < images; ++image) {
      for (Index row = 0; row < geometry_.input.height; ++row, input_gradient += length) {
        std::copy_n(gradient_frame_.data() + row_in_frame(image, row), length, input_gradient);
      }
    }
  }

  const Geometry geometry_;
  const Index features_, padded_features_;
  const Index window_row_, taps_;       // the floats in a row of a window, and in all of it
  const Index frame_row_, frame_size_;  // the same for one image's frame
  const Index band_rows_;
  const bool wants_kernel_gradient_;

  std::vector<Index> window_starts_, row_starts_;  // in the frame, by output pixel and output row
  std::vector<Index> window_rows_, window_taps_;   // from a window's start
  std::vector<Index> output_pixels_, tap_gradients_;

  Buffer kernel_;  // in panels; for the input's gradient, each of its rows is transposed
  Buffer frame_, gradient_frame_, band_, kernel_gradient_;
  Buffer overrun_output_;  // takes the output if its pixels are no whole number of vectors
};

}  // namespace depthjax

// The shapes and the interface that the layers share. All maps are (height, width, channels).
#pragma once

#include "buffer.h"
#include "prefetcher.h"
#include "simd.h"

namespace depthjax {

struct Shape {
  Index height, width, channels;

  Index pixels() const { return height * width; }
  Index row_size() const { return width * channels; }
  Index size() const { return pixels() * channels; }
};

// A window that slides along one axis. The output's length decides where it stops.
struct Slide {
  Index size, stride, padding;

  Index start(Index output_position) const { return output_position * stride - padding; }
};

// What a layer takes and gives for one image, and how its window moves.
struct Geometry {
  Shape input, output;
  Slide down, across;

  Index kernel_size() const { return down.size * across.size * input.channels * output.channels; }
};

// A convolution's kernel, as (height, width, channels, features), and what is wanted of it.
struct ConvolutionTask {
  const float* kernel;
  Index most_images;  // in one call
  bool wants_output, wants_input_gradient, wants_kernel_gradient;
};

// A layer that treats each image on its own. An instance holds one thread's working memory.
class Layer {
 public:
  virtual ~Layer() = default;

  virtual void forward(const float* input, Index images, float* output, Prefetcher&) = 0;

  // Writes the input's gradient unless that is null, and adds to the kernel's gradient.
  virtual void backward(const float* input, const float* output_gradient, Index images,
                        float* input_gradient, Prefetcher&) = 0;

  // Writes the kernel's gradient, summed over the images since the last call.
  virtual void take_kernel_gradient(float*) {}
};

class Identity final : public Layer {
 public:
  explicit Identity(const Geometry& geometry) : size_(geometry.input.size()) {}

  void forward(const float* input, Index images, float* output, Prefetcher&) override {
    std::copy_n(input, images * size_, output);
  }

  void backward(const float*, const float* output_gradient, Index images, float* input_gradient,
                Prefetcher&) override {
    std::copy_n(output_gradient, images * size_, input_gradient);
  }

 private:
  Index size_;
};

}  // namespace depthjax

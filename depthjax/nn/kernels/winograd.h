// Winograd's convolution, for 3×3 and 5×5 kernels at stride 1.
//
// The output is cut into tiles of 4×4 pixels, each of which depends on 6×6 or 8×8 inputs. In the
// basis of winograd_transforms.h, each of those 36 or 64 points needs one matrix product, of tiles
// × channels by channels × features. That is a quarter or a sixth of the direct form's products.
//
// A row of tiles, or strip, is transformed down its height first, along whole rows of the image,
// and then across, tile by tile. The result is one plane of tiles × channels for each point. Only
// a block of strips is held at once, so that the planes never leave the cache. The gradients are
// the transposes of these steps, and share the transform of the output's gradient.
#pragma once

#include <array>

#include "layer.h"
#include "product.h"
#include "winograd_transforms.h"

namespace depthjax {

constexpr int kTileSide = 4;

// One matrix for each point of a tile.
class Planes {
 public:
  Planes() = default;
  Planes(Index points, Index rows, Index columns)
      : row_stride(columns < 128 ? round_up(columns, kLanes) : staggered(columns)),
        plane_stride(staggered(round_up(rows, kShortTileRows) * row_stride)),
        buffer_(points * plane_stride) {}

  float* at(Index point, Index row = 0) const {
    return buffer_.data() + point * plane_stride + row * row_stride;
  }
  void clear() { buffer_.clear(); }

  Index row_stride = 0, plane_stride = 0;

 private:
  Buffer buffer_;
};

// Returns the starts of rows that are equally far apart.
template <int kCount, class Float>
std::array<Float*, kCount> rows_of(Float* first, Index stride) {
  std::array<Float*, kCount> rows;
  for (int row = 0; row < kCount; ++row) rows[row] = first + row * stride;
  return rows;
}

// Transforms each column of some rows. The first `kAdded` results are added to what is there.
template <class Transform, int kAdded = 0>
__attribute__((noinline)) void transform_down(
    const std::array<const float*, Transform::kInputs> from,
    const std::array<float*, Transform::kOutputs> to, Index length) {
  for_each_vector(length, [&](Index column, auto zero) ALWAYS_INLINE {
    using Value = decltype(zero);
    Value inputs[Transform::kInputs], outputs[Transform::kOutputs];
    UNROLL for (int row = 0; row < Transform::kInputs; ++row) {
      inputs[row] = load<Value>(from[row] + column);
    }
    Transform::apply(inputs, outputs);
    UNROLL for (int row = 0; row < Transform::kOutputs; ++row) {
      if (row < kAdded) outputs[row] += load<Value>(to[row] + column);
      store(to[row] + column, outputs[row]);
    }
  });
}

// Transforms one row of a strip across, into a row of points. If the channels are no whole number
// of vectors, the spare lanes get the next pixel's values, which reach no result.
template <class Transform>
__attribute__((noinline)) void strip_to_planes(const float* strip, Index tiles, Index channels,
                                               float* planes, Index plane_stride,
                                               Index row_stride) {
  for (Index tile = 0; tile < tiles; ++tile) {
    for (Index channel = 0; channel < channels; channel += kLanes) {
      const float* from = strip + tile * kTileSide * channels + channel;
      float* to = planes + tile * row_stride + channel;
      Vector inputs[Transform::kInputs], outputs[Transform::kOutputs];
      UNROLL for (int pixel = 0; pixel < Transform::kInputs; ++pixel) {
        inputs[pixel] = load<Vector>(from + pixel * channels);
      }
      Transform::apply(inputs, outputs);
      UNROLL for (int point = 0; point < Transform::kOutputs; ++point) {
        store(to + point * plane_stride, outputs[point]);
      }
    }
  }
}

// Transforms a row of points back into one row of a strip, and sums where tiles overlap. The last
// channels come first, so that their spare lanes are overwritten by the next pixel's first.
template <class Transform>
__attribute__((noinline)) void planes_to_strip(const float* planes, Index plane_stride,
                                               Index row_stride, Index tiles, Index channels,
                                               float* strip) {
  constexpr int kOverlap = Transform::kOutputs - kTileSide;
  for (Index channel = round_up(channels, kLanes) - kLanes; channel >= 0; channel -= kLanes) {
    Vector overlap[kTileSide] = {};
    float* to = strip + channel;
    for (Index tile = 0; tile < tiles; ++tile, to += kTileSide * channels) {
      const float* from = planes + tile * row_stride + channel;
      Vector inputs[Transform::kInputs], outputs[Transform::kOutputs];
      UNROLL for (int point = 0; point < Transform::kInputs; ++point) {
        inputs[point] = load<Vector>(from + point * plane_stride);
      }
      Transform::apply(inputs, outputs);
      UNROLL for (int pixel = 0; pixel < kOverlap; ++pixel) {
        outputs[pixel] += overlap[pixel];
        overlap[pixel] = outputs[kTileSide + pixel];
      }
      UNROLL for (int pixel = 0; pixel < kTileSide; ++pixel) {
        store(to + pixel * channels, outputs[pixel]);
      }
    }
    UNROLL for (int pixel = 0; pixel < kOverlap; ++pixel) {
      store(to + pixel * channels, overlap[pixel]);
    }
  }
}

// Transforms a square of equally long arrays along both of its axes, a short piece at a time.
template <class Transform>
void transform_square(const float* from, Index from_stride, float* to, Index to_stride,
                      Index length) {
  constexpr int kInputs = Transform::kInputs, kOutputs = Transform::kOutputs;
  constexpr Index kPiece = 128;
  alignas(64) float halfway[kOutputs][kInputs][kPiece];
  for (Index first = 0; first < length; first += kPiece) {
    const Index count = std::min(kPiece, length - first);
    for (int column = 0; column < kInputs; ++column) {
      transform_down<Transform>(
          rows_of<kInputs>(from + column * from_stride + first, kInputs * from_stride),
          rows_of<kOutputs>(halfway[0][column], kInputs * kPiece), count);
    }
    for (int row = 0; row < kOutputs; ++row) {
      transform_down<Transform>(
          rows_of<kInputs, const float>(halfway[row][0], kPiece),
          rows_of<kOutputs>(to + row * kOutputs * to_stride + first, to_stride), count);
    }
  }
}

// Moves strips of some maps to planes, or back. One instance serves one direction.
template <int kSide>
class Strips {
 public:
  // A tile covers `pixels` of the maps each way. The first starts `top` and `left` before them.
  Strips(const Shape& maps, const Shape& output, Index pixels, Index top, Index left)
      : maps_(maps),
        strips_per_image_(divide_up(output.height, kTileSide)),
        tiles_(divide_up(output.width, kTileSide)),
        top_(top),
        margin_(left * maps.channels),
        stride_(staggered(((tiles_ - 1) * kTileSide + pixels) * maps.channels + kLanes)),
        strip_(kSide * stride_),
        outside_(maps.row_size()) {}

  // Transforms the strips from `first` to before `end`, which are counted through all the images.
  template <class Transform>
  void read(const float* maps, Index first, Index end, const Planes& planes) {
    for (Index strip = first; strip < end; ++strip) {
      transform_down<Transform>(rows_in<Transform::kInputs>(maps, strip),
                                rows_of<kSide>(strip_.data() + margin_, stride_), maps_.row_size());
      for (int row = 0; row < kSide; ++row) {
        strip_to_planes<Transform>(strip_.data() + row * stride_, tiles_, maps_.channels,
                                   planes.at(row * kSide, (strip - first) * tiles_),
                                   planes.plane_stride, planes.row_stride);
      }
    }
  }

  // Transforms those strips back. They must come in order, since each may overlap the one above.
  template <class Transform>
  void write(const Planes& planes, Index first, Index end, float* maps) {
    constexpr int kOverlap = Transform::kOutputs - kTileSide;
    for (Index strip = first; strip < end; ++strip) {
      for (int row = 0; row < kSide; ++row) {
        planes_to_strip<Transform>(planes.at(row * kSide, (strip - first) * tiles_),
                                   planes.plane_stride, planes.row_stride, tiles_, maps_.channels,
                                   strip_.data() + row * stride_);
      }
      const auto from = rows_of<kSide, const float>(strip_.data() + margin_, stride_);
      const auto to = rows_in<Transform::kOutputs>(maps, strip);
      if (strip % strips_per_image_ == 0) {
        for (int row = 0; row < kOverlap; ++row) std::fill_n(to[row], maps_.row_size(), 0.0f);
      }
      transform_down<Transform, kOverlap>(from, to, maps_.row_size());
    }
  }

 private:
  template <int kCount, class Float>
  std::array<Float*, kCount> rows_in(Float* maps, Index strip) const {
    Float* image = maps + strip / strips_per_image_ * maps_.size();
    std::array<Float*, kCount> rows;
    for (int index = 0; index < kCount; ++index) {
      const Index row = strip % strips_per_image_ * kTileSide - top_ + index;
      const bool is_inside = row >= 0 && row < maps_.height;
      rows[index] = is_inside ? image + row * maps_.row_size() : outside_.data();
    }
    return rows;
  }

  const Shape maps_;
  const Index strips_per_image_, tiles_, top_, margin_, stride_;
  Buffer strip_;    // when reading, its margins stay zero
  Buffer outside_;  // stands for the rows off the maps: zeros to read, or a place to discard
};

template <int kKernelSide>
class WinogradConvolution final : public Layer {
  static constexpr int kSide = kTileSide + kKernelSide - 1;
  static constexpr int kPoints = kSide * kSide, kTaps = kKernelSide * kKernelSide;

 public:
  WinogradConvolution(const Geometry& geometry, const ConvolutionTask& task)
      : channels_(geometry.input.channels),
        features_(geometry.output.channels),
        strips_per_image_(divide_up(geometry.output.height, kTileSide)),
        tiles_per_strip_(divide_up(geometry.output.width, kTileSide)),
        block_strips_(std::min(divide_up(block_tiles(geometry), tiles_per_strip_),
                               task.most_images * strips_per_image_)),
        wants_kernel_gradient_(task.wants_kernel_gradient),
        input_strips_(input_strips(geometry)),
        input_gradient_strips_(input_strips(geometry)),
        output_strips_(geometry.output, geometry.output, kTileSide, 0, 0),
        inputs_(kPoints, block_strips_ * tiles_per_strip_, channels_),
        outputs_(kPoints, block_strips_ * tiles_per_strip_, features_) {
    if (task.wants_output) transform_kernel(task.kernel, channels_, features_, features_, 1);
    if (task.wants_input_gradient)
      transform_kernel(task.kernel, features_, channels_, 1, features_);
    if (task.wants_kernel_gradient) kernel_gradient_ = Planes(kPoints, channels_, features_);
  }

  void forward(const float* input, Index images, float* output, Prefetcher& prefetcher) override {
    for (Index first = 0; first < images * strips_per_image_; first += block_strips_) {
      const Index end = std::min(first + block_strips_, images * strips_per_image_);
      const Index tiles = (end - first) * tiles_per_strip_;
      input_strips_.template read<InterpolateTransposed<kSide>>(input, first, end, inputs_);
      for (int point = 0; point < kPoints; ++point) {
        multiply(RowMajor{inputs_.at(point), inputs_.row_stride, channels_},
                 {kernel_at(point), channels_, features_},
                 DenseResult<false>{outputs_.at(point), outputs_.row_stride, tiles}, prefetcher);
      }
      output_strips_.template write<EvaluateTransposed<kTileSide, kSide, false>>(outputs_, first,
                                                                                 end, output);
    }
  }

  void backward(const float* input, const float* output_gradient, Index images,
                float* input_gradient, Prefetcher& prefetcher) override {
    for (Index first = 0; first < images * strips_per_image_; first += block_strips_) {
      const Index end = std::min(first + block_strips_, images * strips_per_image_);
      const Index tiles = (end - first) * tiles_per_strip_;
      output_strips_.template read<Evaluate<kTileSide, kSide, false>>(output_gradient, first, end,
                                                                      outputs_);
      if (wants_kernel_gradient_) {
        input_strips_.template read<InterpolateTransposed<kSide>>(input, first, end, inputs_);
      }
      for (int point = 0; point < kPoints; ++point) {
        if (wants_kernel_gradient_) {
          multiply(
              ColumnMajor{inputs_.at(point), inputs_.row_stride, tiles},
              {outputs_.at(point), tiles, features_, outputs_.row_stride},
              DenseResult<true>{kernel_gradient_.at(point), kernel_gradient_.row_stride, channels_},
              prefetcher);
        }
        if (input_gradient) {  // it takes the place of the inputs, which are still in the cache
          multiply(RowMajor{outputs_.at(point), outputs_.row_stride, features_},
                   {kernel_at(point), features_, channels_},
                   DenseResult<false>{inputs_.at(point), inputs_.row_stride, tiles}, prefetcher);
        }
      }
      if (input_gradient) {
        input_gradient_strips_.template write<Interpolate<kSide>>(inputs_, first, end,
                                                                  input_gradient);
      }
    }
  }

  void take_kernel_gradient(float* gradient) override {
    // Without spare lanes between them, all the channels' rows can be transformed as one.
    const Index rows = kernel_gradient_.row_stride == features_ ? channels_ : 1;
    for (Index channel = 0; channel < channels_; channel += rows) {
      transform_square<EvaluateTransposed<kKernelSide, kSide, true>>(
          kernel_gradient_.at(0, channel), kernel_gradient_.plane_stride,
          gradient + channel * features_, channels_ * features_, rows * features_);
    }
    kernel_gradient_.clear();
  }

 private:
  // A large kernel is read from far away once for each block, so it gets larger blocks.
  static Index block_tiles(const Geometry& geometry) {
    return geometry.input.channels * geometry.output.channels > 64 * 128 ? 64 : 32;
  }

  static Strips<kSide> input_strips(const Geometry& geometry) {
    return {geometry.input, geometry.output, kSide, geometry.down.padding, geometry.across.padding};
  }

  // Packs each tap's matrix, which the strides may transpose, and takes the taps to the points.
  void transform_kernel(const float* kernel, Index rows, Index columns, Index row_stride,
                        Index column_stride) {
    const Index size = rows * round_up(columns, kLanes);
    kernel_stride_ = staggered(size);
    kernel_ = Buffer::uninitialised(kPoints * kernel_stride_);
    const Buffer packed = Buffer::uninitialised(kTaps * kernel_stride_);
    for (int tap = 0; tap < kTaps; ++tap) {
      pack_panels(kernel + tap * rows * columns, rows, columns, row_stride, column_stride,
                  packed.data() + tap * kernel_stride_);
    }
    transform_square<Evaluate<kKernelSide, kSide, true>>(packed.data(), kernel_stride_,
                                                         kernel_.data(), kernel_stride_, size);
  }

  const float* kernel_at(int point) const { return kernel_.data() + point * kernel_stride_; }

  const Index channels_, features_, strips_per_image_, tiles_per_strip_, block_strips_;
  const bool wants_kernel_gradient_;
  Strips<kSide> input_strips_, input_gradient_strips_, output_strips_;
  Planes inputs_, outputs_, kernel_gradient_;
  Buffer kernel_;  // at the points, in panels; transposed for the input's gradient
  Index kernel_stride_ = 0;
};

// Returns whether Winograd's form applies and is the cheaper. Both costs are in multiplications,
// and follow from the shapes alone, so that results repeat.
inline bool suits_winograd(const Geometry& geometry, Index images) {
  constexpr Index kMapTransformCost = 5, kKernelTransformCost = 16;  // for one value at one point
  const auto& [input, output, down, across] = geometry;
  if (down.size != across.size || (down.size != 3 && down.size != 5)) return false;
  if (down.stride != 1 || across.stride != 1) return false;
  const Index side = kTileSide + down.size - 1, features = round_up(output.channels, kLanes);
  const Index tiles =
      images * divide_up(output.height, kTileSide) * divide_up(output.width, kTileSide);
  const Index products = input.channels * features;
  const Index transforms = kMapTransformCost * (round_up(input.channels, kLanes) + features);
  return side * side * (tiles * (products + transforms) + kKernelTransformCost * products) <
         images * output.pixels() * down.size * across.size * products;
}

}  // namespace depthjax

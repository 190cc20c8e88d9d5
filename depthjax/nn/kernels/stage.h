// A stage of a network, as depthjax/nn/stage.py defines it, and its gradients:
//
//   input → affine map → + shortcut → ReLU → layer → max pooling → + bias → output → its moments
//
// A stage takes a few images at a time through all of these steps, so that what lies between them
// stays in the cache. No step needs the whole batch: batch norm is split between two stages, of
// which the first gives the moments and the second applies the affine map.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "channelwise.h"
#include "direct.h"
#include "layer.h"
#include "pooled_gradient.h"
#include "pooling.h"
#include "response_norm.h"
#include "shards.h"
#include "winograd.h"

namespace depthjax {

enum class LayerKind { kNone, kConvolution, kAveragePool, kResponseNorm };

struct Stage {
  Index images;
  bool activates;  // whether there is an affine map, a shortcut or a ReLU
  bool has_relu;
  LayerKind kind;
  Geometry layer;
  float alpha;  // of the response norm
  std::optional<Geometry> pool;

  const Shape& input() const { return layer.input; }
  const Shape& output() const { return pool ? pool->output : layer.output; }
};

// A stage's arrays, or their gradients. Whatever is absent or unwanted is null.
struct Operands {
  float *input, *centre, *scale, *offset, *shortcut, *kernel, *bias;
};

struct Results {
  float* output;
  float* activation;  // the layer's input, if something else uses it or there is a shortcut
  float *mean, *variance;
  std::int32_t* winners;  // of the max pooling
};

// How a batch is cut into shards for the threads, and those into groups for the cache.
struct Partition {
  Index group_images, shard_images, shards;

  // Each shard's share of a kernel's gradient has a fixed cost, so those shards are larger.
  Partition(const Stage& stage, bool sums_kernel_gradient) {
    constexpr Index kMostShards = 16, kLeastSummedPixels = 2048;
    const Shape& maps = stage.layer.output;
    const bool is_convolution = stage.kind == LayerKind::kConvolution;
    const bool is_wide = stage.input().channels * maps.channels > 64 * 128;
    const Index group_pixels = !is_convolution ? 128 : is_wide ? 1024 : 512;
    group_images = std::clamp<Index>(group_pixels / maps.pixels(), 1, stage.images);
    const Index least = sums_kernel_gradient ? divide_up(kLeastSummedPixels, maps.pixels()) : 1;
    shard_images = round_up(std::max(least, divide_up(stage.images, kMostShards)), group_images);
    shards = divide_up(stage.images, shard_images);
  }
};

// One sum for each shard and channel.
class ShardTotals {
 public:
  ShardTotals(Index shards, Index channels) : channels_(channels), values_(shards * channels) {}

  double* of_shard(Index shard) { return values_.data() + shard * channels_; }

  double total(Index channel) const {
    double sum = 0;
    for (size_t index = channel; index < values_.size(); index += channels_) sum += values_[index];
    return sum;
  }

 private:
  Index channels_;
  std::vector<double> values_;
};

// Returns null if max pooling is all that the stage has in a layer's place.
inline std::unique_ptr<Layer> make_layer(const Stage& stage, const ConvolutionTask& task) {
  switch (stage.kind) {
    case LayerKind::kConvolution:
      if (!suits_winograd(stage.layer, stage.images)) {
        return std::make_unique<DirectConvolution>(stage.layer, task);
      }
      if (stage.layer.down.size == 3) {
        return std::make_unique<WinogradConvolution<3>>(stage.layer, task);
      }
      return std::make_unique<WinogradConvolution<5>>(stage.layer, task);
    case LayerKind::kAveragePool:
      return std::make_unique<AveragePool>(stage.layer);
    case LayerKind::kResponseNorm:
      return std::make_unique<ResponseNorm>(stage.layer, stage.alpha);
    case LayerKind::kNone:
      break;
  }
  return stage.pool ? nullptr : std::make_unique<Identity>(stage.layer);
}

// Some consecutive images of the batch.
struct Group {
  Index first, images;

  // Returns the group's part of an array of maps, or null if there is no such array.
  template <class Element>
  Element* in(Element* maps, const Shape& shape) const {
    return maps ? maps + first * shape.size() : nullptr;
  }
};

// Walks through a shard in groups, and fetches each group's arrays while the one before is
// computed.
class GroupWorker : public ShardWorker {
 public:
  GroupWorker(const Stage& stage, const Partition& partition)
      : stage_(stage), partition_(partition) {}

  void run(Index shard) override {
    const Index step = partition_.group_images, start = shard * partition_.shard_images;
    const Index end = std::min(start + partition_.shard_images, stage_.images);
    for (Index first = start; first < end; first += step) {
      const Group group{first, std::min(step, end - first)};
      const Index after = first + group.images;
      prefetcher_.restart();
      prefetch(group, {after, std::min(step, stage_.images - after)});
      run_group(group, shard);
    }
  }

 protected:
  virtual void prefetch(const Group& current, const Group& next) = 0;
  virtual void run_group(const Group& group, Index shard) = 0;

  template <class Element>
  void fetch(const Group& group, const Element* maps, const Shape& shape) {
    static_assert(sizeof(Element) == sizeof(float));
    prefetcher_.add(reinterpret_cast<const float*>(group.in(maps, shape)),
                    group.images * shape.size());
  }

  Buffer group_buffer(const Shape& shape) const {
    return Buffer::uninitialised(partition_.group_images * shape.size());
  }

  const Stage& stage_;
  const Partition& partition_;
  Prefetcher prefetcher_;
};

struct ForwardPass {
  Stage stage;
  Operands operands;
  Results results;
  Partition partition{stage, /*sums_kernel_gradient=*/false};
  ShardTotals sums{partition.shards, stage.output().channels};
  ShardTotals squares{partition.shards, stage.output().channels};

  void run(const ThreadPool& pool);
};

class ForwardWorker final : public GroupWorker {
 public:
  explicit ForwardWorker(ForwardPass& pass)
      : GroupWorker(pass.stage, pass.partition),
        pass_(pass),
        activation_(stage_.input().channels,
                    {pass.operands.centre, pass.operands.scale, pass.operands.offset},
                    stage_.has_relu),
        layer_(make_layer(stage_,
                          {pass.operands.kernel, partition_.group_images, /*wants_output=*/true,
                           /*wants_input_gradient=*/false, /*wants_kernel_gradient=*/false})),
        bias_(stage_.output().channels, pass.operands.bias),
        moments_(stage_.output().channels),
        activated_(group_buffer(stage_.input())),
        unpooled_(group_buffer(stage_.layer.output)) {}

 private:
  void prefetch(const Group&, const Group& next) override {
    fetch(next, pass_.results.output, stage_.output());
    fetch(next, pass_.results.winners, stage_.output());
    fetch(next, pass_.results.activation, stage_.input());
    fetch(next, pass_.operands.shortcut, stage_.input());
    fetch(next, pass_.operands.input, stage_.input());
  }

  void run_group(const Group& group, Index shard) override {
    const Operands& operands = pass_.operands;
    const Results& results = pass_.results;
    const Shape &input_shape = stage_.input(), &output_shape = stage_.output();
    const float* maps = group.in(operands.input, input_shape);
    float* output = group.in(results.output, output_shape);
    if (stage_.activates) {
      float* to =
          results.activation ? group.in(results.activation, input_shape) : activated_.data();
      activation_.forward(maps, group.in(operands.shortcut, input_shape),
                          group.images * input_shape.size(), to);
      maps = to;
    }
    if (layer_) {
      float* to = stage_.pool ? unpooled_.data() : output;
      layer_->forward(maps, group.images, to, prefetcher_);
      maps = to;
    }
    if (stage_.pool) {
      max_pool(*stage_.pool, maps, group.images, output, group.in(results.winners, output_shape));
    }
    const Index count = group.images * output_shape.size();
    if (operands.bias) bias_.add(output, count);
    if (results.mean) {
      if (group.first % partition_.shard_images == 0) moments_.centre_on(output, count);
      moments_.add(output, count, pass_.sums.of_shard(shard), pass_.squares.of_shard(shard));
    }
  }

  ForwardPass& pass_;
  const Activation activation_;
  const std::unique_ptr<Layer> layer_;
  const Bias bias_;
  MomentSums moments_;
  const Buffer activated_, unpooled_;
};

inline void ForwardPass::run(const ThreadPool& pool) {
  ShardQueue::run(pool, partition.shards,
                  [this] { return std::make_unique<ForwardWorker>(*this); });
  const Index pixels = stage.images * stage.output().pixels();
  for (Index channel = 0; results.mean && channel < stage.output().channels; ++channel) {
    const double mean = sums.total(channel) / pixels;
    results.mean[channel] = mean;
    results.variance[channel] = std::max(squares.total(channel) / pixels - mean * mean, 0.0);
  }
}

struct BackwardPass {
  Stage stage;
  Operands operands;
  Results results, result_gradients;
  Operands gradients;
  Partition partition{stage, /*sums_kernel_gradient=*/gradients.kernel != nullptr};
  ShardTotals scale_sums{partition.shards, stage.input().channels};
  ShardTotals offset_sums{partition.shards, stage.input().channels};
  ShardTotals bias_sums{partition.shards, stage.output().channels};
  Index kernel_size = gradients.kernel ? stage.layer.kernel_size() : 0;
  Buffer later_kernel_gradients = Buffer::uninitialised((partition.shards - 1) * kernel_size);

  // Returns whether any gradient is wanted from before the layer.
  bool passes_layer() const {
    return gradients.input || gradients.centre || gradients.scale || gradients.offset ||
           gradients.shortcut;
  }

  float* kernel_gradient_of(Index shard) const {
    return shard == 0 ? gradients.kernel
                      : later_kernel_gradients.data() + (shard - 1) * kernel_size;
  }

  void run(const ThreadPool& pool);
};

class BackwardWorker final : public GroupWorker {
 public:
  explicit BackwardWorker(BackwardPass& pass)
      : GroupWorker(pass.stage, pass.partition),
        pass_(pass),
        activation_(stage_.input().channels,
                    {pass.operands.centre, pass.operands.scale, pass.operands.offset},
                    stage_.has_relu),
        layer_(make_layer(stage_, {pass.operands.kernel, partition_.group_images,
                                   /*wants_output=*/false, pass.passes_layer(),
                                   pass.gradients.kernel != nullptr})),
        bias_(stage_.output().channels, nullptr),
        moments_(stage_.output().channels, stage_.images * stage_.output().pixels(),
                 pass.results.mean, pass.result_gradients.mean, pass.result_gradients.variance),
        activated_(group_buffer(stage_.input())),
        activated_gradient_(group_buffer(stage_.input())),
        unpooled_gradient_(group_buffer(stage_.layer.output)),
        output_gradient_(group_buffer(stage_.output())) {
    if (pass.gradients.kernel && !pass.passes_layer() && stage_.pool &&
        PooledKernelGradient::suits(stage_.layer, *stage_.pool)) {
      pooled_gradient_.emplace(stage_.layer, *stage_.pool);
    }
  }

  void run(Index shard) override {
    GroupWorker::run(shard);
    if (pooled_gradient_) {
      pooled_gradient_->take(pass_.kernel_gradient_of(shard));
    } else if (pass_.gradients.kernel) {
      layer_->take_kernel_gradient(pass_.kernel_gradient_of(shard));
    }
  }

 private:
  void prefetch(const Group& current, const Group& next) override {
    fetch(next, pass_.result_gradients.output, stage_.output());
    fetch(next, pass_.results.winners, stage_.output());
    if (pass_.results.mean) fetch(next, pass_.results.output, stage_.output());
    fetch(next, pass_.results.activation, stage_.input());
    fetch(next, pass_.operands.input, stage_.input());
    fetch(current, pass_.result_gradients.activation, stage_.input());
    fetch(current, pass_.gradients.shortcut, stage_.input());
    fetch(current, pass_.gradients.input, stage_.input());
  }

  void run_group(const Group& group, Index shard) override {
    const float* gradient = back_to_pool(group, shard);
    if (!pass_.passes_layer() && !pass_.gradients.kernel) return;

    const Shape& shape = stage_.input();
    const Index count = group.images * shape.size();
    const float* input = group.in(pass_.operands.input, shape);
    float* input_gradient = group.in(pass_.gradients.input, shape);
    const float* activated = stage_.activates ? group.in(pass_.results.activation, shape) : input;
    if (activated == nullptr) {  // computing it again is cheaper than storing it
      activation_.forward(input, nullptr, count, activated_.data());
      activated = activated_.data();
    }
    const std::int32_t* winners = group.in(pass_.results.winners, stage_.output());
    if (pooled_gradient_) {
      pooled_gradient_->add(activated, winners, gradient, group.images, prefetcher_);
      return;
    }
    float* activated_gradient =
        stage_.activates && pass_.passes_layer() ? activated_gradient_.data() : input_gradient;
    if (stage_.pool) {
      float* to = layer_ ? unpooled_gradient_.data() : activated_gradient;
      max_pool_backward(*stage_.pool, winners, gradient, group.images, to);
      gradient = to;
    }
    if (layer_)
      layer_->backward(activated, gradient, group.images, activated_gradient, prefetcher_);
    if (stage_.activates && pass_.passes_layer()) {
      activation_.backward(input, activated, count,
                           {activated_gradient, group.in(pass_.result_gradients.activation, shape),
                            input_gradient, group.in(pass_.gradients.shortcut, shape)},
                           pass_.scale_sums.of_shard(shard), pass_.offset_sums.of_shard(shard));
    }
  }

  // Goes back through the moments and the bias, and returns the gradient before them.
  const float* back_to_pool(const Group& group, Index shard) {
    const Shape& shape = stage_.output();
    const Index count = group.images * shape.size();
    const float* gradient = group.in(pass_.result_gradients.output, shape);
    if (pass_.results.mean) {
      moments_.add(group.in(pass_.results.output, shape), gradient, count, output_gradient_.data());
      gradient = output_gradient_.data();
    }
    if (pass_.gradients.bias) bias_.add_gradient(gradient, count, pass_.bias_sums.of_shard(shard));
    return gradient;
  }

  BackwardPass& pass_;
  Activation activation_;
  const std::unique_ptr<Layer> layer_;
  Bias bias_;
  const MomentGradient moments_;
  const Buffer activated_, activated_gradient_, unpooled_gradient_, output_gradient_;
  std::optional<PooledKernelGradient> pooled_gradient_;  // does the layer's work where it suits
};

inline void BackwardPass::run(const ThreadPool& pool) {
  ShardQueue::run(pool, partition.shards,
                  [this] { return std::make_unique<BackwardWorker>(*this); });
  for (Index shard = 1; shard < partition.shards; ++shard) {
    const float* part = kernel_gradient_of(shard);
    for_each_vector(kernel_size, [part, sum = gradients.kernel](Index index, auto zero) {
      add_to(sum + index, load<decltype(zero)>(part + index));
    });
  }
  for (Index channel = 0; channel < stage.input().channels; ++channel) {
    const double offset_gradient = offset_sums.total(channel);
    if (gradients.centre) gradients.centre[channel] = -operands.scale[channel] * offset_gradient;
    if (gradients.scale) gradients.scale[channel] = scale_sums.total(channel);
    if (gradients.offset) gradients.offset[channel] = offset_gradient;
  }
  for (Index channel = 0; gradients.bias && channel < stage.output().channels; ++channel) {
    gradients.bias[channel] = bias_sums.total(channel);
  }
}

}  // namespace depthjax

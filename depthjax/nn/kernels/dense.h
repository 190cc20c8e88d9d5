// A dense layer's product and its two gradients, for a kernel that is too large for the cache.
//
// XLA copies such a kernel into panels for each product, which on a small batch takes as long as
// the arithmetic. Here the kernel and its gradient stay in place and are passed through once, along
// their rows. Only the batch's arrays are rearranged.
#pragma once

#include <vector>

#include "buffer.h"
#include "product.h"
#include "shards.h"

namespace depthjax {

// The input is examples × inputs, the kernel inputs × features, and the output examples × features.
// Threads take separate parts of a result, so its bits do not depend on their number.
class Dense {
 public:
  static constexpr Index kMostExamples = 128;

  Dense(const ThreadPool& pool, Index examples, Index inputs, Index features)
      : pool_(pool), examples_(examples), inputs_(inputs), features_(features) {}

  // Sums a block of the output's columns over a few of the kernel's rows at a time.
  void forward(const float* input, const float* kernel, float* output) const {
    constexpr Index kColumns = 1024, kDepth = 32, kStride = staggered(kColumns);
    const Rows input_rows(examples_, inputs_), sum_rows(examples_, kStride);
    const auto sum_block = [&](Index first_column, Index columns, Prefetcher& prefetcher) {
      const Buffer sums = Buffer::uninitialised(examples_ * kStride);
      for (Index first = 0; first < inputs_; first += kDepth) {
        const Index depth = std::min(kDepth, inputs_ - first), end = first + depth;
        prefetcher.restart();
        for (Index row = std::min(end + kDepth, inputs_) - 1; row >= end; --row) {
          prefetcher.add(kernel + row * features_ + first_column, columns);
        }
        RightFactor right{kernel + first * features_ + first_column, depth, columns, features_};
        Buffer packed;
        const bool could_read_past_end = (inputs_ - end) * features_ < kLanes;
        if (could_read_past_end) {
          packed = pack(right.data, depth, columns, features_, 1);
          right = {packed.data(), depth, columns};
        }
        multiply(input_rows.factor(input + first, examples_, 1, depth), right,
                 sum_rows.result(sums.data(), examples_, /*is_added=*/first > 0), prefetcher);
      }
      for (Index example = 0; example < examples_; ++example) {
        std::copy_n(sums.data() + example * kStride, columns,
                    output + example * features_ + first_column);
      }
    };
    for_each_block(features_, kColumns, sum_block);
  }

  // Computes the gradient's transpose, kernel · output gradientᵀ, so that the kernel is on the
  // left.
  void write_input_gradient(const float* kernel, const float* output_gradient,
                            float* gradient) const {
    const Buffer packed = pack(output_gradient, features_, examples_, 1, features_);
    const Rows kernel_rows(kBlockRows, features_), transposed_rows(kBlockRows, kMostExamples);
    for_each_block(inputs_, kBlockRows, [&](Index first, Index rows, Prefetcher& prefetcher) {
      alignas(64) float transposed[kBlockRows][kMostExamples];
      multiply(kernel_rows.factor(kernel + first * features_, rows, 1, features_),
               {packed.data(), features_, examples_},
               transposed_rows.result(transposed[0], rows, /*is_added=*/false), prefetcher);
      for (Index example = 0; example < examples_; ++example) {
        for (Index row = 0; row < rows; ++row) {
          gradient[example * inputs_ + first + row] = transposed[row][example];
        }
      }
    });
  }

  // Writes or adds inputᵀ · output gradient. Columns that fill no vector go through a small tile.
  void kernel_gradient(const float* input, const float* output_gradient, float* gradient,
                       bool is_added) const {
    const Index rest = features_ % kLanes, whole = features_ - rest;
    const Buffer packed = pack(output_gradient, examples_, whole, features_, 1);
    const Buffer packed_rest = pack(output_gradient + whole, examples_, rest, features_, 1);
    const Rows input_columns(kBlockRows, 1), gradient_rows(kBlockRows, features_);
    const Rows tile_rows(kBlockRows, kLanes);
    for_each_block(inputs_, kBlockRows, [&](Index first, Index rows, Prefetcher& prefetcher) {
      const Gathered left = input_columns.factor(input + first, rows, inputs_, examples_);
      float* block = gradient + first * features_;
      prefetcher.restart();
      prefetcher.add(block + rows * features_, std::min(rows, inputs_ - first - rows) * features_);
      if (whole > 0) {
        multiply(left, {packed.data(), examples_, whole},
                 gradient_rows.result(block, rows, is_added), prefetcher);
      }
      if (rest == 0) return;
      alignas(64) float tile[kBlockRows][kLanes];
      multiply(left, {packed_rest.data(), examples_, rest},
               tile_rows.result(tile[0], rows, /*is_added=*/false), prefetcher);
      for (Index row = 0; row < rows; ++row) {
        float* to = block + row * features_ + whole;
        for (Index column = 0; column < rest; ++column) {
          to[column] = tile[row][column] + (is_added ? to[column] : 0.0f);
        }
      }
    });
  }

 private:
  static constexpr Index kBlockRows = 24;  // of the kernel; a whole number of tiles of any height

  // The starts of evenly spaced rows. Through them, a product touches no row past the last.
  class Rows {
   public:
    Rows(Index most, Index spacing) {
      for (Index row = 0; row < most; ++row) starts_.push_back(row * spacing);
    }

    // Each row is one segment, whose offset is the first row's start: zero.
    Gathered factor(const float* data, Index rows, Index step, Index length) const {
      return {data, {starts_.data(), rows}, {starts_.data(), 1}, step, length};
    }

    ScatteredResult result(float* data, Index rows, bool is_added) const {
      return {data, {starts_.data(), rows}, is_added};
    }

   private:
    std::vector<Index> starts_;
  };

  static Buffer pack(const float* from, Index rows, Index columns, Index row_stride,
                     Index column_stride) {
    Buffer packed = Buffer::uninitialised(rows * round_up(columns, kLanes));
    pack_panels(from, rows, columns, row_stride, column_stride, packed.data());
    return packed;
  }

  using Body = std::function<void(Index first, Index count, Prefetcher&)>;

  // Cuts `total` items into blocks of at most `size`, and shares those among the threads.
  void for_each_block(Index total, Index size, const Body& body) const {
    struct Worker final : ShardWorker {
      Worker(Index all, Index each, const Body& work) : total(all), size(each), body(work) {}
      void run(Index shard) override {
        body(shard * size, std::min(size, total - shard * size), prefetcher);
      }
      const Index total, size;
      const Body& body;
      Prefetcher prefetcher;
    };
    ShardQueue::run(pool_, divide_up(total, size),
                    [&] { return std::make_unique<Worker>(total, size, body); });
  }

  const ThreadPool& pool_;
  const Index examples_, inputs_, features_;
};

}  // namespace depthjax

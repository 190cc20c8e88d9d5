// The kernels' working memory.
#pragma once

#include <memory>
#include <new>
#include <utility>
#include <vector>

#include "simd.h"

namespace depthjax {

// Hands out pieces of one block, which a thread keeps from call to call. Asking the system's
// allocator each time took up to a tenth of a step, and gave memory that was not in the cache.
// What does not fit is allocated on its own, and the block grows before the next call.
class Arena {
 public:
  static Arena& of_this_thread() {
    thread_local Arena arena;
    return arena;
  }

  float* take(Index size) {
    if (pieces_ == 0) restart();
    const Index start = used_;
    used_ += round_up(size, kCacheLine);
    float* piece =
        used_ < capacity_ ? block_.get() + start : overflow_.emplace_back(allocate(size)).get();
    ++pieces_;
    return piece;
  }

  void give_back() { --pieces_; }

 private:
  static constexpr std::align_val_t kAlignment{kCacheLine * sizeof(float)};
  struct Free {
    void operator()(float* data) const { ::operator delete(data, kAlignment); }
  };
  using Block = std::unique_ptr<float, Free>;

  static Block allocate(Index size) {
    return Block(static_cast<float*>(::operator new(size * sizeof(float), kAlignment)));
  }

  void restart() {
    overflow_.clear();
    [[maybe_unused]] const Index needed = std::exchange(used_, 0) + kCacheLine;
#ifndef __SANITIZE_ADDRESS__  // the sanitizer sees an overrun only between separate allocations
    if (needed > capacity_) {
      block_ = allocate(needed);
      capacity_ = needed;
    }
#endif
  }

  Block block_;
  std::vector<Block> overflow_;
  Index capacity_ = 0, used_ = 0, pieces_ = 0;
};

// Floats that start on a cache line. The thread that makes a buffer must also destroy it.
class Buffer {
 public:
  Buffer() = default;

  // Holds zeros.
  explicit Buffer(Index size) : Buffer(uninitialised(size)) { clear(); }

  static Buffer uninitialised(Index size) { return {Arena::of_this_thread().take(size), size}; }

  float* data() const { return data_.get(); }
  void clear() { std::fill_n(data(), size_, 0.0f); }

 private:
  struct GiveBack {
    void operator()(float*) const { Arena::of_this_thread().give_back(); }
  };

  Buffer(float* data, Index size) : data_(data), size_(size) {}

  std::unique_ptr<float, GiveBack> data_;
  Index size_ = 0;
};

}  // namespace depthjax

// Hides the time that memory takes behind the time that arithmetic takes.
#pragma once

#include <vector>

#include "simd.h"

namespace depthjax {

// Fetches the next images into the cache while the current ones are computed. It fetches a few
// lines at each call of `advance`, since a long burst would stall the core. The pace follows from
// how often `advance` was called for the previous images.
class Prefetcher {
 public:
  // Forgets the old ranges. Call it once for each group of images.
  void restart() {
    ranges_.clear();
    next_ = end_ = nullptr;
    expected_calls_ = calls_;
    calls_ = lines_ = lines_per_call_ = 0;
  }

  void add(const float* start, Index count) {
    if (start == nullptr || expected_calls_ == 0) return;
    ranges_.push_back({start, start + count});
    lines_ += divide_up(count, kCacheLine);
    lines_per_call_ = std::min(divide_up(lines_, expected_calls_), kLongestBurst);
  }

  ALWAYS_INLINE void advance() {
    ++calls_;
    if (next_ == end_) {
      if (ranges_.empty()) return;
      next_ = ranges_.back().start;
      end_ = ranges_.back().end;
      ranges_.pop_back();
    }
    const Index count = std::min(lines_per_call_ * kCacheLine, end_ - next_);
    for (Index index = 0; index < count; index += kCacheLine) {
      __builtin_prefetch(next_ + index, /*for writing=*/0, /*into the second level=*/2);
    }
    next_ += count;
  }

 private:
  static constexpr Index kLongestBurst = 32;
  struct Range {
    const float* start;
    const float* end;
  };

  std::vector<Range> ranges_;
  const float* next_ = nullptr;
  const float* end_ = nullptr;
  Index calls_ = 0, expected_calls_ = 0, lines_ = 0, lines_per_call_ = 0;
};

}  // namespace depthjax

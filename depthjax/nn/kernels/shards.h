// Shares a batch among threads, without changing a bit of the result.
//
// The batch is cut into shards by its shape alone. Each shard has sums of its own, which are added
// in order afterwards, so it does not matter which thread takes which shard.
#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>

#include "simd.h"

namespace depthjax {

struct ThreadPool {
  Index size;
  std::function<void(std::function<void()>)> schedule;
};

// Holds one thread's working memory.
class ShardWorker {
 public:
  virtual ~ShardWorker() = default;
  virtual void run(Index shard) = 0;
};

using MakeWorker = std::function<std::unique_ptr<ShardWorker>()>;

class ShardQueue {
 public:
  // Runs all the shards, on this thread and on as many of the pool's as there are idle cores.
  static void run(const ThreadPool& pool, Index shards, MakeWorker make_worker) {
    // A helper may start after this call has returned. It then finds the queue empty.
    const auto queue = std::make_shared<ShardQueue>(shards, std::move(make_worker));
    const Index helpers = std::min(shards - 1, pool.size - ++busy_threads_);
    for (Index helper = 0; helper < helpers; ++helper) {
      pool.schedule([queue, cores = pool.size] {
        ++busy_threads_;
        queue->work_while([cores] { return busy_threads_ <= cores; });
        --busy_threads_;
      });
    }
    queue->work_while([] { return true; });
    --busy_threads_;
    queue->wait();
  }

  ShardQueue(Index shards, MakeWorker make_worker)
      : shards_(shards), unfinished_(shards), make_worker_(std::move(make_worker)) {}

 private:
  void work_while(const std::function<bool()>& may_continue) {
    std::unique_ptr<ShardWorker> worker;
    for (Index shard; may_continue() && (shard = next_++) < shards_;) {
      std::exception_ptr error;
      try {
        if (!worker) worker = make_worker_();
        worker->run(shard);
      } catch (...) {
        error = std::current_exception();
      }
      const std::lock_guard lock(mutex_);
      if (error) error_ = error;
      if (--unfinished_ == 0) finished_.notify_one();
    }
  }

  void wait() {
    std::unique_lock lock(mutex_);
    finished_.wait(lock, [this] { return unfinished_ == 0; });
    if (error_) std::rethrow_exception(error_);
  }

  // The threads inside any kernel. When each core already trains a seed, helpers would only hinder.
  static inline std::atomic<Index> busy_threads_{0};

  const Index shards_;
  std::atomic<Index> next_{0};
  Index unfinished_;
  const MakeWorker make_worker_;
  std::mutex mutex_;
  std::condition_variable finished_;
  std::exception_ptr error_;
};

}  // namespace depthjax

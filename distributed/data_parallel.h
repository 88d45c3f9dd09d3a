#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <source_location>
#include <span>
#include <utility>

#include "tally/io/batches.h"
#include "tally/nn/block.h"

namespace tally {

namespace internal {
struct DataParallelState;
template <size_t N>
class Shards;
}  // namespace internal

struct DataParallelOptions {
  size_t bucket_bytes = size_t{1} << 20;  // Gradients are sent as soon as this many are ready.
  double timeout_seconds = 600;           // The longest that a rank waits for the others.
};

// This process's part in a job that mpirun has started. All ranks make the same calls on it, and
// the same Backward calls, each rank from one thread. If they do not, or if one fails or stays
// away, the others throw Error from then on.
class DataParallel {
 public:
  explicit DataParallel(DataParallelOptions options = {});
  ~DataParallel();  // Waits for the other ranks, unless the job has failed.
  DataParallel(const DataParallel&) = delete;
  DataParallel& operator=(const DataParallel&) = delete;

  int rank() const;
  int size() const;
  int local_rank() const;  // Among the ranks on this machine: the GPU to use.

  // Gives an initialized net the weights and state that it has on rank 0. From then on, Backward
  // leaves the average over the ranks in its gradients. All nets must be on one device.
  void Replicate(nn::Block& net, std::source_location where = std::source_location::current());

  // This rank's rows of each batch, in the order that rank 0 draws. While a batch is in use,
  // averages count each rank by its rows; otherwise they count all alike.
  template <size_t N>
  internal::Shards<N> Shard(io::Batches<N> batches) {
    return {*this, std::move(batches)};
  }

  // Waits for all ranks, and returns the same number on each.
  double Average(double value);

 private:
  template <size_t N>
  friend class internal::Shards;

  void BeginPass(int64_t batch_count);
  void KeepOwnRows(std::span<NDArray> batch);
  void EndBatch(bool is_last);

  std::unique_ptr<internal::DataParallelState> state_;
};

namespace internal {

template <size_t N>
class Shards {
 public:
  struct Iterator {
    std::array<NDArray, N> operator*() const {
      std::array<NDArray, N> arrays = *batch;
      parallel->KeepOwnRows(arrays);
      return arrays;
    }
    Iterator& operator++() {
      parallel->EndBatch(++batch == std::default_sentinel);
      return *this;
    }
    bool operator==(std::default_sentinel_t end) const { return batch == end; }

    DataParallel* parallel;
    typename io::Batches<N>::Iterator batch;
  };

  Shards(DataParallel& parallel, io::Batches<N> batches)
      : parallel_(&parallel), batches_(std::move(batches)) {}

  int64_t size() const { return batches_.size(); }
  Iterator begin() const {
    parallel_->BeginPass(size());
    return {parallel_, batches_.begin()};
  }
  std::default_sentinel_t end() const { return {}; }

 private:
  DataParallel* parallel_;
  io::Batches<N> batches_;
};

}  // namespace internal
}  // namespace tally

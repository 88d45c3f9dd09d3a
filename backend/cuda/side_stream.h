#pragma once

#include "tally/backend/cuda/handles.h"

namespace tally::internal {

// A stream on the current device, for work that runs beside another stream's.
class SideStream {
 public:
  SideStream();
  ~SideStream();

  cudaStream_t get() const { return stream_.get(); }

  // Has later work here wait for what `other` has so far, or the reverse.
  void Follow(cudaStream_t other) const { Order(other, get()); }
  void Lead(cudaStream_t other) const { Order(get(), other); }

  void Synchronize() const;

 private:
  void Order(cudaStream_t first, cudaStream_t then) const;

  Stream stream_;
  Event handover_;
};

}  // namespace tally::internal

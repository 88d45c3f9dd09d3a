#include "tally/backend/cuda/side_stream.h"

#include "tally/backend/cuda/status.h"

namespace tally::internal {

// Out of line: in a shared build, only the main library has the CUDA runtime.
SideStream::SideStream() : stream_(NewStream()), handover_(NewEvent()) {}

SideStream::~SideStream() = default;

void SideStream::Synchronize() const {
  CheckCuda(cudaStreamSynchronize(get()), "cudaStreamSynchronize");
}

void SideStream::Order(cudaStream_t first, cudaStream_t then) const {
  RecordEvent(handover_, first);
  CheckCuda(cudaStreamWaitEvent(then, handover_.get(), 0), "cudaStreamWaitEvent");
}

}  // namespace tally::internal

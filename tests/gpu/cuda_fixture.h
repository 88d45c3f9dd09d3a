#pragma once

#include <algorithm>
#include <vector>

#include "tally/backend/cuda/runtime_api.h"
#include "tests/gpu/fixture.h"

namespace tally::testing {

// For tests that call CUDA themselves.
class CudaTest : public GpuTest {
 protected:
  void SetUp() override {
    GpuTest::SetUp();
    if (gpu_ == cpu_) return;
    internal::UseDevice(0);
    stream_ = internal::NewStream();
  }

  void TearDown() override {
    stream_.reset();
    if (gpu_ != cpu_) cudaGetLastError();
    GpuTest::TearDown();
  }

  cudaStream_t stream() const { return stream_.get(); }

  float* NewFloats(size_t count) {
    memory_.push_back(internal::NewDeviceBytes(count * sizeof(float)));
    return static_cast<float*>(memory_.back().get());
  }

  float* Send(const Floats& values) {
    const internal::PinnedBytes pinned = internal::NewPinnedBytes(values.size() * sizeof(float));
    std::ranges::copy(values, static_cast<float*>(pinned.get()));
    float* data = NewFloats(values.size());
    CopyAndWait(data, pinned.get(), values.size(), cudaMemcpyHostToDevice);
    return data;
  }

  Floats Fetch(const float* data, size_t count) {
    const internal::PinnedBytes pinned = internal::NewPinnedBytes(count * sizeof(float));
    CopyAndWait(pinned.get(), data, count, cudaMemcpyDeviceToHost);
    const auto* values = static_cast<const float*>(pinned.get());
    return {values, values + count};
  }

  static void CopyFloat(float* to, const float* from, cudaStream_t on) {
    EXPECT_EQ(cudaMemcpyAsync(to, from, sizeof(float), cudaMemcpyDeviceToDevice, on), cudaSuccess);
  }

  static internal::GraphExec Instantiated(const internal::CudaGraph& graph) {
    cudaGraphExec_t exec = nullptr;
    EXPECT_EQ(cudaGraphInstantiate(&exec, graph.get(), 0), cudaSuccess);
    return internal::GraphExec(exec);
  }

  internal::Stream stream_;

 private:
  void CopyAndWait(void* to, const void* from, size_t count, cudaMemcpyKind kind) {
    internal::CheckCuda(cudaMemcpyAsync(to, from, count * sizeof(float), kind, stream()), "a copy");
    internal::CheckCuda(cudaStreamSynchronize(stream()), "a wait");
  }

  std::vector<internal::DeviceBytes> memory_;
};

}  // namespace tally::testing

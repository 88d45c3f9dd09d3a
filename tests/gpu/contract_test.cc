// The rules of NVIDIA's libraries that the backend relies on. On a card, these tests check the
// simulator's reading of them.

#include <cublas_v2.h>

#include <cmath>
#include <functional>
#include <optional>
#include <span>
#include <thread>

#include "tally/backend/cuda/blas_functions.h"
#include "tally/backend/cuda/library.h"
#include "tally/base/message.h"
#include "tally/compat/cuda/cudnn_dropout.h"
#include "tests/gpu/cuda_fixture.h"

namespace tally::testing {
namespace {

class CudaContract : public CudaTest {
 protected:
  void TearDown() override {
    if (sim_ != nullptr) sim_->TakeComplaints();  // These tests break the rules on purpose.
    CudaTest::TearDown();
  }

  static cudaError_t CopyFloat(float* to, const float* from, cudaStream_t stream) {
    return cudaMemcpyAsync(to, from, sizeof(float), cudaMemcpyDeviceToDevice, stream);
  }

  internal::CudaGraph Captured(const std::function<void()>& enqueue) {
    EXPECT_EQ(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeThreadLocal), cudaSuccess);
    enqueue();
    cudaGraph_t graph = nullptr;
    capture_status_ = cudaStreamEndCapture(stream(), &graph);
    return internal::CudaGraph(graph);
  }

  static internal::GraphExec Instantiated(const internal::CudaGraph& graph) {
    cudaGraphExec_t exec = nullptr;
    EXPECT_EQ(cudaGraphInstantiate(&exec, graph.get(), 0), cudaSuccess);
    return internal::GraphExec(exec);
  }

  cudaError_t capture_status_ = cudaSuccess;
};

TEST_F(CudaContract, RunningOutOfMemoryIsTheLastErrorOnlyOnce) {
  void* data = nullptr;
  EXPECT_EQ(cudaMalloc(&data, size_t{1} << 44), cudaErrorMemoryAllocation);
  EXPECT_EQ(Fetch(Send({7}), 1), Floats{7});
  EXPECT_EQ(cudaGetLastError(), cudaErrorMemoryAllocation);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
}

TEST_F(CudaContract, AllocationsAreAlignedTo256Bytes) {
  for (const size_t count : {1, 3, 1000}) {
    EXPECT_EQ(reinterpret_cast<uintptr_t>(NewFloats(count)) % 256, 0);
  }
}

TEST_F(CudaContract, AStreamWaitsForTheRecordThatCameBeforeTheWait) {
  float* data = Send({1, 2, 3});
  const internal::Stream producer = internal::NewStream();
  const internal::Event event = internal::NewEvent();
  CopyFloat(data + 1, data, producer.get());
  internal::RecordEvent(event, producer.get());
  EXPECT_EQ(cudaStreamWaitEvent(stream(), event.get(), 0), cudaSuccess);
  internal::RecordEvent(event, stream_.get());
  CopyFloat(data + 2, data + 1, stream());
  EXPECT_EQ(Fetch(data, 3), (Floats{1, 1, 1}));
}

TEST_F(CudaContract, AnEventThatWasNeverRecordedHasHappened) {
  const internal::Event event = internal::NewEvent();
  EXPECT_EQ(cudaEventQuery(event.get()), cudaSuccess);
  EXPECT_EQ(cudaEventSynchronize(event.get()), cudaSuccess);
}

TEST_F(CudaContract, OnlyRecordedEventsWithTimingTellTheTime) {
  const internal::Event start = internal::NewEvent(cudaEventDefault);
  const internal::Event end = internal::NewEvent(cudaEventDefault);
  const internal::Event untimed = internal::NewEvent();
  float milliseconds = -1;
  const auto measure = [&](const internal::Event& to) {
    return cudaEventElapsedTime(&milliseconds, start.get(), to.get());
  };
  EXPECT_EQ(measure(end), cudaErrorInvalidResourceHandle);
  for (const auto* event : {&start, &end, &untimed}) internal::RecordEvent(*event, stream_.get());
  internal::AwaitEvent(untimed);
  EXPECT_EQ(measure(untimed), cudaErrorInvalidResourceHandle);
  EXPECT_EQ(measure(end), cudaSuccess);
  EXPECT_GE(milliseconds, 0);
}

TEST_F(CudaContract, CapturedWorkRunsOnlyWhenLaunchedAndOutlivesItsGraph) {
  float* data = Send({1, 2});
  internal::GraphExec exec = Instantiated(Captured([&] { CopyFloat(data + 1, data, stream()); }));
  EXPECT_EQ(Fetch(data, 2), (Floats{1, 2}));
  EXPECT_EQ(cudaGraphLaunch(exec.get(), stream()), cudaSuccess);
  exec.reset();
  EXPECT_EQ(Fetch(data, 2), (Floats{1, 1}));
}

TEST_F(CudaContract, AllocatingOrWaitingSpoilsACapture) {
  void* data = nullptr;
  Captured([&] { EXPECT_EQ(cudaMalloc(&data, 256), cudaErrorStreamCaptureUnsupported); });
  EXPECT_EQ(capture_status_, cudaErrorStreamCaptureInvalidated);
  Captured([&] { EXPECT_EQ(cudaStreamSynchronize(stream()), cudaErrorStreamCaptureUnsupported); });
  EXPECT_EQ(capture_status_, cudaErrorStreamCaptureInvalidated);
  EXPECT_EQ(Fetch(Send({7}), 1), Floats{7});
}

TEST_F(CudaContract, OtherThreadsMayAllocateAndWaitDuringACapture) {
  const internal::Event earlier = internal::NewEvent();
  internal::RecordEvent(earlier, stream_.get());
  internal::PinnedBytes pinned;
  Captured([&] {
    const std::jthread other([&] {
      EXPECT_NO_THROW(pinned = internal::NewPinnedBytes(256));
      EXPECT_EQ(cudaEventSynchronize(earlier.get()), cudaSuccess);
    });
  });
  EXPECT_EQ(capture_status_, cudaSuccess);
}

TEST_F(CudaContract, AnUpdateChangesLaterLaunchesButNotTheTopology) {
  float* data = Send({1, 2, 3});
  const auto copy_to = [&](std::initializer_list<int> places) {
    return Captured([&] {
      for (const int place : places) CopyFloat(data + place, data, stream());
    });
  };
  const internal::GraphExec exec = Instantiated(copy_to({1}));
  cudaGraphLaunch(exec.get(), stream());
  cudaGraphExecUpdateResultInfo info{};
  EXPECT_EQ(cudaGraphExecUpdate(exec.get(), copy_to({2}).get(), &info), cudaSuccess);
  cudaGraphLaunch(exec.get(), stream());
  EXPECT_EQ(Fetch(data, 3), (Floats{1, 1, 1}));
  EXPECT_EQ(cudaGraphExecUpdate(exec.get(), copy_to({1, 2}).get(), &info),
            cudaErrorGraphExecUpdateFailure);
}

struct BlasFunctions {
  internal::Library library{internal::Message("libcublas.so.", CUBLAS_VER_MAJOR)};
  TALLY_IMPORT(library, cublasCreate);
  TALLY_IMPORT(library, cublasDestroy);
  TALLY_IMPORT(library, cublasSetMathMode);
  TALLY_IMPORT(library, cublasSetStream);
  TALLY_IMPORT(library, cublasSetWorkspace);
  TALLY_IMPORT(library, cublasSgemmStridedBatched);
  internal::MixedBlasFunction* multiply_mixed =
      library.Find<internal::MixedBlasFunction>("cublasGemmStridedBatchedEx");
};

class BlasContract : public CudaContract {
 protected:
  void SetUp() override {
    CudaContract::SetUp();
    if (!stream_) return;
    constexpr size_t kWorkspaceFloats = size_t{1} << 20;
    blas_.emplace();
    ASSERT_EQ(blas_->cublasCreate(&handle_), CUBLAS_STATUS_SUCCESS);
    blas_->cublasSetStream(handle_, stream());
    blas_->cublasSetWorkspace(handle_, NewFloats(kWorkspaceFloats), kWorkspaceFloats * 4);
  }

  void TearDown() override {
    if (handle_ != nullptr) blas_->cublasDestroy(handle_);
    CudaContract::TearDown();
  }

  // c = op(a) b + beta c, all [n, n], for a `batch` of b and c.
  cublasStatus_t Multiply(cublasOperation_t op, int n, const float* a, int lda, const float* b,
                          float beta, float* c, int batch = 1) {
    const float one = 1;
    const int size = n * n;
    return blas_->cublasSgemmStridedBatched(handle_, op, CUBLAS_OP_N, n, n, n, &one, a, lda, 0, b,
                                            n, size, &beta, c, n, size, batch);
  }

  std::optional<BlasFunctions> blas_;
  cublasHandle_t handle_ = nullptr;
};

TEST_F(BlasContract, IsColumnMajorAndReadsTheResultOnlyIfBetaIsNotZero) {
  const float* a = Send({1, 2, NAN, 3, 4});
  const float* b = Send({5, 6, 7, 8, 1, 0, 0, 1});
  float* c = Send(Floats(8, NAN));
  Multiply(CUBLAS_OP_N, 2, a, 3, b, 0, c, 2);
  EXPECT_EQ(Fetch(c, 8), (Floats{23, 34, 31, 46, 1, 2, 3, 4}));
  Multiply(CUBLAS_OP_T, 2, a, 3, b, 1, c);
  EXPECT_EQ(Fetch(c, 4), (Floats{23 + 17, 34 + 39, 31 + 23, 46 + 53}));
}

TEST_F(BlasContract, RefusesAShortLeadingDimensionAndAMisalignedWorkspace) {
  const float* a = Send({1, 2, 3, 4});
  EXPECT_EQ(Multiply(CUBLAS_OP_N, 2, a, 1, a, 0, NewFloats(4)), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_EQ(blas_->cublasSetWorkspace(handle_, NewFloats(8192) + 1, 16384),
            CUBLAS_STATUS_INVALID_VALUE);
}

TEST_F(BlasContract, TakesBFloat16OnlyForBothFactorsAndWithFloat32Sums) {
  const float one = 1, zero = 0;
  const float* a = Send({std::bit_cast<float>(0x3F804380)});  // 256 and 1, in bfloat16.
  float* c = NewFloats(1);
  const auto multiply = [&](cudaDataType b_type, cudaDataType c_type, cublasComputeType_t sums) {
    return blas_->multiply_mixed(handle_, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 2, &one, a, CUDA_R_16BF,
                                 1, 0, a, b_type, 2, 0, &zero, c, c_type, 1, 0, 1, sums,
                                 CUBLAS_GEMM_DEFAULT);
  };
  EXPECT_EQ(multiply(CUDA_R_16BF, CUDA_R_32F, CUBLAS_COMPUTE_32F), CUBLAS_STATUS_SUCCESS);
  EXPECT_EQ(Fetch(c, 1), Floats{256 * 256 + 1});
  EXPECT_EQ(multiply(CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F), CUBLAS_STATUS_NOT_SUPPORTED);
  EXPECT_EQ(multiply(CUDA_R_16BF, CUDA_R_16F, CUBLAS_COMPUTE_32F), CUBLAS_STATUS_NOT_SUPPORTED);
  EXPECT_EQ(multiply(CUDA_R_16BF, CUDA_R_16BF, CUBLAS_COMPUTE_16F), CUBLAS_STATUS_NOT_SUPPORTED);
}

TEST_F(BlasContract, KeepsEveryBitUnlessTf32IsAllowed) {
  constexpr int kSize = 64;
  constexpr size_t kCount = size_t{kSize} * kSize;
  const float fine = 1 + 0x1p-16F;
  const float* a = Send(Floats(kCount, fine));
  const float* b = Send(Floats(kCount, 1));
  float* c = NewFloats(kCount);
  Multiply(CUBLAS_OP_N, kSize, a, kSize, b, 0, c);
  EXPECT_EQ(Fetch(c, 1)[0], kSize * fine);
  blas_->cublasSetMathMode(handle_, CUBLAS_TF32_TENSOR_OP_MATH);
  Multiply(CUBLAS_OP_N, kSize, a, kSize, b, 0, c);
  // A card may decline to round.
  EXPECT_THAT(Fetch(c, 1)[0], ::testing::AnyOf(kSize, sim_ != nullptr ? kSize : kSize * fine));
}

TEST_F(CudaContract, CudnnDropsInPlaceAtTheLatestRateAndRepeatsOnlyWhenSeeded) {
  constexpr int kSize = 4000;
  internal::CudnnDropout dropout(stream());
  const auto new_bytes = [&](size_t bytes) {
    return std::as_writable_bytes(std::span(NewFloats(bytes / 4 + 1), bytes / 4 + 1));
  };
  const std::span<std::byte> state = new_bytes(dropout.StateBytes());
  const auto mask = [&] {
    float* data = Send(Floats(kSize, 1));
    dropout.Apply({internal::TensorSpec::RowMajor(DType::kFloat32, {kSize}), data}, 0.75,
                  new_bytes(kSize / 8));
    return Fetch(data, kSize);
  };
  dropout.Seed(state, 7);
  const Floats first = mask();
  EXPECT_THAT(first, ::testing::Each(::testing::AnyOf(0, 4)));
  EXPECT_NEAR(std::ranges::count(first, 0.0F), 3000, 150);
  EXPECT_NE(mask(), first);
  dropout.Seed(state, 7);
  EXPECT_EQ(mask(), first);
}

}  // namespace
}  // namespace tally::testing

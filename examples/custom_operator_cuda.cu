#include <cuda_runtime.h>
#include <tally/base/error.h>

#include "examples/custom_operator_cuda.h"

namespace {

// What a column is multiplied by, on either device.
__host__ __device__ float ColumnFactor(tally::RandomKey key, int64_t column) {
  return tally::RandomWords(key, column).words[0] % 2 == 0 ? 0.0F : 2.0F;
}

// The key is read here, on the device: a CUDA graph would keep one that was passed by value.
__global__ void DrawFactors(const tally::RandomKey* key, float* factors, int64_t columns) {
  const int64_t column = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (column < columns) factors[column] = ColumnFactor(*key, column);
}

__global__ void ScaleColumns(const float* x, const float* factors, float* y, int64_t size,
                             int64_t columns) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < size) y[i] = x[i] * factors[i % columns];
}

cudaLaunchConfig_t ThreadForEach(int64_t count, cudaStream_t stream) {
  constexpr unsigned kThreads = 256;
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>((count + kThreads - 1) / kThreads));
  config.blockDim = dim3(kThreads);
  config.stream = stream;
  return config;
}

}  // namespace

DropColumns::DropColumns()
    : CustomOperator(
          "drop_columns",
          {.saves_inputs = false, .runs_on_gpu = true, .repeatable = true, .uses_random = true}) {}

std::vector<tally::ArrayType> DropColumns::Infer(
    const std::vector<tally::ArrayType>& inputs) const {
  if (inputs.size() != 1 || inputs[0].dtype != tally::DType::kFloat32 ||
      inputs[0].shape.rank() != 2) {
    throw tally::InvalidArgument("it takes one float32 matrix");
  }
  return inputs;
}

// A factor for each column.
size_t DropColumns::WorkspaceBytes(const std::vector<tally::ArrayType>& inputs,
                                   bool /*on_gpu*/) const {
  return inputs[0].shape[1] * sizeof(float);
}

void DropColumns::Run(const tally::KernelArrays& arrays) const {
  const int64_t columns = arrays.input_shape(0)[1];
  const float* x = arrays.input<float>(0).data();
  float* y = arrays.output<float>(0).data();
  float* factors = arrays.workspace<float>().data();
  for (int64_t i = 0; i < columns; ++i) factors[i] = ColumnFactor(*arrays.random_key(), i);
  arrays.ParallelFor(arrays.input_shape(0)[0], [&](int64_t row) {
    for (int64_t i = 0; i < columns; ++i) y[row * columns + i] = x[row * columns + i] * factors[i];
  });
}

// Tally reports a launch that fails. <<<>>> would do as well as cudaLaunchKernelEx.
void DropColumns::RunOnGpu(const tally::KernelArrays& arrays, CUstream_st* stream) const {
  const int64_t size = arrays.input_shape(0).num_elements();
  const int64_t columns = arrays.input_shape(0)[1];
  if (size == 0) return;
  float* factors = arrays.workspace<float>().data();
  cudaLaunchConfig_t config = ThreadForEach(columns, stream);
  cudaLaunchKernelEx(&config, DrawFactors, arrays.random_key(), factors, columns);
  config = ThreadForEach(size, stream);
  cudaLaunchKernelEx(&config, ScaleColumns, arrays.input<float>(0).data(), factors,
                     arrays.output<float>(0).data(), size, columns);
}

// The gradient loses the same columns.
std::vector<tally::NDArray> DropColumns::Gradient(const tally::GradientArrays& arrays) const {
  return tally::ApplyOperatorWithKey(DropColumns(), arrays.output_gradients, arrays.random_key);
}

// An operator with a CPU kernel and CUDA kernels, which use a workspace and a random key.
#pragma once

#include <tally/ops/custom.h>

#include <cstddef>
#include <cstdint>
#include <vector>

// Dropout that drops the same half of the columns in every row of a matrix.
class DropColumns : public tally::CustomOperator {
 public:
  DropColumns();

  std::vector<tally::ArrayType> Infer(const std::vector<tally::ArrayType>& inputs) const override;
  size_t WorkspaceBytes(const std::vector<tally::ArrayType>& inputs, bool on_gpu) const override;
  void Run(const tally::KernelArrays& arrays) const override;
  void RunOnGpu(const tally::KernelArrays& arrays, CUstream_st* stream) const override;
  std::vector<tally::NDArray> Gradient(const tally::GradientArrays& arrays) const override;
};

#include "tally/nn/sequential.h"

#include "tally/nn/core/block_call.h"

namespace tally::nn {

NDArray Sequential::Forward(const NDArray& x) {
  NDArray result = x;
  for (Block* layer : layers_) result = (*layer)(result, internal::BlockCall::Site());
  return result;
}

std::vector<NDArray> Sequential::ForwardMany(std::span<const NDArray> inputs) {
  std::vector<NDArray> results(inputs.begin(), inputs.end());
  for (Block* layer : layers_) results = (*layer)(results, internal::BlockCall::Site());
  return results;
}

}  // namespace tally::nn

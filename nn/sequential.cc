#include "tally/nn/sequential.h"

#include "tally/nn/block_call.h"

namespace tally::nn {

NDArray Sequential::Forward(const NDArray& x) {
  NDArray result = x;
  for (Block* layer : layers_) result = (*layer)(result, internal::BlockCall::Site());
  return result;
}

}  // namespace tally::nn

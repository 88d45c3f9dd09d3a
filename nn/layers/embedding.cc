#include "tally/nn/embedding.h"

#include "tally/imperative/invoke.h"
#include "tally/nn/core/block_call.h"
#include "tally/ops/movement/gather_op.h"

namespace tally::nn {

using internal::BlockCall;

Embedding::Embedding(int64_t vocabulary, int64_t width, Initializer initializer)
    : Block("embedding"),
      weight_(AddParameter("weight",
                           {internal::AtLeastOne(vocabulary, "Embedding: vocabulary"),
                            internal::AtLeastOne(width, "Embedding: width")},
                           initializer)) {}

NDArray Embedding::Forward(const NDArray& tokens) {
  return Apply(internal::GatherOp(0, /*wraps=*/false), BlockCall::OutputName(), weight_.value(),
               tokens);
}

}  // namespace tally::nn

#include "tally/nn/embedding.h"

#include <utility>

#include "tally/imperative/invoke.h"
#include "tally/nn/core/block_call.h"
#include "tally/ops/cast.h"
#include "tally/ops/movement/gather_op.h"

namespace tally::nn {

using internal::BlockCall;

Embedding::Embedding(int64_t vocabulary, int64_t width, Initializer initializer)
    : Block("embedding"),
      weight_(AddParameter("weight",
                           {internal::AtLeastOne(vocabulary, "Embedding: vocabulary"),
                            internal::AtLeastOne(width, "Embedding: width")},
                           initializer)) {}

Embedding::Embedding(int64_t vocabulary, int64_t width, const EmbeddingOptions& options)
    : Embedding(vocabulary, width, options.initializer) {
  if (!options.padding_index) return;
  const int64_t index = *options.padding_index;
  if (index < -vocabulary || index >= vocabulary) {
    internal::Reject("Embedding: padding_index is ", index, ", but must be one of the ", vocabulary,
                     " tokens");
  }
  padding_index_ = index < 0 ? index + vocabulary : index;
  internal::StateOf(weight_).zero_row = padding_index_;
}

NDArray Embedding::Forward(const NDArray& tokens) {
  const Name name = BlockCall::OutputName();
  NDArray rows =
      Apply(internal::GatherOp(0, /*wraps=*/false, padding_index_), name, weight_.value(), tokens);
  // Later layers take their type from this one, so how the table is stored must not decide it.
  return rows.dtype() == DType::kFloat32 ? std::move(rows) : Cast(rows, DType::kFloat32, name);
}

}  // namespace tally::nn

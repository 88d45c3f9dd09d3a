#include "tally/nn/core/block_call.h"

#include <vector>

#include "tally/base/message.h"

namespace tally::internal {
namespace {

const SharedText& PathOf(const BlockState& block) {
  if (block.path.empty()) {
    Reject(JoinScope(CurrentScope().view(), block.kind), " was called before Initialize",
           context.block.site.line() == 0
               ? ""
               : "; add every block with AddChild, then Initialize the net");
  }
  return block.path;
}

}  // namespace

BlockCall::BlockCall(const BlockState& block, std::source_location where)
    : block_(block), scope_(PathOf(block)), innermost_(context.block, {where}) {
  block.generation.Guard();
}

bool BlockCall::Replays() const { return block_.graphs && context.block_results == nullptr; }

std::vector<NDArray> BlockCall::Replay(TracedFunction forward, std::span<const NDArray> inputs,
                                       std::string_view bucket) const {
  const auto guarded = [&](std::vector<NDArray>& arguments) {
    block_.generation.Guard();
    return forward(arguments);
  };
  // A copy, because Forward may call Hybridize again.
  return std::shared_ptr(block_.graphs)->Call(guarded, inputs, bucket);
}

void BlockCall::NoteResults(std::span<const NDArray> results) const {
  if (context.block_results == nullptr) return;
  std::vector<Shape>& shapes = (*context.block_results)[&block_] = {};
  for (const NDArray& result : results) shapes.push_back(result.shape());
}

void RequireParameterType(const NDArray& x) {
  if (x.dtype() == DType::kFloat32) return;
  Reject("the input is ", x.dtype(), ", but the weight is float32; Cast it first");
}

}  // namespace tally::internal

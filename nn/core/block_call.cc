#include "tally/nn/core/block_call.h"

#include <utility>

#include "tally/base/message.h"

namespace tally::internal {
namespace {

thread_local BlockCall* innermost = nullptr;
thread_local ResultShapes* result_shapes = nullptr;

const SharedText& PathOf(const BlockState& block) {
  if (block.path.empty()) {
    Reject(JoinScope(CurrentScope().view(), block.kind), " was called before Initialize",
           innermost == nullptr ? "" : "; add every block with AddChild, then Initialize the net");
  }
  return block.path;
}

}  // namespace

ResultShapes::ResultShapes() : outer_(std::exchange(result_shapes, this)) {}

ResultShapes::~ResultShapes() { result_shapes = outer_; }

BlockCall::BlockCall(const BlockState& block, std::source_location where)
    : block_(block), scope_(PathOf(block)), where_(where), outer_(std::exchange(innermost, this)) {}

BlockCall::~BlockCall() { innermost = outer_; }

bool BlockCall::Replays() const { return block_.graphs && result_shapes == nullptr; }

void BlockCall::NoteResults(std::span<const NDArray> results) const {
  if (result_shapes == nullptr) return;
  std::vector<Shape>& shapes = result_shapes->by_block[&block_] = {};
  for (const NDArray& result : results) shapes.push_back(result.shape());
}

std::source_location BlockCall::Site() {
  return innermost == nullptr ? std::source_location() : innermost->where_;
}

bool BlockCall::Delegate() {
  return innermost == nullptr || std::exchange(innermost->delegated_, true);
}

void RequireParameterType(const NDArray& x) {
  if (x.dtype() == DType::kFloat32) return;
  Reject("the input is ", x.dtype(), ", but the weight is float32; Cast it first");
}

}  // namespace tally::internal

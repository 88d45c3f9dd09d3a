#include "tally/graph/capture.h"

#include "tally/base/message.h"
#include "tally/graph/trace/graph_cache.h"

namespace tally::internal {

void RequireArity(size_t expected, size_t given) {
  if (given == expected) return;
  Reject("the captured function takes ", expected, " arrays, but was given ", given);
}

CapturedFunction::CapturedFunction(FlatFunction function, CaptureOptions options,
                                   std::source_location where)
    : function_(std::move(function)), graphs_(std::make_unique<GraphCache>(options, where)) {}

CapturedFunction::~CapturedFunction() = default;

std::vector<NDArray> CapturedFunction::Call(std::span<const NDArray> arguments,
                                            std::string_view bucket) {
  return graphs_->Call(function_, arguments, bucket);
}

CaptureStats CapturedFunction::stats() const { return graphs_->stats(); }

std::string CapturedFunction::GraphText() const { return graphs_->Text(); }

}  // namespace tally::internal

#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "tally/base/tensor_spec.h"

namespace tally::internal {

struct ArrayState;

// Throws InvalidArgument unless `shape` has `count` elements.
void RequireCount(size_t count, const Shape& shape);

// Throws InvalidArgument if the array has no values: in a dry run, or while tracing.
void RequireReadable(const ArrayState& array);

// Reads a view that the host cannot address, in pieces of at most 1 MiB that leave out large gaps.
// `download` copies bytes from an offset in the view. `visit` gets each element once, in any order,
// with its row-major index.
void DownloadInPieces(const TensorSpec& spec,
                      absl::FunctionRef<void(void* host, size_t offset, size_t bytes)> download,
                      absl::FunctionRef<void(const std::byte* element, int64_t index)> visit);

}  // namespace tally::internal

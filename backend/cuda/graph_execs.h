#pragma once

#include <cstddef>
#include <list>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "tally/backend/cuda/runtime_api.h"

namespace tally::internal {

// The CUDA graphs of one program. A graph has its addresses built in, so there is one for each set
// of them; the pool hands a training loop the same few again and again.
class GraphExecs {
 public:
  // `enqueue` puts the program on `stream`. It is called, under capture, only for new addresses.
  void Launch(std::span<std::byte* const> addresses, const Stream& stream,
              absl::FunctionRef<void()> enqueue);

 private:
  struct Entry {
    std::vector<std::byte*> addresses;
    GraphExec exec;
  };

  GraphExec Instantiate(const CudaGraph& graph);

  std::list<Entry> entries_;  // Most recently used first.
};

}  // namespace tally::internal

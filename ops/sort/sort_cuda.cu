// A merge sort of positions. Each launch merges pairs of runs, of which only the first `count`
// entries matter. A thread finds its piece of a merge by bisection (the "merge path").

#include <algorithm>
#include <bit>

#include "tally/backend/cuda/threads.cuh"
#include "tally/ops/sort/sort_op.h"

namespace tally::internal {
namespace {

struct MergePass {
  int64_t rows;
  int64_t length;
  int64_t count;
  bool descending;
  int64_t run;          // The length of the runs so far.
  int64_t piece;        // What one thread writes. It divides a pair of runs.
  const int64_t* from;  // Not read while the runs are single positions.
  int64_t* to;
  int64_t to_stride;
};

template <typename T>
__global__ void MergeKernel(const T* x, MergePass pass) {
  const int64_t pieces = DivideUp(pass.length, pass.piece);
  for (int64_t task = ThreadInGrid(); task < pass.rows * pieces; task += ThreadsInGrid()) {
    const int64_t row = task / pieces;
    const int64_t first = task % pieces * pass.piece;
    const int64_t left = first - first % (2 * pass.run);
    const int64_t right = std::min(left + pass.run, pass.length);
    const int64_t left_size = std::min(right - left, pass.count);
    const int64_t right_size = std::min(std::min(pass.length - right, pass.run), pass.count);
    const int64_t begin = first - left;
    const int64_t end = std::min(std::min(begin + pass.piece, left_size + right_size), pass.count);
    if (begin >= end) continue;

    const ComesFirst<T> comes_first{x + row * pass.length, pass.descending};
    const auto at = [&](int64_t i) { return pass.run == 1 ? i : pass.from[row * pass.length + i]; };
    int64_t a = std::max<int64_t>(begin - right_size, 0);  // How many the left run has given.
    for (int64_t most = std::min(begin, left_size); a < most;) {
      const int64_t middle = (a + most) / 2;
      if (comes_first(at(left + middle), at(right + begin - 1 - middle))) {
        a = middle + 1;
      } else {
        most = middle;
      }
    }
    for (int64_t i = begin; i < end; ++i) {
      const int64_t b = i - a;
      const bool takes_left =
          b == right_size || (a < left_size && comes_first(at(left + a), at(right + b)));
      pass.to[row * pass.to_stride + left + i] = at(takes_left ? left + a++ : right + b);
    }
  }
}

}  // namespace

void SortOp::Run(const CudaCall& call) const {
  constexpr int64_t kLongestPiece = 16;
  const TensorView& x = call.inputs[0];
  if (call.outputs[0].size() == 0) return;
  const int64_t length = x.shape[-1];
  auto* const result = call.outputs[0].As<int64_t>();
  auto* const scratch = reinterpret_cast<int64_t*>(call.workspace.data());
  int64_t* const arrays[] = {count == length ? result : scratch + x.size(), scratch};
  MergePass pass{x.size() / length, length, count, descending, /*run=*/1};
  const auto passes = static_cast<int>(std::bit_width(static_cast<uint64_t>(length - 1) | 1));
  for (int later = passes - 1; later >= 0; --later, pass.run *= 2) {
    pass.piece = std::min(2 * pass.run, kLongestPiece);
    pass.from = pass.to;
    pass.to = later == 0 ? result : arrays[later % 2];
    pass.to_stride = later == 0 ? count : length;
    VisitOrdered(x.dtype, [&]<typename T>() {
      LaunchKernel(call, MergeKernel<T>, BlocksFor(pass.rows * DivideUp(length, pass.piece)),
                   kBlockThreads, x.As<const T>(), pass);
    });
  }
}

}  // namespace tally::internal

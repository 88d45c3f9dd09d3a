#include <algorithm>
#include <functional>

#include "tally/backend/cpu/cpu_call.h"
#include "tally/ops/sort/sort_op.h"

namespace tally::internal {
namespace {

// Leaves the least `count` of `length` distinct entries in `least`, in order. It needs no more
// room.
template <typename Entry, typename Less>
void SelectLeast(int64_t length, const Entry& entry_at, Less less, int64_t count, int64_t* least) {
  int64_t* const end = least + count;
  for (int64_t i = 0; i < count; ++i) least[i] = entry_at(i);
  if (count < length) std::make_heap(least, end, less);
  for (int64_t i = count; i < length; ++i) {
    const int64_t entry = entry_at(i);
    if (!less(entry, *least)) continue;
    std::pop_heap(least, end, less);
    end[-1] = entry;
    std::push_heap(least, end, less);
  }
  std::sort(least, end, less);
}

template <typename T>
void SortRow(const T* row, int64_t length, const SortOp& op, int64_t* positions) {
  if constexpr (sizeof(T) == 8) {
    SelectLeast(length, std::identity(), ComesFirst<T>{row, op.descending}, op.count, positions);
  } else {
    // A short key fits in front of its position, so that comparing two reads nothing else.
    constexpr int64_t kShift = SortOp::kLongestRow;
    const auto entry_at = [&](int64_t i) {
      return (SortKey(row[i], op.descending) - kShift / 2) * kShift + i;
    };
    SelectLeast(length, entry_at, std::less(), op.count, positions);
    for (int64_t i = 0; i < op.count; ++i) positions[i] &= kShift - 1;
  }
}

}  // namespace

void SortOp::Run(const CpuCall& call) const {
  const TensorView& x = call.inputs[0];
  if (call.outputs[0].size() == 0) return;
  const int64_t length = x.shape[-1];
  const int64_t grain = DivideUp(kTaskElements / 8, length);
  VisitOrdered(x.dtype, [&]<typename T>() {
    call.parallel.ForRanges(x.size() / length, grain, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        SortRow(x.As<T>() + row * length, length, *this,
                call.outputs[0].As<int64_t>() + row * count);
      }
    });
  });
}

}  // namespace tally::internal

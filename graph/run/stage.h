#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "tally/graph/plan/plan.h"
#include "tally/ndarray/array_state.h"

namespace tally::internal {

// Some nodes of a planned graph, ready to run as one engine task. It refers to the Ir.
class Stage {
 public:
  struct BufferUse {
    int buffer;
    Use use;
    bool read_from_before = false;  // Whether what an earlier task left there matters.
  };

  Stage(const Ir& ir, const Plan& plan, NodeId begin, NodeId end);

  // Runs or pushes the task, which holds `owner`. A failure spreads as it does among eager calls: a
  // node that reads a failed value is skipped, and the others run.
  void Run(DeviceState& device, std::span<const NDArray> buffers,
           std::shared_ptr<const void> owner) const;

 private:
  class Replay;

  struct Operand {
    size_t use;  // Of its buffer, in `uses_`.
    size_t offset;
  };
  struct KernelCall {
    const Node* node;
    size_t first_operand;  // Its inputs, then its outputs, then its workspace.
    size_t step;           // Its place among the calls that use their step.
    bool uses_step;
  };

  const Ir* ir_;
  std::vector<KernelCall> calls_;
  std::vector<Operand> operands_;
  std::vector<BufferUse> uses_;
  std::vector<const Node*> stepping_;
  int64_t largest_cost_ = 0;
  bool checks_indices_ = false;
  mutable std::shared_ptr<void> backend_state_;
};

}  // namespace tally::internal

#include "tally/graph/run/stage.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <optional>
#include <thread>
#include <unordered_map>
#include <utility>

#include "tally/backend/cpu/cpu_call.h"
#include "tally/backend/index_check.h"
#include "tally/base/op_scope.h"
#include "tally/engine/failure_of.h"
#include "tally/graph/ir/fallibility.h"
#include "tally/graph/run/describe_stage.h"

namespace tally::internal {

class Stage::Replay final : public Task, public KernelSequence, public RecycledObject {
 public:
  Replay(const Stage& stage, std::shared_ptr<const void> owner, DeviceState& device,
         std::span<const NDArray> buffers)
      : stage_(stage), owner_(std::move(owner)), device_(device) {
    addresses_.reserve(stage.uses_.size());
    bound_.reserve(stage.uses_.size());
    for (const BufferUse& use : stage.uses_) {
      const ArrayState& array = StateOf(buffers[use.buffer]);
      addresses_.push_back(array.data());
      bound_.push_back(
          {&array.buffer->variable(), array.spec.ExtentBytes() == array.buffer->bytes()});
    }
    views_.reserve(stage.most_operands_);
    steps_.reserve(stage.stepping_.size());
    for (const PackedIr::Call* call : stage.stepping_) {
      steps_.push_back(stage.ir_->OpOf(*call).NextStep(device.runtime.random));
    }
  }

  bool tracks_failures() const override { return true; }

  void Run() override {
    std::exception_ptr error;
    try {
      error = RunKernels();
    } catch (...) {
      RecordForAll(std::current_exception());
      throw;
    }
    if (device_.runtime.history.running() && !device_.runtime.options.dry_run) NoteFusedNodes();
    if (error) std::rethrow_exception(error);
  }

  bool Retire() noexcept override {
    checks_ = {};
    owner_.reset();
    return true;
  }

  size_t size() const override { return stage_.calls_.size(); }
  const LaunchChecks& checks() const override { return checks_; }
  std::span<std::byte* const> addresses() const override { return addresses_; }
  std::span<const StepValues> steps() const override { return steps_; }
  std::shared_ptr<void>& backend_state() const override { return stage_.backend_state_; }

  BufferAccess AccessTo(size_t buffer) const override {
    const BufferUse& use = stage_.uses_[buffer];
    const bool is_arena = stage_.plan_->IsArena(use.buffer);
    return {use.bytes, use.read_from_before, Writes(use.use) && !is_arena, use.has_gaps};
  }

  void VisitAt(std::span<std::byte* const> addresses, size_t index, Visitor visit) const override {
    const PackedIr& ir = *stage_.ir_;
    const auto [first_operand, step] = stage_.calls_[index];
    const PackedIr::Call& call = stage_.PackedCall(index);
    auto next_address = [&, operand = &stage_.operands_[first_operand]](StorageId storage) mutable {
      return addresses[operand++->use] + stage_.plan_->locations[storage].offset;
    };
    views_.clear();
    for (const PackedIr::Operand& operand : ir.OperandsOf(call)) {
      views_.emplace_back(ir.SpecOf(operand), next_address(operand.storage) + operand.offset);
    }
    KernelArgs args{.inputs = std::span(views_).first(call.input_count),
                    .outputs = std::span(views_).last(call.output_count),
                    .label = &ir.LabelOf(call)};
    if (call.workspace != kNoId) {
      args.workspace = {next_address(call.workspace), ir.BytesOf(call.workspace)};
    }
    if (step != kNoId) args.step = steps_[step];
    const Operator& op = ir.OpOf(call);
    const OpScope scope(args.label, op.name());
    visit(op, args);
  }

 private:
  struct BoundBuffer {
    Variable* variable;
    bool is_whole;  // False for a view, where a write leaves the rest of the buffer as it was.
  };

  // Returns the first error of a kernel. While nothing has failed, the backend runs them all at
  // once.
  std::exception_ptr RunKernels() {
    bool any_pending = false;
    for (size_t i = 0; i < bound_.size(); ++i) {
      const Variable& variable = *bound_[i].variable;
      if (!variable.may_have_failed() || !stage_.uses_[i].read_from_before) continue;
      if (variable.KnownFailure()) return RunEach({});
      any_pending |= !variable.checks().HavePassed();
    }
    if (device_.runs_ahead()) return RunAhead(any_pending);
    // A profile needs a time for each call.
    const bool in_waves = !stage_.segments_.empty() && !device_.runtime.history.running();
    if (const auto failure = in_waves ? RunInWaves() : device_.backend->Replay(*this)) {
      return RunEach(failure);
    }
    RecordForAll(nullptr);
    return nullptr;
  }

  std::optional<ReplayFailure> RunInWaves() const {
    const FlushDenormals flush;
    auto segment = stage_.segments_.begin();
    for (size_t index = 0; index < size();) {
      if (segment != stage_.segments_.end() && segment->begin == index) {
        segment->Run(addresses_, steps_, device_.runtime.scheduler.executor());
        index = segment++->end;
      } else if (std::exception_ptr error = Launch(index++)) {
        return ReplayFailure{.kernel = index - 1, .error = std::move(error)};
      }
    }
    return std::nullopt;
  }

  void RecordForAll(const std::exception_ptr& outcome) const {
    for (size_t i = 0; i < bound_.size(); ++i)
      bound_[i].variable->Record(stage_.uses_[i].use, outcome);
  }

  // Follows failures from node to node, and launches what `replayed` has left to do.
  std::exception_ptr RunEach(const std::optional<ReplayFailure>& replayed) {
    using Failure = std::exception_ptr;
    Failure first_error = replayed ? replayed->error : nullptr;
    const auto run = [&](size_t index, const OpTraits& /*traits*/, Failure of_inputs) -> Failure {
      if (of_inputs || (replayed && index < replayed->kernel)) return of_inputs;
      if (replayed && index == replayed->kernel) return replayed->error;
      Failure error = Launch(index);
      if (!first_error) first_error = error;
      return error;
    };
    const auto outcomes = stage_.Follow<Failure>(
        {.before = [&](size_t use) { return bound_[use].variable->AwaitFailure(); },
         .is_whole = [&](size_t use) { return bound_[use].is_whole; },
         .join = [](const Failure& a, const Failure& b) { return a ? a : b; },
         .through = run});
    for (const auto& [use, outcome] : outcomes) bound_[use].variable->Record(Use::kUpdate, outcome);
    return first_error;
  }

  // Launches on a GPU, and waits for no check. Each result is left with those that it depends on.
  std::exception_ptr RunAhead(bool inherits) {
    std::vector<PendingChecks> outcomes(bound_.size());
    if (inherits) {
      for (auto& [use, checks] : InheritChecks()) outcomes[use] = std::move(checks);
    }
    if (stage_.rejecter_) AddOwnCheck(outcomes);
    if (const auto failure = device_.backend->Replay(*this)) return RunEach(failure);
    for (size_t i = 0; i < bound_.size(); ++i) {
      bound_[i].variable->Record(stage_.uses_[i].use, outcomes[i]);
    }
    return nullptr;
  }

  // Guards the updates by the checks of the stage's inputs, and returns those of its results.
  std::unordered_map<size_t, PendingChecks> InheritChecks() {
    PendingChecks guarded;
    const auto guard = [&](size_t index, const OpTraits& traits, PendingChecks of_inputs) {
      if (!traits.updates_state) return of_inputs;
      PendingChecks joined = guarded.Join(of_inputs);
      if (joined != guarded) checks_.guards.push_back({index, of_inputs});
      guarded = std::move(joined);
      return of_inputs;
    };
    return stage_.Follow<PendingChecks>(
        {.before = [&](size_t use) { return bound_[use].variable->checks(); },
         .is_whole = [&](size_t use) { return bound_[use].is_whole; },
         .join = [](const PendingChecks& a, const PendingChecks& b) { return a.Join(b); },
         .through = guard});
  }

  void AddOwnCheck(std::span<PendingChecks> outcomes) {
    checks_.own = std::make_shared<IndexCheck>(stage_.rejecter_);
    // Most results, such as all gradients, depend on the same checks.
    std::optional<std::pair<PendingChecks, int>> last_cause;
    PendingChecks last_outcome;
    for (size_t i = 0; i < outcomes.size(); ++i) {
      const std::pair cause(outcomes[i], stage_.uses_[i].last_check);
      if (cause.second == kNoId) continue;
      if (std::exchange(last_cause, cause) != cause) {
        last_outcome = outcomes[i].Then({checks_.own, static_cast<size_t>(cause.second)});
      }
      outcomes[i] = last_outcome;
    }
  }

  std::exception_ptr Launch(size_t index) const noexcept {
    return FailureOf([&] {
      Visit(index, [&](const Kernel& kernel, const KernelArgs& args) {
        device_.backend->Launch(kernel, args);
      });
    });
  }

  // Their time is in other nodes' kernels, but a profile still lists them.
  void NoteFusedNodes() const {
    const Clock::time_point now = Clock::now();
    const auto thread = device_.target.is_gpu ? std::thread::id() : std::this_thread::get_id();
    stage_.ir_->ForEachFused(
        stage_.first_call_, stage_.first_call_ + size(), [&](const Label& label) {
          device_.runtime.history.Add({label, "fused", device_.name, thread, now, now});
        });
  }

  const Stage& stage_;
  std::shared_ptr<const void> owner_;
  DeviceState& device_;
  RecycledVector<std::byte*> addresses_;  // By use.
  RecycledVector<BoundBuffer> bound_;     // By use.
  RecycledVector<StepValues> steps_;
  // Those of the call in hand. A refusal of their room must come before any weight is updated.
  mutable RecycledVector<TensorView> views_;
  LaunchChecks checks_;
};

Stage::Stage(const Ir& ir, NodeId begin, NodeId end, const PackedIr& packed, size_t first_call,
             const Plan& plan, DeviceState& device)
    : ir_(&packed), plan_(&plan), first_call_(first_call) {
  static std::atomic<uint64_t> stages = 0;
  id_ = ++stages;
  bool checks_indices = false;
  std::unordered_map<int, uint32_t> use_of_buffer;
  // `origin` is the value that the node reads or changes, if any.
  const auto add = [&](StorageId storage, Use use, ValueId origin) {
    const int buffer = plan.locations[storage].buffer;
    const uint32_t index = use_of_buffer.try_emplace(buffer, uses_.size()).first->second;
    if (index == uses_.size()) {
      const bool gaps = buffer < plan.input_count && !ir.values[ir.inputs[buffer]].spec.IsDense();
      uses_.push_back({.buffer = buffer, .use = Use::kRead, .has_gaps = gaps});
    }
    if (use != Use::kRead && uses_[index].use != Use::kUpdate) uses_[index].use = use;
    if (origin != kNoId && ir.values[ir.BaseOf(origin)].producer < begin) {
      uses_[index].read_from_before = true;
    }
    uses_[index].bytes =
        std::max(uses_[index].bytes, plan.locations[storage].offset + ir.storages[storage].bytes);
    operands_.push_back({index, use != Use::kRead && origin != kNoId});
  };
  for (const Node& node : std::span(ir.nodes).first(end).subspan(begin)) {
    if (node.is_view()) continue;
    const OpTraits traits = node.op->traits();
    const int step = traits.uses_step() ? static_cast<int>(stepping_.size()) : kNoId;
    if (step != kNoId) stepping_.push_back(&PackedCall(calls_.size()));
    calls_.push_back({static_cast<uint32_t>(operands_.size()), step});
    for (const ValueId input : node.inputs) add(ir.values[input].storage, Use::kRead, input);
    for (const ValueId id : node.outputs) {
      const Value& output = ir.values[id];
      const bool guarded = traits.updates_state && output.replaces != kNoId;
      add(output.storage, guarded ? Use::kGuardedUpdate : Use::kUpdate, output.replaces);
    }
    if (node.workspace != kNoId) add(node.workspace, Use::kUpdate, kNoId);
    most_operands_ = std::max(most_operands_, node.inputs.size() + node.outputs.size());
    largest_cost_ = std::max(largest_cost_, node.cost);
    checks_indices |= traits.checks_indices;
  }
  if (checks_indices && device.runs_ahead()) {
    FindLastChecks();
    rejecter_ = MakeRejecter();
  }
  const Executor& executor = device.runtime.scheduler.executor();
  if (executor.threads() > 1 && !device.target.is_gpu && !device.runtime.options.dry_run) {
    segments_ = PlanWaves(Placed(std::span(ir.nodes).first(end).subspan(begin)), executor);
  }
  calls_.shrink_to_fit();
  operands_.shrink_to_fit();
}

std::vector<PlacedCall> Stage::Placed(std::span<const Node> nodes) const {
  std::vector<PlacedCall> calls;
  Fallibility fallibility;
  for (const Node& node : nodes) {
    if (node.is_view()) continue;
    const PackedIr::Call& call = PackedCall(calls.size());
    const auto [first_operand, step] = calls_[calls.size()];
    PlacedCall& placed = calls.emplace_back(PlacedCall{.op = &ir_->OpOf(call),
                                                       .label = &ir_->LabelOf(call),
                                                       .input_count = call.input_count,
                                                       .cost = node.cost,
                                                       .step = step});
    const Operand* operand = &operands_[first_operand];
    std::vector<StorageView> views;
    for (const PackedIr::Operand& array : ir_->OperandsOf(call)) {
      placed.operands.push_back({&ir_->SpecOf(array), operand++->use,
                                 plan_->locations[array.storage].offset + array.offset});
      views.push_back({array.storage, array.offset, ir_->SpecOf(array)});
    }
    if (call.workspace != kNoId) {
      placed.workspace_buffer = operand->use;
      placed.workspace_offset = plan_->locations[call.workspace].offset;
      placed.workspace_bytes = ir_->BytesOf(call.workspace);
    }
    placed.can_fail =
        fallibility.CanFail(*node.op, node.label, std::span(views).first(call.input_count),
                            std::span(views).subspan(call.input_count));
  }
  return calls;
}

size_t Stage::HostBytes() const {
  size_t bytes = sizeof *this + ElementBytes(calls_, operands_, uses_, stepping_, segments_);
  for (const Segment& segment : segments_) bytes += segment.HostBytes();
  return bytes;
}

void Stage::ReportReplay(DeviceState& device, std::span<const NDArray> buffers) const {
  const auto describe = [&] {
    const auto begin = static_cast<int>(first_call_);
    return DescribeStage(*ir_, *plan_, begin, begin + static_cast<int>(calls_.size()),
                         device.backend->alignment());
  };
  const auto row_of = [&](int buffer) -> const LedgerRow& {
    return StateOf(buffers[buffer]).buffer->row();
  };
  device.pool.VisitHistory(
      [&](History& history) { history.AddReplay(device.name, id_, describe, row_of); });
}

void Stage::Run(DeviceState& device, std::span<const NDArray> buffers,
                std::shared_ptr<const void> owner) const {
  if (calls_.empty()) return;
  SmallVector<Access, 32> accesses;
  for (const BufferUse& use : uses_) {
    accesses.emplace_back(&StateOf(buffers[use.buffer]).buffer->variable(), use.use);
  }
  if (device.runtime.history.running()) ReportReplay(device, buffers);
  Replay replay(*this, std::move(owner), device, buffers);
  Scheduler& scheduler = device.runtime.scheduler;
  if (!device.PrefersCaller(largest_cost_) ||
      !scheduler.TryRun([&] { replay.Run(); }, accesses, replay.tracks_failures())) {
    scheduler.Push(std::make_unique<Replay>(std::move(replay)), accesses);
  }
  for (const BufferUse& use : uses_) {
    if (Writes(use.use)) StateOf(buffers[use.buffer]).buffer->NoteWrite();
  }
}

}  // namespace tally::internal

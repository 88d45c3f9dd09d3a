// The engine task that runs a stage once.

#include <exception>
#include <optional>
#include <thread>
#include <unordered_map>
#include <utility>

#include "tally/backend/cpu/cpu_call.h"
#include "tally/backend/index_check.h"
#include "tally/base/op_scope.h"
#include "tally/engine/failure_of.h"
#include "tally/graph/run/describe_stage.h"
#include "tally/graph/run/stage.h"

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

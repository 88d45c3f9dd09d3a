#include "tally/graph/program.h"

#include <algorithm>
#include <map>
#include <utility>

#include "tally/imperative/labelling.h"

namespace tally::internal {
namespace {

// One use that stands for `earlier` and then `later`.
Use Combine(Use earlier, Use later) {
  if (earlier == Use::kOverwrite || later == Use::kRead) return earlier;
  const bool guarded = later == Use::kGuardedUpdate && earlier != Use::kUpdate;
  return guarded ? Use::kGuardedUpdate : Use::kUpdate;
}

Use UseOfResult(const ValueView& output, const Value& value, bool guarded) {
  if (guarded) return Use::kGuardedUpdate;
  return output.spec.bytes() == value.bytes ? Use::kOverwrite : Use::kUpdate;
}

}  // namespace

class Program::Replay final : public Task, public KernelSequence {
 public:
  Replay(std::shared_ptr<const Program> program, DeviceState& device,
         std::span<const NDArray> ports, const Buffer* step_table)
      : program_(std::move(program)), backend_(*device.backend), bases_(ports.size() + 1) {
    for (const PortUse& use : program_->uses_) {
      const ArrayState& array = StateOf(ports[use.port]);
      bases_[use.port] = array.buffer->data() + array.offset;
    }
    if (step_table != nullptr) bases_.back() = step_table->data();
    steps_.reserve(program_->step_count_);
    for (const TracedCall& call : program_->calls_) {
      if (call.op->UsesStep()) steps_.push_back(call.op->NextStep(device.runtime.random));
    }
  }

  void Run() override { backend_.Replay(*this); }

  size_t size() const override { return program_->calls_.size(); }
  bool ChecksIndices() const override { return program_->checks_indices_; }
  std::span<std::byte* const> addresses() const override { return bases_; }
  std::span<const StepValues> steps() const override { return steps_; }
  StepValues* step_table() const override { return reinterpret_cast<StepValues*>(bases_.back()); }
  std::shared_ptr<void>& backend_state() const override { return program_->backend_state_; }

  void Visit(size_t index, Visitor visit) const override {
    const TracedCall& call = program_->calls_[index];
    absl::InlinedVector<TensorView, 8> views;
    for (const ValueView& input : call.inputs) views.push_back({input.spec, Address(input)});
    for (const ValueView& output : call.outputs) views.push_back({output.spec, Address(output)});
    KernelArgs args{.inputs = std::span(views).first(call.inputs.size()),
                    .outputs = std::span(views).last(call.outputs.size()),
                    .label = &call.label};
    if (call.workspace) args.workspace = {Address(*call.workspace), call.workspace->spec.bytes()};
    if (call.op->UsesStep()) args.step = steps_[program_->step_of_call_[index]];
    Attributed(call.label, call.op->name(), [&] { visit(*call.op, args); });
  }

 private:
  std::byte* Address(const ValueView& view) const {
    const Location& location = program_->locations_[view.value];
    return bases_[location.port] + location.offset + view.offset;
  }

  std::shared_ptr<const Program> program_;
  Backend& backend_;
  std::vector<std::byte*> bases_;  // By port, and last the step table.
  std::vector<StepValues> steps_;
};

Program::Program(std::vector<TracedCall> calls, std::span<const Value> values,
                 std::vector<Location> locations, std::span<const int> scratch)
    : calls_(std::move(calls)), locations_(std::move(locations)) {
  std::map<int, Use> uses;
  for (const int port : scratch) uses[port] = Use::kOverwrite;
  const auto note = [&](const ValueView& view, Use use) {
    const auto [entry, added] = uses.try_emplace(locations_[view.value].port, use);
    if (!added) entry->second = Combine(entry->second, use);
  };
  for (const TracedCall& call : calls_) {
    for (const ValueView& input : call.inputs) note(input, Use::kRead);
    for (const ValueView& output : call.outputs) {
      note(output, UseOfResult(output, values[output.value], call.guarded));
    }
    largest_cost_ = std::max(largest_cost_, call.cost);
    checks_indices_ |= call.op->ChecksIndices();
    step_of_call_.push_back(step_count_);
    if (call.op->UsesStep()) ++step_count_;
  }
  for (const auto& [port, use] : uses) uses_.push_back({port, use});
}

void Program::Run(DeviceState& device, std::span<const NDArray> ports) const {
  absl::InlinedVector<Access, 32> accesses;
  for (auto [port, use] : uses_) {
    const ArrayState& array = StateOf(ports[port]);
    if (use == Use::kOverwrite && !array.CoversBuffer()) use = Use::kUpdate;
    accesses.push_back({&array.buffer->variable(), use});
  }
  std::shared_ptr<Buffer> step_table;
  if (device.target.is_gpu && step_count_ > 0) {
    Label label = std::ranges::find_if(calls_, &Operator::UsesStep, &TracedCall::op)->label;
    label.name = SharedText::Static("step_values");
    label.role = Role::kWorkspace;
    step_table = device.NewBuffer(step_count_ * sizeof(StepValues), label);
    accesses.push_back({&step_table->variable(), Use::kOverwrite});
  }
  auto replay = std::make_unique<Replay>(shared_from_this(), device, ports, step_table.get());
  Scheduler& scheduler = device.runtime.scheduler;
  if (!device.PrefersCaller(largest_cost_, checks_indices_) ||
      !scheduler.TryRun([&] { replay->Run(); }, accesses)) {
    scheduler.Push(std::move(replay), accesses);
  }
  for (const auto& [port, use] : uses_) {
    if (use != Use::kRead) StateOf(ports[port]).buffer->BumpVersion();
  }
}

}  // namespace tally::internal

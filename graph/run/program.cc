#include "tally/graph/run/program.h"

#include <algorithm>
#include <optional>
#include <thread>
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
      : program_(std::move(program)), device_(device), bases_(ports.size() + 1) {
    for (const PortUse& use : program_->uses_) {
      const ArrayState& array = StateOf(ports[use.port]);
      bases_[use.port] = array.buffer->data() + array.offset;
    }
    if (step_table != nullptr) bases_.back() = step_table->data();
    steps_.reserve(program_->stepping_.size());
    for (const TracedCall* call : program_->stepping_) {
      steps_.push_back(call->op->NextStep(device.runtime.random));
    }
  }

  void Run() override {
    device_.backend->Replay(*this);
    if (device_.runtime.history.running() && !device_.runtime.options.dry_run) NoteFusedNodes();
  }

  size_t size() const override { return program_->calls_.size(); }
  bool ChecksIndices() const override { return program_->checks_indices_; }
  std::span<std::byte* const> addresses() const override { return bases_; }
  std::span<const StepValues> steps() const override { return steps_; }
  StepValues* step_table() const override { return reinterpret_cast<StepValues*>(bases_.back()); }
  std::shared_ptr<void>& backend_state() const override { return program_->backend_state_; }

  void Visit(size_t index, Visitor visit) const override {
    const TracedCall& call = program_->calls_[index];
    SmallVector<TensorView, 8> views;
    views.reserve(call.inputs.size() + call.outputs.size());
    for (const ValueView& input : call.inputs) views.emplace_back(input.spec, Address(input));
    for (const ValueView& output : call.outputs) views.emplace_back(output.spec, Address(output));
    KernelArgs args{.inputs = std::span(views).first(call.inputs.size()),
                    .outputs = std::span(views).last(call.outputs.size()),
                    .label = &call.label};
    if (call.workspace) args.workspace = {Address(*call.workspace), call.workspace->spec.bytes()};
    if (call.op->traits().uses_step()) args.step = steps_[program_->step_of_call_[index]];
    Attributed(call.label, call.op->name(), [&] { visit(*call.op, args); });
  }

 private:
  // Their time is in other nodes' kernels, but a profile still lists them.
  void NoteFusedNodes() const {
    const Clock::time_point now = Clock::now();
    const auto thread = device_.target.is_gpu ? std::thread::id() : std::this_thread::get_id();
    for (const TracedCall& call : program_->calls_) {
      for (const Label& label : call.fused) {
        device_.runtime.history.Add({label, "fused", device_.name, thread, now, now});
      }
    }
  }

  std::byte* Address(const ValueView& view) const {
    const Location& location = program_->locations_[view.value];
    return bases_[location.port] + location.offset + view.offset;
  }

  std::shared_ptr<const Program> program_;
  DeviceState& device_;
  RecycledVector<std::byte*> bases_;  // By port, and last the step table.
  RecycledVector<StepValues> steps_;
};

Program::Program(std::vector<TracedCall> calls, std::span<const Value> values,
                 std::vector<Location> locations, std::span<const int> scratch)
    : calls_(std::move(calls)), locations_(std::move(locations)) {
  std::vector<std::optional<Use>> uses;  // By port.
  const auto note_port = [&](size_t port, Use use) {
    if (port >= uses.size()) uses.resize(port + 1);
    uses[port] = uses[port] ? Combine(*uses[port], use) : use;
  };
  const auto note = [&](const ValueView& view, Use use) {
    note_port(locations_[view.value].port, use);
  };
  for (const int port : scratch) note_port(port, Use::kOverwrite);
  for (const TracedCall& call : calls_) {
    for (const ValueView& input : call.inputs) note(input, Use::kRead);
    for (const ValueView& output : call.outputs) {
      note(output, UseOfResult(output, values[output.value], call.guarded));
    }
    largest_cost_ = std::max(largest_cost_, call.cost);
    checks_indices_ |= call.op->traits().checks_indices;
    step_of_call_.push_back(stepping_.size());
    if (call.op->traits().uses_step()) stepping_.push_back(&call);
  }
  for (int port = 0; port < std::ssize(uses); ++port) {
    if (const std::optional<Use> use = uses[port]) uses_.push_back({port, *use});
  }
}

void Program::Run(DeviceState& device, std::span<const NDArray> ports) const {
  SmallVector<Access, 32> accesses;
  for (auto [port, use] : uses_) {
    const ArrayState& array = StateOf(ports[port]);
    if (use == Use::kOverwrite && !array.CoversBuffer()) use = Use::kUpdate;
    accesses.emplace_back(&array.buffer->variable(), use);
  }
  std::shared_ptr<Buffer> step_table;
  if (device.target.is_gpu && !stepping_.empty()) {
    Label label = stepping_.front()->label;
    label.name = SharedText::Static("step_values");
    label.role = Role::kWorkspace;
    step_table = device.NewBuffer(stepping_.size() * sizeof(StepValues), label);
    accesses.push_back({&step_table->variable(), Use::kOverwrite});
  }
  Replay replay(shared_from_this(), device, ports, step_table.get());
  Scheduler& scheduler = device.runtime.scheduler;
  if (!device.PrefersCaller(largest_cost_, checks_indices_) ||
      !scheduler.TryRun([&] { replay.Run(); }, accesses)) {
    scheduler.Push(std::make_unique<Replay>(std::move(replay)), accesses);
  }
  for (const auto& [port, use] : uses_) {
    if (use != Use::kRead) StateOf(ports[port]).buffer->BumpVersion();
  }
}

}  // namespace tally::internal

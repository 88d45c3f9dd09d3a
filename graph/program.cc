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

class Program::Replay final : public Task {
 public:
  Replay(std::shared_ptr<const Program> program, DeviceState& device,
         std::span<const NDArray> ports)
      : program_(std::move(program)), backend_(*device.backend), bases_(ports.size()) {
    for (const PortUse& use : program_->uses_) {
      const ArrayState& array = StateOf(ports[use.port]);
      bases_[use.port] = array.buffer->data() + array.offset;
    }
    steps_.reserve(program_->calls_.size());
    for (const TracedCall& call : program_->calls_) {
      steps_.push_back(call.op->NextStep(device.runtime.random));
    }
  }

  void Run() override {
    absl::InlinedVector<TensorView, 8> views;
    for (size_t i = 0; i < steps_.size(); ++i) {
      const TracedCall& call = program_->calls_[i];
      views.clear();
      for (const ValueView& input : call.inputs) views.push_back({input.spec, Address(input)});
      for (const ValueView& output : call.outputs) views.push_back({output.spec, Address(output)});
      KernelArgs args{.inputs = std::span(views).first(call.inputs.size()),
                      .outputs = std::span(views).last(call.outputs.size()),
                      .step = steps_[i]};
      if (call.workspace) args.workspace = {Address(*call.workspace), call.workspace->spec.bytes()};
      Attributed(call.label, call.op->name(), [&] { backend_.Launch(*call.op, args); });
    }
  }

 private:
  std::byte* Address(const ValueView& view) const {
    const Location& location = program_->locations_[view.value];
    return bases_[location.port] + location.offset + view.offset;
  }

  std::shared_ptr<const Program> program_;
  Backend& backend_;
  std::vector<std::byte*> bases_;  // By port.
  std::vector<StepValues> steps_;  // By call.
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
  auto replay = std::make_unique<Replay>(shared_from_this(), device, ports);
  Scheduler& scheduler = device.runtime.scheduler;
  if (!scheduler.executor().PrefersCaller(largest_cost_) ||
      !scheduler.TryRun([&] { replay->Run(); }, accesses)) {
    scheduler.Push(std::move(replay), accesses);
  }
  for (const auto& [port, use] : uses_) {
    if (use != Use::kRead) StateOf(ports[port]).buffer->BumpVersion();
  }
}

}  // namespace tally::internal

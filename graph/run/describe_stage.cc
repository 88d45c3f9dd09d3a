#include "tally/graph/run/describe_stage.h"

#include <algorithm>
#include <climits>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "tally/graph/plan/arena.h"

namespace tally::internal {
namespace {

// Passes move and repeat calls, so a call's phase is read from its label and from what it writes.
// All are kNone in a graph that has no backward pass.
std::vector<Phase> PhasesOfCalls(const PackedIr& ir) {
  std::vector<Phase> phases;
  for (const PackedIr::Call& call : ir.calls()) {
    const Label& label = ir.LabelOf(call);
    const auto is_trained = [&](const PackedIr::Operand& output) {
      const Role role = ir.LabelOfStorage(output.storage).role;
      return role == Role::kParameter || role == Role::kOptimizerState;
    };
    if (std::ranges::any_of(ir.OperandsOf(call).last(call.output_count), is_trained)) {
      phases.push_back(Phase::kUpdate);
    } else if (IsBackward(label)) {
      phases.push_back(Phase::kBackward);
    } else {
      const bool goes_on = label.role != Role::kActivation && label.role != Role::kData;
      phases.push_back(goes_on && !phases.empty() ? phases.back() : Phase::kForward);
    }
  }
  const auto last_backward = std::find(phases.rbegin(), phases.rend(), Phase::kBackward);
  if (last_backward == phases.rend()) {
    std::ranges::fill(phases, Phase::kNone);
  } else {
    // Clipping and the temporaries of a rule count as the update.
    std::fill(std::find(phases.rbegin(), last_backward, Phase::kUpdate), last_backward,
              Phase::kUpdate);
    // Slicing moves the ones that Backward starts from to the front.
    const auto first_forward = std::ranges::find(phases, Phase::kForward);
    if (first_forward != phases.end()) std::fill(phases.begin(), first_forward, Phase::kForward);
  }
  return phases;
}

// The calls during which a storage has a value.
struct StorageLife {
  int begin = INT_MAX;  // -1 for an input.
  int end = 0;          // INT_MAX if it outlasts the graph.
  PackedShape shape;
  const Label* saved_for = nullptr;
};

std::vector<StorageLife> LivesOfStorages(const PackedIr& ir, const Plan& plan,
                                         std::span<const Phase> phases) {
  std::vector<StorageLife> lives(plan.locations.size());
  for (int time = 0; const PackedIr::Call& call : ir.calls()) {
    for (size_t i = 0; const PackedIr::Operand& operand : ir.OperandsOf(call)) {
      StorageLife& life = lives[operand.storage];
      const bool is_read = i++ < call.input_count;
      if (life.begin == INT_MAX) {
        life.begin = is_read ? -1 : time;
        const TensorSpec& spec = ir.SpecOf(operand);
        if (spec.bytes() == ir.BytesOf(operand.storage)) life.shape = PackedShape(spec);
      }
      life.end = time + 1;
      const bool from_forward = life.begin >= 0 && phases[life.begin] == Phase::kForward;
      if (from_forward && phases[time] == Phase::kBackward) life.saved_for = &ir.LabelOf(call);
    }
    if (call.workspace != kNoId) lives[call.workspace] = {.begin = time, .end = time + 1};
    ++time;
  }
  for (const PackedIr::Operand& result : ir.results()) lives[result.storage].end = INT_MAX;
  for (const StorageId storage : ir.saved()) lives[storage].end = INT_MAX;
  return lives;
}

}  // namespace

StageMemory DescribeStage(const PackedIr& ir, const Plan& plan, int begin, int end,
                          size_t alignment) {
  const std::vector<Phase> phases = PhasesOfCalls(ir);
  std::vector<StorageLife> lives = LivesOfStorages(ir, plan, phases);
  std::map<int, std::vector<StorageId>> by_buffer;
  for (StorageId storage = 0; storage < std::ssize(lives); ++storage) {
    if (lives[storage].begin < end && lives[storage].end > begin) {
      by_buffer[plan.locations[storage].buffer].push_back(storage);
    }
  }

  StageMemory memory{.phases = {phases.begin() + begin, phases.begin() + end}};
  for (auto& [buffer, storages] : by_buffer) {
    if (!plan.IsArena(buffer) && storages.size() == 1) continue;
    const auto offset_of = [&](StorageId storage) { return plan.locations[storage].offset; };
    std::ranges::sort(storages, {}, [&](StorageId storage) {
      return std::pair(offset_of(storage), lives[storage].begin);
    });
    StageMemory::SharedBuffer shared{.buffer = buffer, .lent_until = end - begin};
    for (size_t i = 0; i < storages.size(); ++i) {
      const StorageId storage = storages[i];
      StorageLife& life = lives[storage];
      // A value that is written over ends as the next one begins.
      if (i + 1 < storages.size() && offset_of(storages[i + 1]) == offset_of(storage)) {
        life.end = std::min(life.end, lives[storages[i + 1]].begin);
      }
      if (life.begin < begin) {
        shared.lent_from = std::clamp(life.end - begin, 0, end - begin);
      } else if (life.end > end) {
        shared.lent_until = life.begin - begin;
      } else {
        const size_t bytes = ir.BytesOf(storage);
        StageMemory::Temporary& temporary = memory.temporaries.emplace_back();
        temporary.part = {ir.LabelOfStorage(storage), bytes, Footprint(bytes, alignment),
                          life.shape};
        if (life.saved_for != nullptr) temporary.saved_for = *life.saved_for;
        temporary.begin = life.begin - begin;
        temporary.end = life.end - begin;
      }
    }
    memory.buffers.push_back(shared);
  }
  std::ranges::sort(memory.temporaries, {}, &StageMemory::Temporary::begin);
  return memory;
}

}  // namespace tally::internal

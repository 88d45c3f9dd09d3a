#include "tally/io/dry_saves.h"

#include <map>
#include <memory>
#include <mutex>
#include <system_error>
#include <utility>

namespace tally::internal {
namespace {

struct DrySaves {
  using Files = std::map<std::filesystem::path, ArrayFile>;

  std::mutex mutex;
  std::map<std::weak_ptr<const RuntimeState>, Files, std::owner_less<>> by_runtime;
};

// It is never destroyed, because a program may save while it exits.
DrySaves& AllDrySaves() {
  static DrySaves& saves = *new DrySaves;
  return saves;
}

std::filesystem::path DrySaveKey(const std::filesystem::path& path) {
  std::error_code error;
  const std::filesystem::path resolved = weakly_canonical(absolute(path, error), error);
  return error ? path : resolved;
}

}  // namespace

void NoteDrySave(const RuntimeState& runtime, const std::filesystem::path& path,
                 ArrayFile content) {
  DrySaves& saves = AllDrySaves();
  const std::scoped_lock lock(saves.mutex);
  std::erase_if(saves.by_runtime, [](const auto& item) { return item.first.expired(); });
  saves.by_runtime[runtime.weak_from_this()][DrySaveKey(path)] = std::move(content);
}

std::optional<ArrayFile> FindDrySave(const RuntimeState& runtime,
                                     const std::filesystem::path& path) {
  DrySaves& saves = AllDrySaves();
  const std::scoped_lock lock(saves.mutex);
  const auto files = saves.by_runtime.find(runtime.weak_from_this());
  if (files == saves.by_runtime.end()) return std::nullopt;
  const auto file = files->second.find(DrySaveKey(path));
  return file == files->second.end() ? std::nullopt : std::optional(file->second);
}

}  // namespace tally::internal

#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "tally/base/heap.h"

namespace tally::internal {

// Immutable text that is cheap to copy. It is counted, not interned, so a program that makes up a
// name for every step does not grow.
class SharedText {
 public:
  SharedText() = default;
  explicit SharedText(std::string text)
      : owner_(std::make_shared<const std::string>(std::move(text))), view_(*owner_) {}
  SharedText(const SharedText&) = default;
  SharedText(SharedText&& other) noexcept
      : owner_(std::move(other.owner_)), view_(std::exchange(other.view_, {})) {}
  SharedText& operator=(const SharedText&) = default;
  SharedText& operator=(SharedText&& other) noexcept {
    owner_ = std::move(other.owner_);
    view_ = std::exchange(other.view_, {});
    return *this;
  }
  ~SharedText() = default;

  // Throws OutOfMemory if the heap has no room.
  static SharedText Copy(std::string_view text) {
    return WithHeapErrors([&] { return SharedText(std::string(text)); });
  }

  // For text that lives as long as the program.
  static SharedText Static(std::string_view text) {
    SharedText result;
    result.view_ = text;
    return result;
  }

  std::string_view view() const { return view_; }
  bool empty() const { return view_.empty(); }

 private:
  std::shared_ptr<const std::string> owner_;
  std::string_view view_;
};

}  // namespace tally::internal

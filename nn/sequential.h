#pragma once

#include <concepts>
#include <source_location>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "tally/nn/block.h"

namespace tally::nn {

// Calls its children in turn, each on the result of the one before. Called with a list, it hands
// on lists.
class Sequential : public Block {
 public:
  explicit Sequential(std::string name = "sequential") : Block(std::move(name)) {}

  template <int = 0, std::derived_from<Block> Child>
  Child& Add(Child child, std::source_location where = std::source_location::current()) {
    return Add("", std::move(child), where);
  }

  template <int = 0, std::derived_from<Block> Child>
  Child& Add(std::string name, Child child,
             std::source_location where = std::source_location::current()) {
    Child& added = AddChild(std::move(name), std::move(child), where);
    layers_.push_back(&added);
    return added;
  }

  // These forms are for pointers, as with AddChild. They note no source line.
  template <std::derived_from<Block> Child>
  Child& Add(std::type_identity_t<Child> child) {
    return Add<Child>("", std::move(child));
  }
  template <std::derived_from<Block> Child>
  Child& Add(std::string name, std::type_identity_t<Child> child) {
    return Add(std::move(name), std::move(child), std::source_location());
  }

 private:
  NDArray Forward(const NDArray& x) override;
  std::vector<NDArray> ForwardMany(std::span<const NDArray> inputs) override;

  std::vector<Block*> layers_;
};

}  // namespace tally::nn

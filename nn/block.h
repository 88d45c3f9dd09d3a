#pragma once

#include <concepts>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <memory>
#include <source_location>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "tally/graph/capture.h"
#include "tally/ndarray/ndarray.h"
#include "tally/nn/parameter.h"

namespace tally {

namespace internal {
struct BlockState;
class BlockTree;
}  // namespace internal

namespace nn {

// How a file that does not quite match a block is loaded.
struct LoadOptions {
  // If false, keys that are missing, unknown or of another shape or type are reported, and the rest
  // are loaded.
  bool strict = true;

  // Gives the block's key for a key of the file, or "" to pass over that array.
  std::function<std::string(const std::string& key)> rename = nullptr;

  // Whether the file holds the transpose of the matrix with this key of the block. It is asked only
  // about arrays of two axes.
  std::function<bool(const std::string& key)> transpose = nullptr;
};

// What a Load has left out. A file's keys are given as `rename` returned them.
struct LoadReport {
  std::vector<std::string> missing;     // In the block, but not in the file.
  std::vector<std::string> unexpected;  // In the file, but not in the block.
  std::vector<std::string> mismatched;  // In both, but of another shape, or not floating.
};

// A part of a net, and the base of all layers. What it allocates is booked under its path in the
// tree of blocks: "mlp:dense0".
//
// Ownership: It owns its children, and holds handles to its parameters. It can be moved, which
// keeps references to its children valid, but not copied.
// Threads: It is one thread's while it is built, loaded or trained. Otherwise several threads may
// call it at once, even for the first time, unless a Forward of your own changes something.
// Exceptions: It throws InvalidArgument for bad settings or inputs, for a call before Initialize,
// and if it was moved from. Save and Load throw IoError. A call passes on what Forward throws.
class Block {
 public:
  Block(Block&& other) noexcept;
  virtual ~Block();

  // Fixes the paths, and gives values to the parameters whose shapes are known. Parameters that
  // have values keep them, so a trained block can be built into a new net.
  void Initialize(const Device& device,
                  std::source_location where = std::source_location::current());

  NDArray operator()(const NDArray& x,
                     std::source_location where = std::source_location::current());
  std::vector<NDArray> operator()(std::span<const NDArray> inputs,
                                  std::source_location where = std::source_location::current());
  std::vector<NDArray> operator()(std::initializer_list<NDArray> inputs,
                                  std::source_location where = std::source_location::current()) {
    return (*this)(std::span(inputs.begin(), inputs.size()), where);
  }

  // Stops or resumes the training of this block and all below it: a frozen parameter gets no
  // gradient, and a frozen BatchNorm uses and keeps its running statistics.
  void Freeze();
  void Unfreeze();
  bool frozen() const;

  // Freezes it, and stores its parameters as Parameter::FreezeAs does. State keeps its type. Before
  // Initialize, this spares the memory of float32 values altogether.
  void FreezeAs(DType dtype);

  // A table of the blocks below this one, with their parameters. Given inputs, it first calls the
  // block on them, outside training, and shows each block's results too.
  std::string Summary(const NDArray& x = {});
  std::string Summary(std::initializer_list<NDArray> inputs);

  // Takes the parameters and state of a block of the same structure. A mismatch changes nothing.
  void CopyFrom(const Block& other);

  // From now on, each call replays a graph of this block's forward and backward, which is traced
  // once for each mode and set of input shapes. The rules are those of Capture.
  void Hybridize(CaptureOptions options = {},
                 std::source_location where = std::source_location::current());

  CaptureStats capture_stats() const;  // All zero before Hybridize.
  std::string GraphText() const;       // As Captured::GraphText gives it.

  // From now on, a recorded call keeps its inputs in place of what it computes from them, and its
  // operators run again during Backward. Results have the same bits. Forward itself runs once, so
  // random numbers are drawn and running statistics are updated once.
  void Recompute();

  // Parameters and state as safetensors, under PyTorch's keys. The file is replaced whole or not at
  // all.
  void Save(const std::filesystem::path& path) const;

  // In place and after Initialize, from a file of Tally, PyTorch or Gluon that io::Load can read. A
  // mismatch is an IoError that lists every key at fault, and changes nothing.
  void Load(const std::filesystem::path& path);
  LoadReport Load(const std::filesystem::path& path, const LoadOptions& options);

  // Its own, then its children's. A shared parameter is listed once.
  std::vector<NamedParameter> Parameters() const;

  // The same for what it keeps but does not train, such as running statistics.
  std::vector<NamedParameter> States() const;

 protected:
  // `kind` is the path of a root. A child without a name is its kind and a count: "dense0".
  explicit Block(std::string kind);

  // `name` may be empty. A profile gives `where` as the source of the child's parameters.
  template <int = 0, std::derived_from<Block> Child>
  Child& AddChild(std::string name, Child child,
                  std::source_location where = std::source_location::current()) {
    auto owned = std::make_unique<Child>(std::move(child));
    Child& added = *owned;
    Adopt(std::move(name), std::move(owned), where);
    return added;
  }

  // This form is for `&AddChild<Dense>`, since a pointer has no default arguments. The first form's
  // `int` keeps it out of that expression. This one notes no source line.
  template <std::derived_from<Block> Child>
  Child& AddChild(std::string name, std::type_identity_t<Child> child) {
    return AddChild(std::move(name), std::move(child), std::source_location());
  }

  Parameter AddParameter(std::string name, const Shape& shape, Initializer initializer);

  // One with sizes, written -1, that depend on the input: call Materialize on it in Forward.
  Parameter AddParameter(std::string name, const Shape& known_sizes);

  // One that is shared. It is booked under the first path at which Initialize finds it.
  Parameter AddParameter(std::string name, const Parameter& shared);

  // As AddParameter, for values that have no gradient and are among States() instead.
  Parameter AddState(std::string name, const Shape& shape, Initializer initializer);
  Parameter AddState(std::string name, const Shape& known_sizes);

  // Override one of the two.
  virtual NDArray Forward(const NDArray& x);
  virtual std::vector<NDArray> ForwardMany(std::span<const NDArray> inputs);

 private:
  friend class internal::BlockTree;

  void Adopt(std::string name, std::unique_ptr<Block> child, std::source_location where);
  internal::BlockState& state() const;

  std::unique_ptr<internal::BlockState> state_;
};

}  // namespace nn
}  // namespace tally

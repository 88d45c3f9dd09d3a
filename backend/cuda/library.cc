#include "tally/backend/cuda/library.h"

#include <dlfcn.h>

#include <atomic>
#include <cstdlib>
#include <utility>

#include "tally/base/message.h"

namespace tally::internal {

namespace {

std::atomic<bool> process_is_exiting = false;

}  // namespace

bool Library::MayBeGone() { return process_is_exiting; }

Library::Library(std::string file_name) : file_name_(std::move(file_name)) {
  // Later than the construction of any Runtime that is using it, so earlier than its destruction.
  [[maybe_unused]] static const int kRegistered = std::atexit([] { process_is_exiting = true; });
}

void* Library::Address(const char* name) const {
  if (void* address = dlsym(RTLD_DEFAULT, name)) return address;
  void* library = dlopen(file_name_.c_str(), RTLD_LAZY);
  const std::string why_not = library == nullptr ? dlerror() : "";
  if (library == nullptr)
    library = dlopen((TALLY_CUDA_LIBRARY_DIR "/" + file_name_).c_str(), RTLD_LAZY);
  if (library == nullptr) {
    Reject<Error>("the GPU needs ", file_name_, "; put its folder in LD_LIBRARY_PATH (", why_not,
                  ")");
  }
  void* address = dlsym(library, name);
  if (address == nullptr) Reject<Error>(file_name_, " has no function ", name);
  return address;
}

}  // namespace tally::internal

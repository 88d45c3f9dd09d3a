#include "tally/base/write_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <string>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "tally/base/message.h"

namespace tally::internal {
namespace {

void CheckSystemCall(bool succeeded) {
  if (!succeeded) throw std::system_error(errno, std::generic_category());
}

void WriteAll(int file, std::string_view rest) {
  while (!rest.empty()) {
    const ssize_t written = write(file, rest.data(), rest.size());
    CheckSystemCall(written >= 0 || errno == EINTR);
    if (written > 0) rest.remove_prefix(written);
  }
}

std::string PathOfDescriptor(int file) { return Message("/proc/self/fd/", file); }

// A file in `folder` that has no name yet, and so goes with the process if that is killed. Gives -1
// if the file system has no such files, or if there is no /proc to name one through.
int OpenUnnamed(const std::filesystem::path& folder) {
  const int file = open(folder.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, DEFFILEMODE);
  if (file < 0 || access(PathOfDescriptor(file).c_str(), F_OK) == 0) return file;
  close(file);
  return -1;
}

// The draft lies beside the target, because only a rename within a file system is atomic.
void ReplaceWithDraft(const std::filesystem::path& target, std::string_view contents) {
  struct stat old = {};
  const bool exists = stat(target.c_str(), &old) == 0;
  if (exists) CheckSystemCall(access(target.c_str(), W_OK) == 0);

  std::random_device random;
  const auto draft = target.parent_path() / Message(".tally-", random(), "-", random(), ".tmp");
  int file = OpenUnnamed(target.parent_path());
  const bool unnamed = file >= 0;
  if (!unnamed) file = open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, DEFFILEMODE);
  CheckSystemCall(file >= 0);
  const absl::Cleanup tidy = [&] {
    close(file);
    unlink(draft.c_str());
  };
  if (exists) CheckSystemCall(fchmod(file, old.st_mode & ACCESSPERMS) == 0);
  WriteAll(file, contents);
  CheckSystemCall(fsync(file) == 0);
  if (unnamed) {
    CheckSystemCall(linkat(AT_FDCWD, PathOfDescriptor(file).c_str(), AT_FDCWD, draft.c_str(),
                           AT_SYMLINK_FOLLOW) == 0);
  }
  std::filesystem::rename(draft, target);
}

// Where `path` leads, even if nothing is there yet. weakly_canonical stops at such a link.
std::filesystem::path FollowLinks(std::filesystem::path path) {
  constexpr int kMaxLinks = 40;  // As in Linux.
  for (int links = 0; is_symlink(path); ++links) {
    if (links == kMaxLinks) throw std::system_error(ELOOP, std::generic_category());
    path = path.parent_path() / read_symlink(path);
  }
  return weakly_canonical(path);
}

}  // namespace

void WriteFile(const std::filesystem::path& path, std::string_view contents) {
  try {
    if (exists(path) && !is_regular_file(path)) {
      Reject<IoError>("cannot write ", path, ": it is not a regular file");
    }
    ReplaceWithDraft(FollowLinks(absolute(path)), contents);
  } catch (const std::system_error& error) {
    Reject<IoError>("cannot write ", path, ": ", error.code().message());
  }
}

}  // namespace tally::internal

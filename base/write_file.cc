#include "tally/base/write_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <locale>
#include <ostream>
#include <random>
#include <streambuf>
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

// A stream's way to an open file. The standard library has none for a descriptor.
class DescriptorBuffer final : public std::streambuf {
 public:
  explicit DescriptorBuffer(int file) : file_(file) { setp(pending_.begin(), pending_.end()); }

 private:
  int sync() override {
    WriteAll(file_, {pbase(), pptr()});
    setp(pending_.begin(), pending_.end());
    return 0;
  }

  int_type overflow(int_type next) override {
    sync();
    return next == traits_type::eof() ? 0 : sputc(traits_type::to_char_type(next));
  }

  std::streamsize xsputn(const char* text, std::streamsize count) override {
    if (count < std::ssize(pending_)) return std::streambuf::xsputn(text, count);
    sync();
    WriteAll(file_, {text, text + count});
    return count;
  }

  int file_;
  std::array<char, size_t{16} << 10> pending_{};
};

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
void ReplaceWithDraft(const std::filesystem::path& target, WriteContents write) {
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
  DescriptorBuffer buffer(file);
  std::ostream out(&buffer);
  out.exceptions(std::ios::badbit | std::ios::failbit);
  out.imbue(std::locale::classic());
  write(out);
  out.flush();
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

void WriteFile(const std::filesystem::path& path, WriteContents write) {
  try {
    if (exists(path) && !is_regular_file(path)) {
      Reject<IoError>("cannot write ", path, ": it is not a regular file");
    }
    ReplaceWithDraft(FollowLinks(absolute(path)), write);
  } catch (const std::system_error& error) {
    Reject<IoError>("cannot write ", path, ": ", error.code().message());
  }
}

void WriteFile(const std::filesystem::path& path, std::string_view contents) {
  WriteFile(path, [&](std::ostream& out) { out << contents; });
}

}  // namespace tally::internal

#include "tally/io/formats/zip_archive.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"

namespace tally::internal {
namespace {

zip_stat_t EntryOf(zip_t* zip, size_t index, const InputFile& file) {
  zip_stat_t entry;
  if (zip_stat_index(zip, index, 0, &entry) != 0) file.Fail(zip_strerror(zip));
  return entry;
}

}  // namespace

ZipArchive::ZipArchive(SharedFile file) : file_(std::move(file)) {
  int code = 0;
  zip_.reset(zip_open(file_->path().c_str(), ZIP_RDONLY, &code));
  if (!zip_) {
    zip_error_t error;
    zip_error_init_with_code(&error, code);
    const absl::Cleanup finish = [&] { zip_error_fini(&error); };
    if (code == ZIP_ER_MEMORY) throw std::bad_alloc();
    file_->Fail("it is a truncated or damaged zip archive: ", zip_error_strerror(&error));
  }
  // Members that shared their bytes could unpack to any multiple of the file's length.
  uint64_t unclaimed = file_->stored_length();
  for (zip_int64_t i = 0; i < zip_get_num_entries(zip_.get(), 0); ++i) {
    const zip_stat_t entry = EntryOf(zip_.get(), i, *file_);
    if (entry.comp_size > unclaimed) file_->Fail("its members declare more bytes than it has");
    unclaimed -= entry.comp_size;
    names_.emplace_back(entry.name);
  }
}

SharedFile ZipArchive::Open(size_t index) {
  const zip_stat_t entry = EntryOf(zip_.get(), index, *file_);
  // Other methods, such as bzip2, can expand a million times over.
  if (entry.comp_method != ZIP_CM_STORE && entry.comp_method != ZIP_CM_DEFLATE) {
    Fail(index, "it is neither stored nor deflated");
  }
  if (entry.comp_method == ZIP_CM_STORE && entry.size > file_->stored_length()) {
    Fail(index, "it declares more bytes than the archive has");
  }
  return std::make_shared<InputFile>(
      *file_, names_[index], entry.size,
      [archive = shared_from_this(), index](uint64_t position, std::span<uint8_t> out) {
        return archive->ReadAt(index, position, out);
      });
}

void ZipArchive::Fail(size_t index, const char* cause) const {
  file_->Fail(names_[index], " cannot be unpacked: ", cause);
}

size_t ZipArchive::ReadAt(size_t index, uint64_t position, std::span<uint8_t> out) {
  if (!stream_ || index != index_ || position < position_) {
    stream_.reset();
    stream_.reset(zip_fopen_index(zip_.get(), index, 0));
    if (!stream_) Fail(index, zip_strerror(zip_.get()));
    index_ = index;
    position_ = 0;
  }
  while (position_ < position) {
    InputBlock skipped;
    const size_t count = std::min(position - position_, skipped.size());
    if (Read(std::span(skipped).first(count)) < count) return 0;
  }
  return Read(out);
}

size_t ZipArchive::Read(std::span<uint8_t> out) {
  const zip_int64_t count = zip_fread(stream_.get(), out.data(), out.size());
  if (count < 0) Fail(index_, zip_file_strerror(stream_.get()));
  position_ += count;
  return count;
}

}  // namespace tally::internal

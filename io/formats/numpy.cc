// NumPy's formats: .npy, and the zip archive of those, .npz.

#include <algorithm>
#include <charconv>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "tally/io/formats/array_file.h"
#include "tally/io/formats/stored_values.h"
#include "tally/io/formats/zip_archive.h"

namespace tally::internal {
namespace {

constexpr size_t kNpyHeaderLimit = 10'000;

struct NpyHeader {
  std::string descr;
  bool fortran_order;
  std::vector<int64_t> dims;
};

// Reads the one kind of Python literal that a header is.
class NpyHeaderParser {
 public:
  NpyHeaderParser(const InputFile& file, std::string_view text) : file_(file), rest_(text) {}

  NpyHeader Parse() {
    std::optional<std::string> descr;
    std::optional<bool> fortran_order;
    std::optional<std::vector<int64_t>> dims;
    Items("{", "}", [&] {
      const std::string key = Text();
      Expect(":");
      if (key == "descr" && !descr) {
        if (Take("[")) file_.Fail("it has an unsupported dtype, a structured one");
        descr = Text();
      } else if (key == "fortran_order" && !fortran_order) {
        fortran_order = Take("True");
        if (!*fortran_order) Expect("False");
      } else if (key == "shape" && !dims) {
        dims = Sizes();
      } else {
        file_.Fail("its header has the unknown or repeated key '", key, "'");
      }
    });
    SkipSpace();
    if (!rest_.empty()) Malformed("nothing more");
    if (!descr || !fortran_order || !dims)
      file_.Fail("its header lacks descr, fortran_order or shape");
    return {*descr, *fortran_order, *dims};
  }

 private:
  [[noreturn]] void Malformed(std::string_view expected) const {
    file_.Fail("its header is malformed: expected ", expected, " at \"", rest_.substr(0, 20), '"');
  }

  void SkipSpace() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool Take(std::string_view token) {
    SkipSpace();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void Expect(std::string_view token) {
    if (!Take(token)) Malformed(token);
  }

  template <typename Item>
  void Items(std::string_view open, std::string_view close, const Item& item) {
    Expect(open);
    while (!Take(close)) {
      item();
      if (!Take(",")) return Expect(close);
    }
  }

  std::string Text() {
    const std::string_view quote = Take("\"") ? "\"" : "'";
    if (quote == "'") Expect(quote);
    std::string text(rest_.substr(0, rest_.find(quote)));
    rest_.remove_prefix(text.size());
    Expect(quote);
    return text;
  }

  std::vector<int64_t> Sizes() {
    std::vector<int64_t> sizes;
    Items("(", ")", [&] {
      const auto [end, error] =
          std::from_chars(rest_.data(), rest_.data() + rest_.size(), sizes.emplace_back());
      if (error != std::errc()) Malformed("a size");
      rest_.remove_prefix(end - rest_.data());
      Take("L");  // Python 2's long integers.
    });
    return sizes;
  }

  const InputFile& file_;
  std::string_view rest_;
};

NpyHeader ReadNpyHeader(InputFile& file) {
  if (ReadStoredText(file, kNpyMagic.size(), "its magic number") != kNpyMagic)
    file.Fail("it is not a .npy file");
  const int version = file.Read(2, "its version").front();
  if (version < 1 || version > 3)
    file.Fail("it has version ", version, " of .npy; 1 to 3 are known");
  const size_t length = version == 1 ? ReadLittleEndian<uint16_t>(file, "its header's length")
                                     : ReadLittleEndian<uint32_t>(file, "its header's length");
  if (length > kNpyHeaderLimit)
    file.Fail("its header has ", length, " bytes; the limit is ", kNpyHeaderLimit);
  return NpyHeaderParser(file, ReadStoredText(file, length, "its header")).Parse();
}

const StoredType& NpyType(const InputFile& file, std::string_view descr) {
  std::string_view code = descr;
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  if (code.starts_with('O')) file.Fail("it holds pickled objects");
  const StoredType* type = FindNumpyType(code);
  if (type == nullptr) file.Fail("it has the unsupported dtype '", descr, "'");
  return *type;
}

StoredArray PassNpyValues(const SharedFile& file, const NpyHeader& header) {
  const StoredType& type = NpyType(*file, header.descr);
  const std::endian order = header.descr.starts_with('>') ? std::endian::big : std::endian::little;
  StoredArray array = PassStoredValues(file, type, StoredShape(*file, header.dims), order);
  file->ExpectEnd();
  array.fortran_order = header.fortran_order;
  return array;
}

// The bytes in an element of text, such as 16 for "<U4". Empty for any other type.
std::optional<uint64_t> NpyTextSize(std::string_view descr) {
  if (descr.find_first_of("<>|=") == 0) descr.remove_prefix(1);
  if (descr.find_first_of("SU") != 0) return std::nullopt;
  const char* last = descr.data() + descr.size();
  uint32_t length = 0;
  const auto [end, error] = std::from_chars(descr.data() + 1, last, length);
  if (error != std::errc() || end != last) return std::nullopt;
  return uint64_t{length} * (descr.starts_with('U') ? sizeof(char32_t) : 1);
}

// The text is checked all the same, so that damage to it is noticed.
void PassNpyText(InputFile& file, const Shape& shape, uint64_t element_size) {
  uint64_t bytes = 0;
  if (__builtin_mul_overflow(shape.num_elements(), element_size, &bytes)) {
    file.Fail("it declares more text than a file can hold");
  }
  file.Pass(bytes, "its text");
  file.ExpectEnd();
}

// Empty for a member of text.
std::optional<StoredArray> ReadNpzMember(const SharedFile& member) {
  const NpyHeader header = ReadNpyHeader(*member);
  const std::optional<uint64_t> text_size = NpyTextSize(header.descr);
  if (!text_size) return PassNpyValues(member, header);
  PassNpyText(*member, StoredShape(*member, header.dims), *text_size);
  return std::nullopt;
}

}  // namespace

StoredArray ReadNpy(const SharedFile& file) { return PassNpyValues(file, ReadNpyHeader(*file)); }

FileLayout NpyLayout(const std::filesystem::path& path, const ArrayFile& content) {
  if (!content.metadata.empty()) {
    Reject("cannot write ", path.string(), ": a .npy holds no metadata; use .safetensors");
  }
  if (content.arrays.size() != 1) {
    Reject("cannot write ", path.string(), ": a .npy holds one array, not ", content.arrays.size());
  }
  constexpr size_t kAlignment = 64;
  const auto& [key, array] = *content.arrays.begin();
  const StoredType& type = StoredTypeOf(array.dtype());
  if (type.numpy.empty()) {
    Reject("cannot write ", path.string(), ": NumPy has no ", array.dtype(),
           "; use .safetensors, or Cast the array to float32");
  }
  std::string header = Message("{'descr': '", type.size == 1 ? '|' : '<', type.numpy,
                               "', 'fortran_order': False, 'shape': (");
  for (const int64_t size : array.shape.dims()) header += Message(size, ',');
  header += ")}";

  std::string out = Message(kNpyMagic, '\1', '\0');
  while ((out.size() + sizeof(uint16_t) + header.size() + 1) % kAlignment != 0) header += ' ';
  header += '\n';
  AppendLittleEndian(out, static_cast<uint16_t>(header.size()));
  return {out + header, {key}};
}

ArrayFile ReadNpz(const SharedFile& shared) {
  constexpr std::string_view kExtension = ".npy";
  const InputFile& file = *shared;
  const auto archive = std::make_shared<ZipArchive>(shared);
  ArrayFile content;
  std::set<std::string> keys;
  for (size_t i = 0; i < archive->names().size(); ++i) {
    std::string key = archive->names()[i];
    if (key.ends_with("/data.pkl")) {
      file.Fail("it is a pickle from torch.save; save it with safetensors.torch.save_file");
    }
    if (key.ends_with(kExtension)) key.resize(key.size() - kExtension.size());
    if (!keys.insert(key).second) file.Fail("it has the key \"", key, "\" twice");
    if (auto array = ReadNpzMember(archive->Open(i))) {
      content.arrays.emplace(key, std::move(*array));
    }
  }
  return content;
}

}  // namespace tally::internal

#pragma once

#include <zlib.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace tally {

inline constexpr char kIdxBytes = 0x08;

// The content of an IDX file. `values` are big-endian already, and need not fit `dims`.
inline std::string Idx(char type, const std::vector<uint32_t>& dims, std::string_view values) {
  std::string content = {0, 0, type, static_cast<char>(dims.size())};
  for (const uint32_t size : dims) {
    for (const int shift : {24, 16, 8, 0}) content += static_cast<char>(size >> shift);
  }
  return content.append(values);
}

inline std::string Gzip(std::string content) {
  z_stream stream{};
  deflateInit2(&stream, Z_BEST_COMPRESSION, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY);
  std::string packed(deflateBound(&stream, content.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(content.data());
  stream.avail_in = content.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  if (deflate(&stream, Z_FINISH) != Z_STREAM_END) throw std::runtime_error("cannot deflate");
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

}  // namespace tally

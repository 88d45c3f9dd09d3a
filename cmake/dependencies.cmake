# The libraries that Tally is built on. None of them shows in a public header.

find_package(absl REQUIRED)
find_package(hwy REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(TBB REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
# Debian's CMake package for libzip fails unless its command-line tools are installed too.
find_library(TALLY_ZIP_LIBRARY zip REQUIRED)
# And its package for oneDNN fails without OpenCL's headers.
find_library(TALLY_DNNL_LIBRARY dnnl REQUIRED)
find_path(TALLY_DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.hpp REQUIRED)

set(TALLY_DEPENDENCIES
  absl::flat_hash_map absl::flat_hash_set absl::node_hash_map absl::inlined_vector
  absl::str_format absl::strings
  hwy::hwy TBB::tbb Threads::Threads ZLIB::ZLIB "${TALLY_ZIP_LIBRARY}"
  "${TALLY_DNNL_LIBRARY}" ${CMAKE_DL_LIBS})

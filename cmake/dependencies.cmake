# The libraries that Tally is built on. None of them shows in a public header.

find_package(absl REQUIRED)
find_package(hwy REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(TBB REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
include(cmake/plain_libraries.cmake)
tally_find_plain_libraries(REQUIRED)
find_path(TALLY_DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.hpp REQUIRED)
find_path(TALLY_DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)  # A header, needed only to build.

set(TALLY_DEPENDENCIES
  absl::hash absl::str_format absl::strings
  hwy::hwy TBB::tbb Threads::Threads ZLIB::ZLIB tally::zip tally::dnnl ${CMAKE_DL_LIBS})

# libtorch/ is a project of its own, since it needs libtorch.

find_package(benchmark REQUIRED)
include_directories("${PROJECT_SOURCE_DIR}")

file(GLOB sources CONFIGURE_DEPENDS tally_bench/*.cc)
if(sources)
  add_executable(tally_bench ${sources})
  target_link_libraries(tally_bench PRIVATE
    tally::tally absl::flags absl::flags_parse absl::str_format absl::strings)
endif()

# Each source file is a micro-benchmark of the same name.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM program)
  add_executable(${program} "${source}")
  target_link_libraries(${program} PRIVATE tally::tally tally_internal benchmark::benchmark_main)
endforeach()

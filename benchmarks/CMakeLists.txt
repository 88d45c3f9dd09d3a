# libtorch/ is a project of its own, since it needs libtorch.

find_package(benchmark REQUIRED)
include_directories("${PROJECT_SOURCE_DIR}")

file(GLOB sources CONFIGURE_DEPENDS tally_bench/*.cc)
add_executable(tally_bench ${sources})
target_link_libraries(tally_bench PRIVATE tally::tally absl::str_format absl::strings)
if(TALLY_BUILD_TESTS)
  foreach(workload tiny_op gluon_mlp mnist_mlp wide_mlp)
    add_test(NAME Bench.Reports.${workload} COMMAND tally_bench ${workload} 2 0.01)
    set_tests_properties(Bench.Reports.${workload} PROPERTIES LABELS benchmarks TIMEOUT 300
      PASS_REGULAR_EXPRESSION "^{\"framework\":\"tally\",\"workload\":\"${workload}\",.*}\n$")
  endforeach()
endif()

# Each source file is a micro-benchmark of the same name.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM program)
  add_executable(${program} "${source}")
  target_link_libraries(${program} PRIVATE tally::tally tally_internal benchmark::benchmark_main)
endforeach()

find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

# Tests spend far longer in the compiler than running, and the library stays optimized.
add_compile_options(-O0)
# Lets ccache see through the precompiled header.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-fpch-preprocess>)

# Helpers that all suites share, included as "tests/support/x.h".
file(GLOB support_sources CONFIGURE_DEPENDS support/*.cc)
file(CONFIGURE OUTPUT empty.cc CONTENT "")
add_library(tally_test_support OBJECT ${support_sources} "${CMAKE_CURRENT_BINARY_DIR}/empty.cc")
target_include_directories(tally_test_support PUBLIC "${PROJECT_SOURCE_DIR}")
target_compile_definitions(tally_test_support PUBLIC "TALLY_SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\"")
target_link_libraries(tally_test_support PUBLIC tally::tally tally_internal GTest::gmock)
target_precompile_headers(tally_test_support PRIVATE <gmock/gmock.h> <gtest/gtest.h>)

# Each folder of *_test.cc files is one program, <folder>_test.
file(GLOB suites CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" */*_test.cc)
list(TRANSFORM suites REPLACE "/.*" "")
list(REMOVE_DUPLICATES suites)
list(REMOVE_ITEM suites support)
if(NOT TALLY_BUILD_EXAMPLES)
  list(REMOVE_ITEM suites examples)
endif()
foreach(suite IN LISTS suites)
  file(GLOB sources CONFIGURE_DEPENDS ${suite}/*.cc)
  add_executable(${suite}_test ${sources})
  target_link_libraries(${suite}_test PRIVATE tally_test_support GTest::gmock_main)
  tally_compile_by_directory(${suite}_test)
  target_precompile_headers(${suite}_test REUSE_FROM tally_test_support)
  gtest_discover_tests(${suite}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
    PROPERTIES LABELS ${suite} TIMEOUT 300)
endforeach()

# Adds the test `name`, which runs the CMake script `script` with the given -D arguments and a
# scratch folder, WORK_DIR.
function(tally_add_script_test name script)
  add_test(NAME ${name} COMMAND "${CMAKE_COMMAND}" "-DWORK_DIR=${CMAKE_CURRENT_BINARY_DIR}/${name}"
    ${ARGN} -P "${CMAKE_CURRENT_SOURCE_DIR}/${script}")
  set_tests_properties(${name} PROPERTIES LABELS build TIMEOUT 300)
endfunction()

if(NOT TALLY_SANITIZE)
  tally_add_script_test(IncludeCheck.NamesEachBreach scripts/check_includes_test.cmake)
  tally_add_script_test(Install.MovedPackageTrainsANet install/install_test.cmake
    "-DBUILD_DIR=${PROJECT_BINARY_DIR}" "-DCOMPILER=${CMAKE_CXX_COMPILER}"
    "-DGENERATOR=${CMAKE_GENERATOR}")
endif()

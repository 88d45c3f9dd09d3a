# A project of its own, which scripts/fuzz builds with Clang. It instruments the code that reads
# files, and takes the rest from an ordinary static Tally: the one that was built in TALLY_BUILD_DIR.
cmake_minimum_required(VERSION 3.25)
project(tally_fuzz LANGUAGES CXX)

find_package(tally REQUIRED)

set(root "${PROJECT_SOURCE_DIR}/../..")
file(GLOB_RECURSE readers CONFIGURE_DEPENDS "${root}/io/*.cc" "${root}/nn/save/*.cc"
  "${root}/exported/*.cc")
list(APPEND readers "${root}/base/shape.cc" "${root}/nn/core/assign.cc")
add_library(readers OBJECT ${readers})
set_target_properties(readers PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(readers PRIVATE -O1 -fsanitize=fuzzer-no-link,undefined)

add_executable(fuzzer fuzzer.cc "${root}/tests/io/fuzz_pt2.cc" "${root}/tests/io/fuzz_targets.cc"
  $<TARGET_OBJECTS:readers>)
# The instrumented definitions come first, and so replace the library's.
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer,address,undefined LINKER:-z,muldefs)

foreach(target readers fuzzer)
  target_include_directories(${target} PRIVATE "${TALLY_BUILD_DIR}/include" "${root}")
  target_link_libraries(${target} PRIVATE tally::tally)
  # Clang 18 and later spell constrained templates' symbols otherwise than GCC 12 does.
  target_compile_options(${target} PRIVATE -g1 -fsanitize=address -fno-sanitize-recover=all
    -fclang-abi-compat=17 -D_GLIBCXX_ASSERTIONS)
endforeach()

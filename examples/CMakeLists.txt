# Each source file is a program of the same name.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM program)
  add_executable(${program} "${source}")
  target_include_directories(${program} PRIVATE "${PROJECT_SOURCE_DIR}")
  target_link_libraries(${program} PRIVATE
    tally::tally absl::flags absl::flags_parse absl::str_format absl::strings)
  if(TALLY_BUILD_TESTS)
    add_dependencies(examples_test ${program})
  endif()
endforeach()

# The tests run the programs as a user would.
if(TALLY_BUILD_TESTS)
  target_compile_definitions(examples_test PRIVATE
    "TALLY_EXAMPLES_DIR=\"$<TARGET_FILE_DIR:fashion_mnist>\"")
  add_test(NAME VariableLength.LearnsWithAGraphForEachLength COMMAND variable_length)
  set_tests_properties(VariableLength.LearnsWithAGraphForEachLength PROPERTIES
    LABELS examples TIMEOUT 300
    PASS_REGULAR_EXPRESSION "loss 0\\.0[0-9]+\n\n12 graphs, 588 hits, 12 misses\n.*memory")
endif()

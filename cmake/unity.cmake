# Compiles the sources of `target` as three translation units: CPU code, CUDA's host code, and the
# rest. Most of the compiler's and clang-tidy's time goes to the standard and Abseil headers, which
# this parses once, not once a file. So file-local names must be unique within a top-level folder.
function(tally_compile_in_units target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    # Highway includes such a file again for each instruction set.
    file(STRINGS "${source}" includes_itself REGEX "^#define HWY_TARGET_INCLUDE")
    if(NOT includes_itself)
      set(group common)
      if(NOT IS_ABSOLUTE "${source}" AND source MATCHES "[/_](cpu|cuda)[/.]")
        set(group ${CMAKE_MATCH_1})
      endif()
      set_source_files_properties("${source}" PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
endfunction()

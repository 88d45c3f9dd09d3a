# Runs PROGRAM in WORK_DIR. It must print the `text` blocks of PAGE, in which "…" stands for digits.
cmake_minimum_required(VERSION 3.25)
include("${CMAKE_CURRENT_LIST_DIR}/blocks.cmake")

file(REMOVE_RECURSE "${WORK_DIR}")
file(MAKE_DIRECTORY "${WORK_DIR}")
execute_process(COMMAND "${PROGRAM}" WORKING_DIRECTORY "${WORK_DIR}" OUTPUT_VARIABLE output
  COMMAND_ERROR_IS_FATAL ANY)
string(REGEX REPLACE " +\n" "\n" output "${output}")

read_blocks("${PAGE}" text)
foreach(line IN LISTS blocks)
  string(REGEX REPLACE "[][(){}^$.*+?|\\]" "\\\\\\0" pattern "${code_${line}}")
  string(REPLACE "…" "[0-9]*" pattern "${pattern}")
  if(NOT output MATCHES "^${pattern}(.*)")
    message("${output}")
    message(FATAL_ERROR "${PAGE}:${line} does not show what the program prints next, above")
  endif()
  set(output "${CMAKE_MATCH_1}")
endforeach()
if(NOT output STREQUAL "")
  message("${output}")
  message(FATAL_ERROR "${PAGE} does not show the end of what the program prints, above")
endif()

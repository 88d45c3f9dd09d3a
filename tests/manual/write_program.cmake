# Writes to OUTPUT the program of the one page in PAGES. Its blocks go at the end of main: of the
# page's own, if it shows one.
cmake_minimum_required(VERSION 3.25)
include("${CMAKE_CURRENT_LIST_DIR}/blocks.cmake")

set(program "#include <tally/tally.h>\n#include <iostream>\nusing namespace tally;\nint main() {\n")
read_blocks("${PAGES}" cpp)
foreach(line IN LISTS blocks)
  set(code "#line ${line} \"${PAGES}\"\n${code_${line}}")
  if(code MATCHES "\nint main\\(")
    string(REGEX REPLACE "}\n$" "" program "${code}")
  else()
    string(APPEND program "${code}")
  endif()
endforeach()
file(WRITE "${OUTPUT}" "${program}}\n")

# Writes the C++ blocks of PAGES to OUTPUT. A block is the body of a function, and may use the names
# in given.h. One that begins with #include is a whole file. Tally's own code is compiled where it
# lives, so a page shows it with this line above the fence, for quotes_test.cmake to compare:
#
#   <!-- quoted from ops/elementwise/activation.cc -->
cmake_minimum_required(VERSION 3.25)
include("${CMAKE_CURRENT_LIST_DIR}/blocks.cmake")

set(unit "#include \"tests/manual/given.h\"\n")
foreach(page IN LISTS PAGES)
  cmake_path(GET page STEM stem)
  read_blocks("${page}" cpp)
  foreach(line IN LISTS blocks)
    string(MAKE_C_IDENTIFIER "${stem}_${line}" name)
    set(code "#line ${line} \"${page}\"\n${code_${line}}")
    if(quoted_${line})
      continue()
    elseif(code_${line} MATCHES "^ *#include")
      string(REPLACE "int main(" "auto ${name}(" code "${code}")
      string(APPEND unit "${code}\n")
    else()
      string(APPEND unit "namespace given { void ${name}() {\n${code}} }\n")
    endif()
  endforeach()
endforeach()
file(WRITE "${OUTPUT}" "${unit}")

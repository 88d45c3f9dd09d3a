# Writes the Java blocks of PAGES to OUTPUT, each as a method that is named after its page and line.
cmake_minimum_required(VERSION 3.25)
include("${CMAKE_CURRENT_LIST_DIR}/blocks.cmake")

set(methods "")
foreach(page IN LISTS PAGES)
  cmake_path(GET page STEM stem)
  read_blocks("${page}" java)
  foreach(line IN LISTS blocks)
    string(MAKE_C_IDENTIFIER "${stem}_${line}" name)
    string(APPEND methods "void ${name}() throws Exception {\n${code_${line}}}\n")
  endforeach()
endforeach()
file(WRITE "${OUTPUT}" "import tally.*;\nclass Snippets {\n${methods}}\n")

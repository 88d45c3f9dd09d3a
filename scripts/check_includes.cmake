# Checks the rules for #include lines, and reports every breach.
#
#   cmake [-DROOT=<source tree>] -P scripts/check_includes.cmake
cmake_minimum_required(VERSION 3.25)
include("${CMAKE_CURRENT_LIST_DIR}/../cmake/layout.cmake")

if(NOT DEFINED ROOT)
  cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH ROOT)
endif()

# Sets `result` to the C++ files under `folder`, relative to ROOT.
function(list_sources folder result)
  file(GLOB_RECURSE files RELATIVE "${ROOT}" "${ROOT}/${folder}/*")
  list(FILTER files INCLUDE REGEX "\\.(h|cc|cuh|cu)$")
  set(${result} "${files}" PARENT_SCOPE)
endfunction()

# Reports the includes of `file` that match (INCLUDE), or do not match (EXCLUDE), `regex`.
function(reject_includes file mode regex rule)
  tally_read_includes("${ROOT}/${file}" includes)
  list(FILTER includes ${mode} REGEX "${regex}")
  foreach(include IN LISTS includes)
    message(SEND_ERROR " ${file} includes ${include}: ${rule}")
  endforeach()
endfunction()

list(JOIN TALLY_FOLDERS "|" any_folder)
set(later_folders ${TALLY_FOLDERS})
foreach(folder IN LISTS TALLY_FOLDERS)
  list(POP_FRONT later_folders)
  string(JOIN "|" later ${later_folders} tally.h)
  list_sources(${folder} files)
  foreach(file IN LISTS files)
    reject_includes(${file} INCLUDE "^tally/(${later})(/|$)" "a folder may use only earlier ones")
    # Other spellings would escape the rule above.
    reject_includes(${file} INCLUDE "\\.\\./|^(${any_folder}|bindings|tests|examples|benchmarks)/"
      "the library includes its own headers as tally/<folder>/<name>")
  endforeach()
endforeach()

set(cuda_header "^(cuda|cublas|cudnn|curand|cub/|thrust/|nvml|nvtx|nvToolsExt)|\\.cuh$")
foreach(folder IN LISTS TALLY_FOLDERS ITEMS distributed bindings tests examples benchmarks)
  list_sources(${folder} files)
  list(FILTER files EXCLUDE REGEX "${TALLY_CUDA_FILE}|^tests/(cuda_sim|gpu)/")
  foreach(file IN LISTS files)
    reject_includes(${file} INCLUDE "${cuda_header}"
      "CUDA headers belong in cuda/ folders, and in *_cuda.* and *.cuh files")
  endforeach()
endforeach()

# The standard library's headers are those with neither a folder nor an extension.
tally_public_headers("${ROOT}" headers)
foreach(header IN LISTS headers)
  reject_includes(${header} EXCLUDE "^(tally/.*|[a-z_]+)$"
    "a public header may use only Tally and the standard library")
endforeach()

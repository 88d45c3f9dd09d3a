# Checks the rules for #include lines and for the types that a layer names, and reports every breach.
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
    reject_includes(${file} INCLUDE "\\.\\./|^(${any_folder}|bindings|command|tests|examples|benchmarks)/"
      "the library includes its own headers as tally/<folder>/<name>")
  endforeach()
endforeach()

# A declaration needs no #include, so it would escape the rules above too. Types are told apart by
# their last name only.
set(type_key "[^A-Za-z0-9_](class|struct|union|enum)[ \n]+((class|struct)[ \n]+)?")
set(type_name "([A-Za-z0-9_]+::)*([A-Z][A-Za-z0-9_]*)")
set(any_type "${type_key}${type_name}([ \n]+final)?[ \n]*(:[^{@()]*)?[{]?")
set(defined "")
set(undefined "")  # Declarations of types that neither their folder nor an earlier one defines.
foreach(folder IN LISTS TALLY_FOLDERS)
  set(defined_here "")
  set(declared_here "")
  list_sources(${folder} files)
  foreach(file IN LISTS files)
    file(READ "${ROOT}/${file}" text)
    string(REGEX REPLACE "//[^\n]*|\\[\\[[a-z_]+]]|alignas\\([^)]*\\)" "" text "\n${text}")
    string(REGEX REPLACE "[][;\\]" "@" text "${text}")  # These have a meaning in CMake lists.
    string(REGEX MATCHALL "${any_type}" mentions "${text}")
    foreach(mention IN LISTS mentions)
      string(REGEX MATCH "${type_key}${type_name}" ignored "${mention}")
      set(type ${CMAKE_MATCH_5})
      if(mention MATCHES "{$")
        list(APPEND defined_here ${type})
      else()
        list(APPEND declared_here "${file} declares ${type}")
      endif()
    endforeach()
  endforeach()
  foreach(declaration IN LISTS undefined)
    string(REGEX MATCH "[^ ]+$" type "${declaration}")
    if(type IN_LIST defined_here)
      message(SEND_ERROR " ${declaration}, of ${folder}/: a folder may name only its own types and "
        "those of earlier ones")
    endif()
  endforeach()
  list(APPEND defined ${defined_here})
  foreach(declaration IN LISTS declared_here)
    string(REGEX MATCH "[^ ]+$" type "${declaration}")
    if(NOT type IN_LIST defined)
      list(APPEND undefined "${declaration}")
    endif()
  endforeach()
endforeach()

set(cuda_header "^(cuda|cublas|cudnn|curand|cub/|thrust/|nvml|nvtx|nvToolsExt)|\\.cuh$")
foreach(folder IN LISTS TALLY_FOLDERS ITEMS distributed bindings command tests examples benchmarks)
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

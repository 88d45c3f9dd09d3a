# Finds CUDA, if it is wanted and there. Sets TALLY_WITH_CUDA.

set(TALLY_WITH_CUDA OFF)
if(TALLY_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    find_package(CUDAToolkit 13)
    find_path(TALLY_CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  endif()
  if(CUDAToolkit_FOUND AND TALLY_CUDNN_INCLUDE_DIR)
    set(TALLY_WITH_CUDA ON)
  endif()
endif()
message(STATUS "Tally's CUDA backend: ${TALLY_WITH_CUDA}")
if(NOT TALLY_WITH_CUDA)
  return()
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 86-real 89-real 90)
endif()
enable_language(CUDA)
if(CMAKE_VERSION VERSION_LESS 3.25.2)  # It does not know nvcc's flag, and would choose C++17.
  add_compile_options($<$<COMPILE_LANGUAGE:CUDA>:-std=c++20>)
else()
  set(CMAKE_CUDA_STANDARD 20)
endif()
set(CMAKE_CUDA_RUNTIME_LIBRARY None)

# As Tally's C++ is compiled. Only what a formula spells out is fused, as on the CPU.
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;--fmad=false>"
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers>")
# nvcc warns of every lambda with a template parameter that it cannot deduce.
add_compile_options($<$<COMPILE_LANGUAGE:CUDA>:--diag-suppress=445>)
if(TALLY_WERROR)
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings;-Xcompiler=-Werror>")
endif()

# Writes, for each top-level folder, one file with this extension that includes all its kernels.
# CMake's unity builds do not cover CUDA.
function(tally_kernel_units extension out_units)
  set(units)
  foreach(folder IN LISTS TALLY_FOLDERS)
    file(GLOB_RECURSE kernels CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/${folder}/*.cu")
    if(kernels)
      list(TRANSFORM kernels REPLACE ".+" "#include \"\\0\"\n")
      list(JOIN kernels "" text)
      set(unit "${CMAKE_CURRENT_BINARY_DIR}/kernels/${folder}.${extension}")
      file(CONFIGURE OUTPUT "${unit}" CONTENT "${text}" @ONLY)
      list(APPEND units "${unit}")
    endif()
  endforeach()
  set(${out_units} "${units}" PARENT_SCOPE)
endfunction()

# tally_sim: the library's own host objects and kernels over a simulated CUDA. Link it in place of
# tally::tally.

find_package(Boost CONFIG REQUIRED COMPONENTS context GLOBAL)

add_library(tally_sim_machine OBJECT cublas.cc cudart.cc cudart_graphs.cc cudart_streams.cc
  cudnn.cc cudnn_convolution.cc cudnn_descriptors.cc gemm.cc grid.cc imports.cc machine.cc memory.cc
  nvml.cc nvtx.cc streams.cc)
target_include_directories(tally_sim_machine PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(tally_sim_machine PRIVATE tally_internal Boost::context)
target_compile_options(tally_sim_machine PRIVATE -O1)
find_path(TALLY_NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
if(TALLY_NCCL_INCLUDE_DIR)
  target_sources(tally_sim_machine PRIVATE nccl.cc)
  target_include_directories(tally_sim_machine SYSTEM PRIVATE "${TALLY_NCCL_INCLUDE_DIR}")
endif()
tally_compile_in_units(tally_sim_machine)
# All the time goes to these two.
set_source_files_properties(gemm.cc grid.cc PROPERTIES COMPILE_OPTIONS -O3)

# The markers enclose the kernels' __shared__ variables, for grid.cc to poison.
foreach(marker shared_begin shared_end)
  file(CONFIGURE OUTPUT kernels/${marker}.cc
    CONTENT "namespace tally::sim {\nthread_local char ${marker};\n}\n")
endforeach()
tally_kernel_units(cc units)
file(CONFIGURE OUTPUT kernels/example.cc CONTENT "#include \"examples/custom_operator_cuda.cu\"\n")
list(APPEND units probes.cc "${CMAKE_CURRENT_BINARY_DIR}/kernels/example.cc")
set(markers "${CMAKE_CURRENT_BINARY_DIR}/kernels")
add_library(tally_sim_kernels OBJECT
  "${markers}/shared_begin.cc" ${units} "${markers}/shared_end.cc")
target_include_directories(tally_sim_kernels PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(tally_sim_kernels PRIVATE tally_internal)
target_compile_options(tally_sim_kernels PRIVATE -O1 -fno-strict-aliasing -Wno-unknown-pragmas
  -fsanitize=alignment -fsanitize-undefined-trap-on-error)
set_source_files_properties(${units} PROPERTIES
  COMPILE_OPTIONS "-include;${CMAKE_CURRENT_SOURCE_DIR}/prelude.h")

add_library(tally_sim INTERFACE)
target_sources(tally_sim INTERFACE ${TALLY_HOST_OBJECTS} $<TARGET_OBJECTS:tally_sim_kernels>
  $<TARGET_OBJECTS:tally_sim_machine>)
target_link_libraries(tally_sim INTERFACE tally_internal Boost::context ${CMAKE_DL_LIBS})
# The backend looks for cuBLAS, cuDNN and NVML in the program first.
target_link_options(tally_sim INTERFACE LINKER:--export-dynamic LINKER:--wrap=dlsym
  $<$<BOOL:${TALLY_SANITIZE}>:-fsanitize=${TALLY_SANITIZE}>)

# Links the objects of the executable `program` once more, on the simulator, as `program`_sim.
function(tally_add_simulated program)
  get_target_property(libraries ${program} LINK_LIBRARIES)
  list(REMOVE_ITEM libraries tally::tally tally_real_card)
  add_executable(${program}_sim $<TARGET_OBJECTS:${program}>)
  target_link_libraries(${program}_sim PRIVATE tally_sim ${libraries})
  set_target_properties(${program}_sim PROPERTIES LINKER_LANGUAGE CXX)
endfunction()

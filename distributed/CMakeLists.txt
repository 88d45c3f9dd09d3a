# tally::distributed, which trains on the ranks of an MPI job.

file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}" "${include_dir}/tally/distributed" SYMBOLIC)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
if(TALLY_WITH_CUDA)
  list(APPEND sources cuda/nccl.cc)
endif()
add_library(tally_distributed ${sources})
target_link_libraries(tally_distributed
  PUBLIC tally PRIVATE MPI::MPI_CXX $<BUILD_INTERFACE:tally_internal>)
if(TALLY_WITH_CUDA)
  # A shared libtally keeps its copy to itself. Streams and events are the driver's, so both agree.
  target_link_libraries(tally_distributed PRIVATE CUDA::cudart_static)
endif()
set_target_properties(tally_distributed PROPERTIES
  POSITION_INDEPENDENT_CODE ON UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

tally_publish(tally_distributed distributed)
if(TALLY_INSTALL)
  install(FILES data_parallel.h DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}/tally/distributed")
endif()

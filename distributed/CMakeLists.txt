# tally::distributed, which trains on the ranks of an MPI job.

file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}" "${include_dir}/tally/distributed" SYMBOLIC)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
if(TALLY_WITH_CUDA)
  list(APPEND sources cuda/nccl.cc)
endif()
add_library(tally_distributed ${sources})
add_library(tally::distributed ALIAS tally_distributed)
target_link_libraries(tally_distributed
  PUBLIC tally PRIVATE MPI::MPI_CXX $<BUILD_INTERFACE:tally_internal>)
set_target_properties(tally_distributed PROPERTIES
  EXPORT_NAME distributed
  UNITY_BUILD ON
  UNITY_BUILD_BATCH_SIZE 0
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

include(GNUInstallDirs)
install(TARGETS tally_distributed EXPORT tally-targets)
install(FILES data_parallel.h DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}/tally/distributed")

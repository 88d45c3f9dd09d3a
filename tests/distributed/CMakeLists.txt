# mpi_test starts jobs of the program `ranks`, and of the same on the CUDA simulator.

add_executable(ranks mishaps.cc ranks.cc)
target_link_libraries(ranks PRIVATE tally::distributed MPI::MPI_CXX)
tally_compile_as_tests(ranks)

add_executable(mpi_test job_test.cc)
target_link_libraries(mpi_test PRIVATE tally::tally GTest::gmock_main)
tally_compile_as_tests(mpi_test)
target_compile_definitions(mpi_test PRIVATE "TALLY_MPIRUN=\"${MPIEXEC_EXECUTABLE}\"")
add_dependencies(mpi_test ranks)
tally_discover_tests(mpi_test mpi)

if(TALLY_WITH_CUDA)
  find_path(TALLY_NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
endif()
if(TALLY_NCCL_INCLUDE_DIR)
  add_executable(ranks_sim
    ../cuda_sim/nccl.cc $<TARGET_OBJECTS:ranks> $<TARGET_OBJECTS:tally_distributed>)
  target_include_directories(ranks_sim SYSTEM PRIVATE "${TALLY_NCCL_INCLUDE_DIR}")
  target_link_libraries(ranks_sim PRIVATE tally_sim tally_test_support MPI::MPI_CXX)
  add_dependencies(mpi_test ranks_sim)
endif()

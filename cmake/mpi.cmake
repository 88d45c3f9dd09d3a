# Finds MPI, if it is wanted and there. Sets TALLY_WITH_MPI.

set(TALLY_WITH_MPI OFF)
if(TALLY_MPI)
  # Tally needs none of MPI's old C++ classes, but this choice would bind a parent project too.
  if(PROJECT_IS_TOP_LEVEL)
    set(MPI_CXX_SKIP_MPICXX ON)
  endif()
  find_package(MPI QUIET COMPONENTS CXX)
  if(MPI_CXX_FOUND)
    set(TALLY_WITH_MPI ON)
  endif()
endif()
message(STATUS "Tally's data parallelism on MPI: ${TALLY_WITH_MPI}")

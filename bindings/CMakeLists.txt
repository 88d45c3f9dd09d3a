set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")

add_subdirectory(c)
if(TALLY_WITH_JAVA)
  add_subdirectory(java)
endif()

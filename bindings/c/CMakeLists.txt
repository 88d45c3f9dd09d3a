# tally::c, a shared library that exports the functions of c_api.h and nothing else.

file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/c_api.h" "${include_dir}/tally/c_api.h" SYMBOLIC)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(tally_c SHARED ${sources})
tally_compile_in_units(tally_c)
target_include_directories(tally_c
  PUBLIC "$<BUILD_INTERFACE:${include_dir}>" PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(tally_c PRIVATE tally::tally)

set(exports "${CMAKE_CURRENT_BINARY_DIR}/exports.map")
file(CONFIGURE OUTPUT "${exports}" CONTENT "{ global: Tally*; local: *; };\n")
# Never unloaded, because its worker threads may outlive every handle.
target_link_options(tally_c PRIVATE "LINKER:--version-script=${exports},-z,nodelete")
if(TALLY_SANITIZE)
  target_link_options(tally_c INTERFACE -fsanitize=${TALLY_SANITIZE})
endif()

tally_publish(tally_c c)
if(TALLY_INSTALL)
  install(FILES c_api.h DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}/tally")
endif()

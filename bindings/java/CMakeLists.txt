# tally.jar, and libtally_jni, which it loads.

file(GLOB sources CONFIGURE_DEPENDS jni/*.cc)
add_library(tally_jni MODULE ${sources})
tally_compile_in_units(tally_jni)
target_include_directories(tally_jni PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(tally_jni PRIVATE tally::c JNI::JNI)
set_target_properties(tally_jni PROPERTIES CXX_VISIBILITY_PRESET hidden)

file(GLOB sources CONFIGURE_DEPENDS tally/*.java)
tally_add_jar(tally_java tally SOURCES ${sources})
add_dependencies(tally_java tally_jni)

# add_jar's target cannot have an alias.
add_library(tally::java INTERFACE IMPORTED GLOBAL)
set_target_properties(tally::java PROPERTIES JAR_FILE "${PROJECT_BINARY_DIR}/lib/tally.jar")
add_dependencies(tally::java tally_java)

tally_publish(tally_jni jni)
if(TALLY_INSTALL)
  install_jar(tally_java DESTINATION "${CMAKE_INSTALL_DATADIR}/java")
endif()

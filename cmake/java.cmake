# Finds a JDK, if the bindings are wanted and there is one. Sets TALLY_WITH_JAVA.

set(TALLY_WITH_JAVA OFF)
if(NOT TALLY_BUILD_BINDINGS OR TALLY_SANITIZE)  # A JVM cannot load a sanitized library.
  return()
endif()

find_package(Java 17 QUIET COMPONENTS Development)
if(Java_FOUND)
  # FindJNI knows only a few places, so point it to the JDK that javac is in.
  file(REAL_PATH "${Java_JAVAC_EXECUTABLE}" javac)
  cmake_path(SET JAVA_HOME NORMALIZE "${javac}/../..")
  find_package(JNI QUIET COMPONENTS JVM)
endif()
if(NOT Java_FOUND OR NOT JNI_FOUND)
  message(STATUS "Tally's Java binding: OFF, for lack of a JDK of version 17 or later")
  return()
endif()
set(TALLY_WITH_JAVA ON)
message(STATUS "Tally's Java binding: ON")
include(UseJava)

# Adds `target`, which compiles Java sources to lib/<name>.jar. Further arguments go to add_jar.
function(tally_add_jar target name)
  # The "try" lint objects to a ResourceScope that its block does not mention.
  set(CMAKE_JAVA_COMPILE_FLAGS --release 17 -encoding UTF-8 -Xlint:all,-try)
  list(APPEND CMAKE_JAVA_COMPILE_FLAGS -J-XX:TieredStopAtLevel=1)  # A third less CPU time.
  if(TALLY_WERROR)
    list(APPEND CMAKE_JAVA_COMPILE_FLAGS -Werror)
  endif()
  add_jar(${target} OUTPUT_NAME ${name} OUTPUT_DIR "${PROJECT_BINARY_DIR}/lib" ${ARGN})
endfunction()

target_link_libraries(bindings_test PRIVATE tally::c)
if(NOT TALLY_WITH_JAVA)
  return()
endif()

# Adds the test `name`, which runs a class of lib/<jar>.jar. With so large a young generation, the
# collector is as slow to act as in a real service, and alike on every machine.
function(tally_add_jvm_test name jar)
  set(lib "${PROJECT_BINARY_DIR}/lib")
  add_test(NAME ${name} COMMAND "${Java_JAVA_EXECUTABLE}" -Xcheck:jni -Xms256m -Xmn128m
    "-Djava.library.path=${lib}" -cp "${lib}/tally.jar:${lib}/${jar}.jar" ${ARGN})
  set_tests_properties(${name} PROPERTIES LABELS jvm TIMEOUT 300 ENVIRONMENT LC_ALL=C.UTF-8
    FAIL_REGULAR_EXPRESSION "WARNING|Exception in thread|fatal error")
endfunction()

tally_add_jar(jvm_test jvm_test SOURCES Expect.java JvmTest.java INCLUDE_JARS tally_java)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS JvmTest.java)
file(READ JvmTest.java source)
string(REGEX MATCHALL "public static void [A-Za-z]+\\(\\)" methods "${source}")
list(TRANSFORM methods REPLACE ".* ([A-Za-z]+).*" "\\1")
foreach(method IN LISTS methods)
  tally_add_jvm_test(Jvm.${method} jvm_test JvmTest ${method})
endforeach()

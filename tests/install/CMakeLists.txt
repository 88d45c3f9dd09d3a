# A project outside Tally's build. It fetches Tally from TALLY_URL if that is set, and otherwise
# finds an installed one. COMPONENTS lists the optional libraries to try, and TALLY_COMMAND is the
# path of an installed command. Run it with ctest.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES C CXX)
enable_testing()

if(DEFINED TALLY_URL)
  include(fetch_tally.cmake)
else()
  # A project that asks for the first release must find every later one.
  find_package(tally 0.1 REQUIRED COMPONENTS ${COMPONENTS})
endif()

add_executable(consumer consumer.cc)
target_link_libraries(consumer PRIVATE tally::tally)
add_test(NAME consumer COMMAND consumer)

if(TARGET tally_command)
  set(TALLY_COMMAND $<TARGET_FILE:tally_command>)
endif()
if(TALLY_COMMAND)
  include(write_model.cmake)
  write_model(net.pt2)
  add_test(NAME plan COMMAND "${TALLY_COMMAND}" plan net.pt2)
  # The weight, its gradient, and AdamW's two moments.
  set_tests_properties(plan PROPERTIES
    PASS_REGULAR_EXPRESSION "net.linear +- +4.00 KiB +4.00 KiB [^\n]* 8.00 KiB .*peak ")
endif()

if(distributed IN_LIST COMPONENTS)
  add_executable(distributed_consumer distributed_consumer.cc)
  target_link_libraries(distributed_consumer PRIVATE tally::distributed)
  include(../distributed/local_mpirun.cmake)
  tally_local_mpirun(mpirun mpirun)
  add_test(NAME distributed_consumer COMMAND ${mpirun} -n 2 $<TARGET_FILE:distributed_consumer>)
endif()

set(examples "${CMAKE_CURRENT_SOURCE_DIR}/../../examples")
if(c IN_LIST COMPONENTS)
  add_executable(c_consumer "${examples}/train_xor.c")
  target_link_libraries(c_consumer PRIVATE tally::c)
  add_test(NAME c_consumer COMMAND c_consumer)
  set_tests_properties(c_consumer PROPERTIES PASS_REGULAR_EXPRESSION "step 100  loss 0\\.00")
endif()

if(java IN_LIST COMPONENTS)
  add_test(NAME java_consumer COMMAND java -XX:TieredStopAtLevel=1
    -Djava.library.path=$<TARGET_FILE_DIR:tally::jni> -cp $<TARGET_PROPERTY:tally::java,JAR_FILE>
    "${examples}/TrainMlp.java")
  set_tests_properties(java_consumer PROPERTIES
    PASS_REGULAR_EXPRESSION "step 400  loss 0\\.00.*dense2")
endif()

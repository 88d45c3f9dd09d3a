# A project outside Tally's build, which knows only the installed package.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES C CXX)

find_package(tally REQUIRED)
add_executable(consumer consumer.cc)
target_link_libraries(consumer PRIVATE tally::tally)
if(TARGET tally::c)
  add_executable(c_consumer ../../examples/train_xor.c)
  target_link_libraries(c_consumer PRIVATE tally::c)
endif()

# A project outside Tally's build, which knows only the installed package.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

find_package(tally REQUIRED)
add_executable(consumer consumer.cc)
target_link_libraries(consumer PRIVATE tally::tally)

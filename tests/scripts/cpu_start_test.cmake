# PROGRAM, tally_bench, computes on the CPU. It must not even look for NVIDIA's libraries.

execute_process(COMMAND "${CMAKE_COMMAND}" -E env LD_DEBUG=libs "${PROGRAM}" gluon_mlp 2 0.001
  OUTPUT_VARIABLE report ERROR_VARIABLE searches COMMAND_ERROR_IS_FATAL ANY)

if(NOT searches MATCHES "find library=libc\\.so")
  message(FATAL_ERROR "The loader did not list its searches:\n${searches}")
endif()
if(searches MATCHES "find library=(lib(cublas|cudnn|cuda|nvidia)[^ ]*)")
  message(FATAL_ERROR "A program on the CPU looked for ${CMAKE_MATCH_1}")
endif()

string(JSON mebibytes GET "${report}" peak_rss_mib)
if(NOT mebibytes LESS 30)
  message(FATAL_ERROR "A program on the CPU took ${mebibytes} MiB, and may take 30")
endif()

# Spoils a copy of the published table in each way that PROGRAM must notice.

file(REMOVE_RECURSE "${WORK_DIR}")
file(COPY "${PUBLISHED_DIR}/" DESTINATION "${WORK_DIR}")
file(READ "${WORK_DIR}/gluon_sample.csv" table)
string(REPLACE [["4096","1"]] [["4096","0"]] table "${table}")
string(REPLACE [[data","640"]] [[data","644"]] table "${table}")
string(REPLACE [[in_arg:bias","512","0","4096"]] [[in_arg:bias","512","0","512"]] table "${table}")
string(REPLACE _head_grad _tail_grad table "${table}") # One row is missing, and one extra.
file(WRITE "${WORK_DIR}/gluon_sample.csv" "${table}")

execute_process(COMMAND "${PROGRAM}" "${WORK_DIR}" "${WORK_DIR}"
  RESULT_VARIABLE status OUTPUT_VARIABLE output)
if(NOT status EQUAL 1 OR NOT output MATCHES "19 rows match, 5 do not")
  message(FATAL_ERROR "Expected five mismatches and status 1, but got ${status}:\n${output}")
endif()

# Runs PROGRAM on distilgpt2's published weights, which it first downloads to MODEL.

if(NOT EXISTS "${MODEL}")
  file(DOWNLOAD https://huggingface.co/distilbert/distilgpt2/resolve/main/model.safetensors
    "${MODEL}.part" STATUS status TIMEOUT 200)
  if(NOT status MATCHES "^0;")
    file(REMOVE "${MODEL}.part")
    message("Skipped: the model could not be downloaded: ${status}")
    return()
  endif()
  file(RENAME "${MODEL}.part" "${MODEL}")
endif()
execute_process(COMMAND "${PROGRAM}" "--model=${MODEL}" COMMAND_ERROR_IS_FATAL ANY)

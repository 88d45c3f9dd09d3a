# How Tally's own code is compiled. These settings belong to Tally's directory, so a parent
# project never sees them.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

function(tally_add_cxx_options)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${ARGN}>")
endfunction()

# Option structs are filled by designated initializers that skip fields.
tally_add_cxx_options(-Wall -Wextra -Werror=switch -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  tally_add_cxx_options(-Wno-restrict)  # False alarms on "text" + std::string: GCC bug 105651.
endif()
if(TALLY_WERROR)
  tally_add_cxx_options(-Werror)
endif()

# Results must not depend on where a compiler chooses to fuse a multiplication with an addition.
tally_add_cxx_options(-ffp-contract=off -fno-math-errno)

if(TALLY_SANITIZE)
  # -O1 and line tables compile quickly, and still give readable reports.
  tally_add_cxx_options(-fsanitize=${TALLY_SANITIZE} -fno-sanitize-recover=all
    -fno-omit-frame-pointer -O1 -g1 -UNDEBUG)
  # These compile in a third of the time without optimization, and no test spends long in them.
  set(cold tally_c tally_command tally_compat tally_distributed tally_exported)
  list(JOIN cold "$<SEMICOLON>" cold)
  tally_add_cxx_options("$<$<IN_LIST:$<TARGET_PROPERTY:NAME>,${cold}>:-O0>")
endif()

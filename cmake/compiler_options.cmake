# How Tally's own code is compiled. These settings belong to Tally's directory, so a parent
# project never sees them.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

# Option structs are filled by designated initializers that skip fields.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  add_compile_options(-Wno-restrict)  # False alarms on "text" + std::string: GCC bug 105651.
endif()
if(TALLY_WERROR)
  add_compile_options(-Werror)
endif()

# Results must not depend on where a compiler chooses to fuse a multiplication with an addition.
add_compile_options(-ffp-contract=off -fno-math-errno)

if(TALLY_SANITIZE)
  # -O1 and line tables compile quickly, and still give readable reports.
  add_compile_options(-fsanitize=${TALLY_SANITIZE} -fno-sanitize-recover=all
    -fno-omit-frame-pointer -O1 -g1 -UNDEBUG)
endif()

# `cmake --install` gives a package for find_package(tally) that works from any prefix.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(TARGETS tally EXPORT tally-targets INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")

# The headers are listed while installing, so that editing one does not rerun CMake.
configure_file(cmake/install_headers.cmake.in install_headers.cmake @ONLY)
install(SCRIPT "${PROJECT_BINARY_DIR}/install_headers.cmake")

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/tally")
install(EXPORT tally-targets NAMESPACE tally:: DESTINATION "${package_dir}")
get_target_property(library_type tally TYPE)
configure_file(cmake/tally-config.cmake.in package/tally-config.cmake @ONLY)
write_basic_package_version_file(package/tally-config-version.cmake COMPATIBILITY SameMinorVersion)
install(DIRECTORY "${PROJECT_BINARY_DIR}/package/" DESTINATION "${package_dir}")

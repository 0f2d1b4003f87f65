# Installs the headers, and a package config for find_package(scant).
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(scant_config_dir "${CMAKE_INSTALL_DATADIR}/cmake/scant")

install(DIRECTORY include/scant DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(FILES LICENSE DESTINATION "${CMAKE_INSTALL_DATADIR}/doc/scant")

set_target_properties(scant_scant PROPERTIES EXPORT_NAME scant)
install(TARGETS scant_scant EXPORT scant-targets INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(EXPORT scant-targets NAMESPACE scant:: DESTINATION "${scant_config_dir}")

configure_package_config_file(cmake/scant-config.cmake.in scant-config.cmake
  INSTALL_DESTINATION "${scant_config_dir}" NO_SET_AND_CHECK_MACRO)
# Before 1.0 a minor release may break its callers.
write_basic_package_version_file(scant-config-version.cmake COMPATIBILITY SameMinorVersion ARCH_INDEPENDENT)
install(FILES "${PROJECT_BINARY_DIR}/scant-config.cmake" "${PROJECT_BINARY_DIR}/scant-config-version.cmake"
  cmake/scant-cuda.cmake cmake/scant-pcre2.cmake DESTINATION "${scant_config_dir}")

# Sets scant_header_version from core/config.hpp, the one place that holds the version.
set(scant_config_header "${CMAKE_CURRENT_LIST_DIR}/../include/scant/core/config.hpp")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${scant_config_header}")

file(STRINGS "${scant_config_header}" scant_header_version REGEX "^#define SCANT_VERSION_(MAJOR|MINOR|PATCH) ")
list(TRANSFORM scant_header_version REPLACE "^.* " "")
list(JOIN scant_header_version "." scant_header_version)

add_executable(scant_quickstart quickstart.cpp)
target_link_libraries(scant_quickstart PRIVATE scant::scant scant_warnings)

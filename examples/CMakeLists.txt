add_executable(scant_quickstart quickstart.cpp)
target_link_libraries(scant_quickstart PRIVATE scant::scant scant_warnings)

if(TARGET scant::io)
  add_executable(scant_demo demo/main.cpp demo/measure.cpp demo/model.cpp demo/report.cpp)
  target_link_libraries(scant_demo PRIVATE scant::io scant_warnings Threads::Threads)
endif()

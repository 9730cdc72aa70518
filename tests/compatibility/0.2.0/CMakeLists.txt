# A user's project, written against release 0.2.0. Nothing in this folder may change.
cmake_minimum_required(VERSION 3.25)
project(written_for_0_2_0 LANGUAGES CXX)
if(NOT TARGET lacuna::lacuna)
  find_package(lacuna 0.2 REQUIRED)
endif()

foreach(name checkpoints ranks serving)
  add_executable(${name}_0.2.0 ${name}.cc)
  target_link_libraries(${name}_0.2.0 PRIVATE lacuna::lacuna)
  set_target_properties(${name}_0.2.0 PROPERTIES OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endforeach()

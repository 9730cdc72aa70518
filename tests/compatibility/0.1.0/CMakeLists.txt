# A user's project, written against release 0.1.0. Nothing in this folder may change.
cmake_minimum_required(VERSION 3.25)
project(written_for_0_1_0 LANGUAGES CXX)
if(NOT TARGET lacuna::lacuna)
  find_package(lacuna 0.1 REQUIRED)
endif()

function(released_program name)
  add_executable(${name}_0.1.0 ${name}.cc)
  target_link_libraries(${name}_0.1.0 PRIVATE ${ARGN})
  set_target_properties(${name}_0.1.0 PROPERTIES OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endfunction()

released_program(checkpoints lacuna::optim lacuna::io)
released_program(graphs lacuna::graph lacuna::ops lacuna::autodiff lacuna::optim lacuna::io)
released_program(own_names lacuna::lacuna)
released_program(ranks lacuna::optim lacuna::distributed)

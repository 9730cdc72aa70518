# Each links lacuna::lacuna alone, and so sees only the public headers.
foreach(example custom_op matrix_factorisation two_tower)
  add_executable(${example} ${example}.cc)
  target_link_libraries(${example} PRIVATE lacuna::lacuna)
  set_target_properties(${example} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
endforeach()

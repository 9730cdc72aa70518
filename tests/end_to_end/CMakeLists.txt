find_package(nlohmann_json REQUIRED)

lacuna_test(end_to_end LINKS nlohmann_json::nlohmann_json
  SOURCES
    classes_test.cc compatibility_test.cc containers_test.cc endings_test.cc examples_test.cc fields_test.cc
    mpirun_test.cc network_test.cc options_test.cc pictures_test.cc pipes_test.cc plan_test.cc predict_test.cc public_data_test.cc
    plain_text_test.cc rank_streams_test.cc recommend_test.cc resume_test.cc
    serving_test.cc sharded_test.cc stopping_test.cc stragglers_test.cc stream_test.cc train_test.cc)
add_executable(ending ending.cc)
add_executable(with_defaults with_defaults.cc)
target_link_libraries(with_defaults PRIVATE lacuna::lacuna)
set_target_properties(ending with_defaults PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(ending PRIVATE lacuna::lacuna hwy::hwy)
add_dependencies(end_to_end_test ending with_defaults lacuna_cli lacuna-click-log)
list(JOIN mpirun " " mpirun_command)
target_compile_definitions(end_to_end_test PRIVATE
  LACUNA_MPIRUN="${mpirun_command}"
  LACUNA_RECOVERY_FLAG="${recovery_flag}"
  LACUNA_COMMAND="$<TARGET_FILE:lacuna_cli>"
  LACUNA_CLICK_LOG="$<TARGET_FILE:lacuna-click-log>"
  LACUNA_ENDING="$<TARGET_FILE:ending>"
  LACUNA_WITH_DEFAULTS="$<TARGET_FILE:with_defaults>"
  LACUNA_EXAMPLES="${PROJECT_BINARY_DIR}/examples"
  LACUNA_RELEASES="${PROJECT_SOURCE_DIR}/tests/compatibility"
  LACUNA_RELEASED_PROGRAMS="${PROJECT_BINARY_DIR}/tests/compatibility"
  LACUNA_VERSION="${PROJECT_VERSION}"
  LACUNA_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")

find_package(nlohmann_json REQUIRED)

lacuna_test(end_to_end LINKS nlohmann_json::nlohmann_json
  SOURCES
    examples_test.cc mpirun_test.cc pictures_test.cc plan_test.cc predict_test.cc public_data_test.cc resume_test.cc
    stragglers_test.cc train_test.cc)
add_dependencies(end_to_end_test lacuna_cli lacuna-click-log)
list(JOIN mpirun " " mpirun_command)
target_compile_definitions(end_to_end_test PRIVATE
  LACUNA_MPIRUN="${mpirun_command}"
  LACUNA_RECOVERY_FLAG="${recovery_flag}"
  LACUNA_COMMAND="$<TARGET_FILE:lacuna_cli>"
  LACUNA_CLICK_LOG="$<TARGET_FILE:lacuna-click-log>"
  LACUNA_EXAMPLES="${PROJECT_BINARY_DIR}/examples"
  LACUNA_VERSION="${PROJECT_VERSION}"
  LACUNA_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")

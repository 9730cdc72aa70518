find_package(GTest REQUIRED)
include(GoogleTest)

# One GoogleTest program, NAME_test, each of whose tests is known to ctest.
function(lacuna_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINKS")
  add_executable(${name}_test ${arg_SOURCES})
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  # The tests' own code does little work, and optimising GoogleTest's macros would double the build.
  target_compile_options(${name}_test PRIVATE -O0)
  lacuna_use_private_headers(${name}_test)
  target_link_libraries(${name}_test PRIVATE lacuna::lacuna GTest::gmock_main ${arg_LINKS})
  gtest_discover_tests(${name}_test NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 300)
endfunction()

add_subdirectory(io)
add_subdirectory(end_to_end)

find_package(GTest REQUIRED)
find_package(MPI REQUIRED COMPONENTS CXX)
include(GoogleTest)

# Open MPI refuses root, and more ranks than cores, unless told. All traffic stays on loopback. It never frees what it
# allocates at start, so there is no leak check under it.
set(mpirun env ASAN_OPTIONS=detect_leaks=0 ${MPIEXEC_EXECUTABLE} --allow-run-as-root --oversubscribe
  --mca pml ob1 --mca btl_tcp_if_include lo)
execute_process(COMMAND ${MPIEXEC_EXECUTABLE} --version OUTPUT_VARIABLE mpirun_version)
set(recovery_flag "--with-ft ulfm")
if(mpirun_version MATCHES "\\) 4\\.")
  set(recovery_flag --enable-recovery)
endif()

# One GoogleTest program, NAME_test, each of whose tests is known to ctest, but for those that need mpirun.
function(lacuna_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINKS")
  add_executable(${name}_test ${arg_SOURCES})
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  # The tests' own code does little work, and optimising GoogleTest's macros, or checking them for undefined
  # behaviour, would double the build.
  target_compile_options(${name}_test PRIVATE -O0 -fno-sanitize=undefined)
  target_compile_definitions(${name}_test PRIVATE LACUNA_IS_SANITIZED=$<IF:$<CONFIG:Sanitize>,true,false>)
  lacuna_use_private_headers(${name}_test)
  target_link_libraries(${name}_test PRIVATE lacuna::lacuna GTest::gmock_main ${arg_LINKS})
  gtest_discover_tests(${name}_test TEST_FILTER -UnderMpirun* NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 300 LABELS ${name})
endfunction()

find_package(hwy REQUIRED)
# These folders share a program, since GoogleTest takes longer to compile and to lint than the tests of any one.
lacuna_test(core LINKS hwy::hwy
  SOURCES
    autodiff/aggregation_test.cc autodiff/gradients_test.cc
    graph/graph_test.cc graph/passes_test.cc graph/picture_test.cc graph/sharing_test.cc graph/sorting_test.cc
    graph/surroundings_test.cc
    ops/batch_norm_test.cc ops/embedding_test.cc ops/fusion_test.cc ops/layer_cases.cc
    ops/layer_cases_test.cc ops/numerics_test.cc ops/op_cases.cc
    ops/op_cases_test.cc ops/products_test.cc ops/ragged_test.cc
    ops/retrieval_test.cc ops/sampling_test.cc ops/shape_errors_test.cc
    ops/stored_graph_test.cc ops/tiles_test.cc
    optim/metrics_test.cc optim/non_finite_test.cc optim/optimizers_test.cc optim/precision_test.cc
    optim/reference_test.cc)
target_compile_definitions(core_test PRIVATE LACUNA_GRAPH_SAMPLES="${CMAKE_CURRENT_SOURCE_DIR}/fuzz/seeds/graph"
  LACUNA_OPS_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/ops/fixtures")
if(LACUNA_WITH_ONNX)
  find_package(Protobuf REQUIRED)
  find_package(ONNX REQUIRED)
  target_sources(core_test PRIVATE ops/onnx_test.cc)
  target_link_libraries(core_test PRIVATE lacuna::onnx onnx)
endif()
# By itself, so that it can be built for ThreadSanitizer without the rest.
lacuna_test(scheduler
  SOURCES graph/growth_test.cc graph/random_graphs_test.cc graph/runtime_test.cc graph/store_test.cc)
add_subdirectory(compatibility)
add_subdirectory(distributed)
add_subdirectory(io)
add_subdirectory(models)
add_subdirectory(end_to_end)
add_subdirectory(fuzz EXCLUDE_FROM_ALL)

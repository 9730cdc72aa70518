set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
set(CMAKE_UNITY_BUILD OFF)

# The README's program is built as it stands there.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md)
file(READ ${PROJECT_SOURCE_DIR}/README.md readme)
string(REGEX MATCH "```cpp\n([^`]*)```" block "${readme}")
file(CONFIGURE OUTPUT readme.cc @ONLY
  CONTENT "// NOLINTBEGIN(misc-use-internal-linkage)\n${CMAKE_MATCH_1}// NOLINTEND(misc-use-internal-linkage)\n")

# Each links lacuna::lacuna alone, and so sees only the public headers.
add_custom_target(examples)
foreach(source
    attention.cc coded_training.cc custom_op.cc daily_deltas.cc dlrm.cc experts.cc language_model.cc lightgcn.cc
    matrix_factorization.cc own_loop.cc pictures.cc sasrec.cc sparse_allreduce.cc two_tower.cc word2vec.cc
    ${CMAKE_CURRENT_BINARY_DIR}/readme.cc)
  cmake_path(GET source STEM example)
  add_executable(${example} ${source})
  target_link_libraries(${example} PRIVATE lacuna::lacuna)
  add_dependencies(examples ${example})
endforeach()

# A service that only predicts links less.
add_executable(scorer scorer.cc)
target_link_libraries(scorer PRIVATE lacuna::serving)
add_dependencies(examples scorer)

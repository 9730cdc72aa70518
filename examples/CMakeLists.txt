set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
set(CMAKE_UNITY_BUILD OFF)

# Writes a page's programs as they stand there, one to each of the files that follow.
function(programs_of page)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${page})
  file(READ ${PROJECT_SOURCE_DIR}/${page} rest)
  foreach(name IN LISTS ARGN)
    string(REGEX MATCH "```cpp\n([^`]*)```(.*)" block "${rest}")
    set(rest "${CMAKE_MATCH_2}")
    file(CONFIGURE OUTPUT ${name} @ONLY
      CONTENT "// NOLINTBEGIN(misc-use-internal-linkage)\n${CMAKE_MATCH_1}// NOLINTEND(misc-use-internal-linkage)\n")
  endforeach()
endfunction()
programs_of(README.md readme.cc)
programs_of(docs/start.md mine.cc serve.cc)

# Each links lacuna::lacuna alone, and so sees only the public headers.
add_custom_target(examples)
foreach(source
    attention.cc coded_training.cc custom_op.cc daily_deltas.cc dlrm.cc experts.cc language_model.cc lightgcn.cc
    matrix_factorization.cc own_loop.cc pictures.cc sasrec.cc sparse_allreduce.cc two_tower.cc word2vec.cc
    ${CMAKE_CURRENT_BINARY_DIR}/readme.cc ${CMAKE_CURRENT_BINARY_DIR}/mine.cc)
  cmake_path(GET source STEM example)
  add_executable(${example} ${source})
  target_link_libraries(${example} PRIVATE lacuna::lacuna)
  add_dependencies(examples ${example})
endforeach()

# A service that only predicts links less.
foreach(source scorer.cc ${CMAKE_CURRENT_BINARY_DIR}/serve.cc)
  cmake_path(GET source STEM example)
  add_executable(${example} ${source})
  target_link_libraries(${example} PRIVATE lacuna::serving)
  add_dependencies(examples ${example})
endforeach()

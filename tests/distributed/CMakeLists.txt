lacuna_test(distributed LINKS MPI::MPI_CXX hwy::hwy
  SOURCES
    batch_norm_test.cc checkpointer_test.cc code_test.cc coded_test.cc erasure_code_test.cc failures_test.cc group_files_test.cc
    groups_test.cc keyed_test.cc layers_test.cc ../ops/layer_cases.cc partitions_test.cc precision_test.cc profile_test.cc random_graphs_test.cc
    sharded_checkpoint_test.cc sharded_test.cc sparse_allreduce_test.cc split_reading_test.cc step_time_test.cc
    training_test.cc written_rows_test.cc)

function(lacuna_mpirun_test suite ranks medium)
  add_test(NAME ${suite}.${ranks}Ranks.${medium}
    COMMAND ${mpirun} --mca btl self,${medium} -np ${ranks} $<TARGET_FILE:distributed_test> --gtest_filter=${suite}.*)
  set_tests_properties(${suite}.${ranks}Ranks.${medium} PROPERTIES TIMEOUT 300)
endfunction()

# vader is Open MPI's shared memory.
foreach(medium vader tcp)
  foreach(ranks 2 3 4)
    lacuna_mpirun_test(UnderMpirun ${ranks} ${medium})
  endforeach()
endforeach()
lacuna_mpirun_test(UnderMpirunWithExit 2 vader)
lacuna_mpirun_test(UnderMpirunWithItsOwnMpi 4 vader)

lacuna_test(io SOURCES checkpoint_test.cc dataset_test.cc reading_test.cc)

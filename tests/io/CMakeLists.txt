lacuna_test(io SOURCES checkpoint_test.cc reading_test.cc)

find_package(LibArchive REQUIRED)

lacuna_test(io LINKS LibArchive::LibArchive PkgConfig::xxhash
  SOURCES
    arrow_test.cc bags_test.cc canonical_test.cc partial_load_test.cc checkpoint_test.cc
    checkpointer_test.cc dataset_test.cc delta_test.cc file_test.cc guessing_test.cc
    keyed_test.cc labels_test.cc loading_test.cc pretrained_test.cc reading_test.cc row_paths_test.cc safetensors_test.cc
    stored_schemas_test.cc damaged_archives_test.cc unpacking_test.cc vectors_test.cc)
target_compile_definitions(io_test PRIVATE LACUNA_IO_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures"
  LACUNA_READS_PARQUET=$<IF:$<BOOL:${LACUNA_WITH_PARQUET}>,true,false>)

find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)
lacuna_test(models
  SOURCES candidates_test.cc defaults_test.cc explain_test.cc
    checkpoints_test.cc continuing_test.cc fork_test.cc model_files_test.cc pack_test.cc precision_test.cc predictor_test.cc ranking_test.cc
    moving_data_test.cc network_test.cc scores_test.cc spellings_test.cc strangers_test.cc
    histories_test.cc keyed_epochs_test.cc sequences_test.cc stopping_test.cc
    stream_endings_test.cc stream_test.cc training_test.cc
  LINKS nlohmann_json::nlohmann_json PkgConfig::xxhash ZLIB::ZLIB)
target_compile_definitions(models_test PRIVATE LACUNA_MODEL_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")

find_package(nlohmann_json REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET GLOBAL libxxhash)
find_library(LACUNA_CSV_LIBRARY csv REQUIRED)

lacuna_library(io
  PUBLIC_HEADERS checkpoint.h
  SOURCES
    archive.cc cell_values.cc checkpoint.cc csv.cc file.cc safetensors.cc schema.cc schema_file.cc text.cc
    text_table.cc vocabulary.cc
  USES lacuna::graph
  LINKS nlohmann_json::nlohmann_json PkgConfig::xxhash ${LACUNA_CSV_LIBRARY})

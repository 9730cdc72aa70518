find_package(nlohmann_json REQUIRED)
find_package(TBB REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET GLOBAL libxxhash)
find_library(LACUNA_CSV_LIBRARY csv REQUIRED)

lacuna_library(io
  PUBLIC_HEADERS checkpoint.h dataset.h
  SOURCES
    archive.cc cell_values.cc checkpoint.cc csv.cc dataset.cc encoding.cc epoch.cc file.cc labels.cc parsed_block.cc
    reading.cc safetensors.cc schema.cc schema_file.cc schema_plan.cc sparse_text.cc spool.cc text.cc text_source.cc
    vocabulary.cc
  USES lacuna::graph
  LINKS nlohmann_json::nlohmann_json PkgConfig::xxhash TBB::tbb ZLIB::ZLIB ${LACUNA_CSV_LIBRARY})

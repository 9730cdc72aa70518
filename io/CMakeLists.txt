find_package(nlohmann_json REQUIRED)
find_package(TBB REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET GLOBAL libxxhash)
pkg_check_modules(graphviz REQUIRED IMPORTED_TARGET GLOBAL libgvc)
find_library(LACUNA_CSV_LIBRARY csv REQUIRED)

lacuna_library(io
  PUBLIC_HEADERS checkpoint.h dataset.h picture.h trace.h
  SOURCES
    archive.cc cell_values.cc checkpoint.cc csv.cc dataset.cc encoding.cc epoch.cc file.cc labels.cc parsed_block.cc
    picture.cc reading.cc safetensors.cc schema.cc schema_file.cc schema_plan.cc sparse_text.cc spool.cc text.cc
    text_source.cc trace.cc vocabulary.cc
  USES lacuna::graph
  LINKS nlohmann_json::nlohmann_json PkgConfig::graphviz PkgConfig::xxhash TBB::tbb ZLIB::ZLIB ${LACUNA_CSV_LIBRARY})
# Graphviz's headers define macros with everyday names.
set_source_files_properties(picture.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

find_package(BZip2 REQUIRED)
find_package(ICU REQUIRED COMPONENTS uc)
find_package(LibArchive REQUIRED)
find_package(LibLZMA REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(TBB REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(zstd REQUIRED IMPORTED_TARGET GLOBAL libzstd)
pkg_check_modules(graphviz REQUIRED IMPORTED_TARGET GLOBAL libgvc)
find_library(LACUNA_CSV_LIBRARY csv REQUIRED)

# Text, features and checkpoints. It is a library of its own so that a program that draws nothing needs no Graphviz.
lacuna_library(data
  PUBLIC_HEADERS arrow.h checkpoint.h dataset.h interrupt.h plain_text.h stream_reader.h
  SOURCES
    file.cc file_hash.cc interrupt.cc mapping.cc noticeboard.cc output.cc write_once.cc
    checkpoint/archive.cc checkpoint/background_save.cc checkpoint/chain.cc checkpoint/chain_writer.cc
    checkpoint/checkpointer.cc checkpoint/conversion.cc checkpoint/delta_names.cc checkpoint/folder.cc
    checkpoint/listed_rows.cc checkpoint/loading.cc checkpoint/meetings.cc checkpoint/model_files.cc
    checkpoint/narrow_tensors.cc checkpoint/npy.cc
    checkpoint/pretrained.cc checkpoint/replacing.cc checkpoint/row_sources.cc checkpoint/safetensors.cc
    checkpoint/saving.cc checkpoint/shards.cc checkpoint/stored_variables.cc checkpoint/user_data.cc
    checkpoint/writer_lock.cc
    parse/bags.cc parse/block_encoding.cc parse/block_pipeline.cc parse/column_guess.cc parse/file_layout.cc
    parse/later_cells.cc parse/parsed_block.cc parse/row_sieve.cc parse/schema_plan.cc parse/source.cc parse/streaming.cc
    parse/table_parsing.cc parse/unknown_values.cc parse/vector_cells.cc
    rows/batches.cc rows/dataset.cc rows/encoding.cc rows/epoch.cc rows/file_parts.cc rows/file_reader.cc rows/fitting.cc
    rows/keyed_schema.cc rows/merging.cc rows/reading.cc rows/row_cache.cc rows/row_stream.cc rows/row_times.cc rows/split_reading.cc
    rows/spool.cc rows/stored_rows.cc rows/stream_reader.cc
    schema/buckets.cc schema/canonical.cc schema/first_recipe.cc schema/labels.cc schema/number_sample.cc
    schema/scaling.cc schema/schema.cc schema/schema_checkpoint.cc schema/schema_file.cc schema/vocabulary.cc
    tables/arrow_cells.cc tables/arrow_table.cc tables/arrow_type.cc tables/data_table.cc tables/table_source.cc
    tables/value_text.cc
    text/byte_layer.cc text/byte_source.cc text/cell_values.cc text/csv.cc text/csv_head.cc text/dates.cc
    text/decoders.cc text/folders.cc text/lines.cc text/plain_text.cc text/sparse_text.cc text/text.cc
    text/text_source.cc text/unpacker.cc text/word2vec.cc text/words.cc
  USES lacuna::graph
  LINKS
    BZip2::BZip2 ICU::uc LibArchive::LibArchive LibLZMA::LibLZMA nlohmann_json::nlohmann_json PkgConfig::xxhash
    PkgConfig::zstd TBB::tbb ZLIB::ZLIB ${LACUNA_CSV_LIBRARY})
target_compile_definitions(lacuna_data PRIVATE LACUNA_VERSION="${PROJECT_VERSION}")
# Most cells are a few bytes long, so a call into the shared xxHash would cost as much as the hash.
set_source_files_properties(schema/vocabulary.cc PROPERTIES COMPILE_DEFINITIONS XXH_INLINE_ALL SKIP_UNITY_BUILD_INCLUSION ON)
if(LACUNA_WITH_PARQUET)
  find_package(Parquet REQUIRED)
  target_sources(lacuna_data PRIVATE tables/parquet.cc)
  target_link_libraries(lacuna_data PRIVATE Parquet::parquet_shared)
  set_source_files_properties(tables/parquet.cc tables/data_table.cc PROPERTIES
    COMPILE_DEFINITIONS LACUNA_WITH_PARQUET SKIP_UNITY_BUILD_INCLUSION ON)
endif()

lacuna_library(io
  PUBLIC_HEADERS picture.h trace.h
  SOURCES render/picture.cc render/trace.cc
  USES lacuna::data
  LINKS nlohmann_json::nlohmann_json PkgConfig::graphviz)
# Graphviz's headers define macros with everyday names.
set_source_files_properties(render/picture.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

find_package(nlohmann_json REQUIRED)
# oneDNN's own CMake package would ask for OpenCL's headers.
find_path(LACUNA_ONEDNN_HEADERS oneapi/dnnl/dnnl.h REQUIRED)
find_library(LACUNA_ONEDNN dnnl REQUIRED)

lacuna_library(ops
  PUBLIC_HEADERS embedding.h layers.h losses.h math.h nn.h ragged.h sampling.h shape.h stored_graph.h
  SOURCES
    dense/batch_norm.cc dense/broadcast.cc dense/gemm.cc dense/id_arithmetic.cc dense/layers.cc dense/matmul.cc
    dense/norm.cc dense/normalize.cc dense/product_fusion.cc dense/reduce.cc dense/shape.cc
    dense/strides.cc dense/top_k.cc dense/window.cc
    embedding/bag_lookup.cc embedding/fused_lookups.cc embedding/id_groups.cc embedding/ids.cc embedding/last_ids.cc
    embedding/lookup.cc embedding/merge.cc embedding/retrieval.cc embedding/retrieval_losses.cc embedding/rows.cc
    embedding/sampling.cc embedding/slices.cc embedding/sum_by_id.cc embedding/top_rows.cc
    ragged/moves.cc ragged/segments.cc
    simd/dispatch.cc simd/onednn.cc simd/onednn_library.cc
    stored/records.cc stored/registry.cc stored/sources.cc stored/stored_graph.cc
  SIMD_SOURCES
    dense/arithmetic.cc dense/dropout.cc dense/losses.cc dense/reduce_kernels.cc dense/softmax.cc dense/unary.cc
    embedding/log_sum_exp.cc ragged/attention.cc ragged/gru.cc ragged/sums.cc
    simd/packing.cc simd/product.cc simd/row_sums.cc simd/rows.cc
  USES lacuna::graph
  LINKS nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

# The library is loaded on first use (simd/onednn_library.h), under the name that lasts for a major version.
file(STRINGS ${LACUNA_ONEDNN_HEADERS}/oneapi/dnnl/dnnl_version.h onednn_major REGEX "define DNNL_VERSION_MAJOR")
string(REGEX MATCH "[0-9]+" onednn_major "${onednn_major}")
cmake_path(GET LACUNA_ONEDNN PARENT_PATH onednn_folder)
target_compile_definitions(lacuna_ops PRIVATE
  LACUNA_ONEDNN_FOLDER="${onednn_folder}" LACUNA_ONEDNN_LIBRARY="libdnnl.so.${onednn_major}")
target_include_directories(lacuna_ops SYSTEM PRIVATE ${LACUNA_ONEDNN_HEADERS})
set(LACUNA_ONEDNN_PACKAGE libdnnl${onednn_major} PARENT_SCOPE)

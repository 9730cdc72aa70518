find_package(nlohmann_json REQUIRED)

lacuna_library(ops
  PUBLIC_HEADERS embedding.h layers.h losses.h math.h nn.h sampling.h shape.h stored_graph.h
  SOURCES
    dense/batch_norm.cc dense/broadcast.cc dense/gemm.cc dense/matmul.cc dense/norm.cc dense/normalize.cc dense/reduce.cc
    dense/shape.cc dense/strides.cc dense/top_k.cc dense/window.cc
    embedding/bag_lookup.cc embedding/fused_lookups.cc embedding/id_groups.cc embedding/ids.cc embedding/last_ids.cc
    embedding/lookup.cc embedding/merge.cc embedding/retrieval.cc embedding/rows.cc embedding/sampling.cc
    embedding/slices.cc embedding/sum_by_id.cc embedding/top_rows.cc
    simd/dispatch.cc
    stored/records.cc stored/registry.cc stored/sources.cc stored/stored_graph.cc
  SIMD_SOURCES
    dense/arithmetic.cc dense/dropout.cc dense/losses.cc dense/reduce_kernels.cc dense/softmax.cc dense/unary.cc
    simd/product.cc simd/rounded_product.cc simd/row_sums.cc simd/rows.cc
  USES lacuna::graph
  LINKS nlohmann_json::nlohmann_json)

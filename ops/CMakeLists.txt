lacuna_library(ops
  PUBLIC_HEADERS embedding.h layers.h losses.h math.h nn.h sampling.h shape.h
  SOURCES
    bag_lookup.cc broadcast.cc chain.cc fused_lookups.cc gemm.cc id_groups.cc ids.cc last_ids.cc lookup.cc
    matmul.cc merge.cc norm.cc normalize.cc rows.cc sampling.cc shape.cc simd/dispatch.cc slices.cc sum_by_id.cc top_k.cc
  SIMD_SOURCES
    arithmetic.cc dropout.cc losses.cc reduce.cc simd/product.cc simd/row_sums.cc simd/rows.cc softmax.cc unary.cc
  USES lacuna::graph)

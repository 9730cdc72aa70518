find_package(ONNX REQUIRED)
# Newer versions of ONNX find protobuf themselves, and give their targets a prefix.
if(NOT TARGET protobuf::libprotobuf)
  find_package(Protobuf REQUIRED)
endif()

# A library of its own, so that no other links protobuf.
lacuna_library(onnx
  PUBLIC_HEADERS onnx.h
  SOURCES
    onnx/columns.cc onnx/dense_rules.cc onnx/embedding_rules.cc onnx/onnx_file.cc onnx/onnx_graph.cc
    onnx/ragged_rules.cc onnx/saved_model.cc onnx/spellings.cc onnx/tables.cc onnx/translation.cc onnx/utf8.cc
  USES lacuna::serving
  LINKS $<IF:$<TARGET_EXISTS:ONNX::onnx_proto>,ONNX::onnx_proto,onnx_proto> protobuf::libprotobuf)
target_compile_definitions(lacuna_onnx PRIVATE LACUNA_VERSION="${PROJECT_VERSION}")
# It spells every value of every column. Higher levels would take much longer to compile, for little gain.
target_compile_options(lacuna_onnx PRIVATE $<$<CONFIG:Release>:-O1>)

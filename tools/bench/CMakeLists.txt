find_package(CLI11 REQUIRED)
# For the raw allgather that the sparse allreduce is measured against.
find_package(MPI REQUIRED COMPONENTS CXX)

add_executable(lacuna-bench
  accuracy.cc aggregation.cc allreduce.cc chain.cc coded.cc keyed.cc load.cc main.cc network.cc output.cc ranks.cc
  read.cc sasrec.cc saving.cc serve.cc step.cc top_k.cc workloads.cc ../click_log/rows.cc)
lacuna_use_private_headers(lacuna-bench)
target_link_libraries(lacuna-bench PRIVATE lacuna::lacuna CLI11::CLI11 MPI::MPI_CXX PkgConfig::xxhash)
# CLI11 is slow to optimise, and parsing flags is not measured.
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0)

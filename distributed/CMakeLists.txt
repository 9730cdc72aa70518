set(MPI_CXX_SKIP_MPICXX ON CACHE BOOL "Lacuna uses MPI's C interface")
find_package(MPI REQUIRED COMPONENTS CXX)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

lacuna_library(distributed
  PUBLIC_HEADERS allreduce.h world.h
  SOURCES
    collectives.cc link.cc liveness.cc message.cc mpi_transport.cc peers.cc
    pass/agreement.cc pass/bundling.cc pass/data_parallel.cc pass/exchange.cc pass/placement.cc
    sparse/cost.cc sparse/dense.cc sparse/merging.cc sparse/rows.cc sparse/sparse_allreduce.cc
  SIMD_SOURCES sparse/bfloat16.cc
  USES lacuna::ops
  LINKS MPI::MPI_CXX PkgConfig::xxhash)

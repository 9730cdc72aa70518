find_package(MPI REQUIRED COMPONENTS CXX)
find_package(Eigen3 REQUIRED NO_MODULE)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

lacuna_library(distributed
  PUBLIC_HEADERS allreduce.h code.h coded.h world.h
  SOURCES
    collectives.cc gather_profile.cc hardware.cc launcher.cc link.cc liveness.cc message.cc mpi_transport.cc peers.cc
    transfer.cc watchdog.cc
    coding/code.cc coding/design.cc coding/group_code.cc coding/replies.cc
    pass/agreement.cc pass/bundling.cc pass/coded.cc pass/coded_rounds.cc pass/data_parallel.cc pass/exchange.cc
    pass/placement.cc pass/shares.cc pass/snapshot.cc pass/subsets.cc
    sparse/cost.cc sparse/dense.cc sparse/merging.cc sparse/rows.cc sparse/sparse_allreduce.cc
    star/backlog.cc star/coordinator.cc star/worker.cc
  SIMD_SOURCES sparse/bfloat16.cc
  USES lacuna::ops
  LINKS Eigen3::Eigen MPI::MPI_CXX PkgConfig::xxhash)

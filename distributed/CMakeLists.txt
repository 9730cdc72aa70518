find_package(MPI REQUIRED COMPONENTS CXX)
find_package(Eigen3 REQUIRED NO_MODULE)
pkg_check_modules(isal REQUIRED IMPORTED_TARGET libisal)

lacuna_library(distributed
  PUBLIC_HEADERS allreduce.h code.h coded.h sharded.h step_time.h world.h
  SOURCES
    coded/coded.cc coded/coded_rounds.cc coded/snapshot.cc coded/step_time.cc coded/subsets.cc
    coded/codes/code.cc coded/codes/design.cc coded/codes/group_code.cc coded/codes/replies.cc
    coded/protocol/backlog.cc coded/protocol/coded_protocol.cc coded/protocol/coordinator.cc coded/protocol/worker.cc
    collectives/collectives.cc collectives/cost.cc collectives/dense.cc collectives/merging.cc collectives/rows.cc
    collectives/sparse_sum.cc
    data_parallel/batch_shares.cc data_parallel/data_parallel.cc data_parallel/steps.cc
    groups/erasure_code.cc groups/group_protocol.cc groups/groups.cc groups/job_folders.cc groups/journal.cc
    groups/leaving.cc groups/member.cc groups/membership.cc groups/pieces.cc groups/post.cc groups/quorum.cc
    groups/replica.cc groups/speaker.cc
    placement/agreement.cc placement/bundling.cc placement/conversions.cc placement/exchange.cc placement/placement.cc
    placement/shares.cc
    sharded/fetching.cc sharded/pooling.cc sharded/scattering.cc sharded/searching.cc sharded/shard_pass.cc
    sharded/sharded.cc sharded/table_placement.cc sharded/table_uses.cc sharded/vote.cc
    transport/launcher.cc transport/link.cc transport/liveness.cc transport/mpi_transport.cc
    transport/transfer.cc transport/watchdog.cc
    world/communication_thread.cc world/exit_hook.cc world/gather_profile.cc world/guarded_link.cc world/hardware.cc
    world/job.cc world/sparse_allreduce.cc world/world.cc world/world_protocol.cc world/world_ranks.cc
    world/world_state.cc
  USES lacuna::ops
  LINKS Eigen3::Eigen MPI::MPI_CXX PkgConfig::isal)

find_package(hwy REQUIRED)
find_package(TBB REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET GLOBAL libxxhash)

lacuna_library(graph
  PUBLIC_HEADERS error.h graph.h init.h op.h op_settings.h tensor.h type.h picture/picture.h profile/profile.h
    runtime/runtime.h system/team.h
  SOURCES
    graph.cc init.cc node.cc op.cc settings.cc sources.cc type.cc
    passes/fusion.cc passes/passes.cc passes/program.cc passes/regions.cc
    picture/diagram.cc picture/dot.cc picture/folding.cc picture/repeated_scopes.cc picture/text.cc
    profile/costs.cc profile/timeline.cc
    runtime/compiled_step.cc runtime/constant_folding.cc runtime/diagnosis.cc runtime/executable.cc runtime/feeds.cc
    runtime/frame.cc runtime/key_resolution.cc
    runtime/memory_plan.cc runtime/order.cc runtime/pass_log.cc runtime/region.cc
    runtime/runtime.cc runtime/scheduler.cc runtime/tile_runner.cc runtime/weights.cc runtime/workspace.cc
    store/changed_rows.cc store/edit_log.cc store/image.cc store/kept_keys.cc store/kept_rows.cc store/key_index.cc
    store/keyed_rows.cc store/layout.cc store/precision.cc store/sharded_rows.cc store/snapshot.cc store/store.cc
    system/crew.cc system/digest.cc system/effort.cc system/fork.cc system/sorting.cc
    system/buffer.cc system/limits.cc system/message.cc system/per_thread.cc system/ranks.cc system/threads.cc
  LINKS hwy::hwy_contrib PkgConfig::xxhash TBB::tbb ${CMAKE_DL_LIBS})

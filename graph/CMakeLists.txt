find_package(TBB REQUIRED)

lacuna_library(graph
  PUBLIC_HEADERS error.h graph.h init.h op.h print.h tensor.h type.h runtime/runtime.h
  SOURCES
    graph.cc init.cc node.cc op.cc print.cc sources.cc type.cc
    passes/fusion.cc passes/passes.cc passes/program.cc
    runtime/buffer.cc runtime/compiled_step.cc runtime/feeds.cc runtime/frame.cc runtime/memory_plan.cc
    runtime/order.cc runtime/runtime.cc runtime/scheduler.cc runtime/state.cc runtime/threads.cc
  LINKS TBB::tbb)

lacuna_library(optim
  PUBLIC_HEADERS metrics.h optimizers.h schedule.h
  SOURCES auc.cc clipping.cc guards.cc metrics.cc optimizer.cc schedule.cc update_ops.cc
  SIMD_SOURCES adagrad.cc adam.cc ftrl.cc sgd.cc
  USES lacuna::autodiff)

lacuna_library(autodiff
  PUBLIC_HEADERS gradient_check.h gradients.h
  SOURCES aggregation.cc gradient_check.cc gradients.cc
  USES lacuna::ops)

// All of Lacuna's public interface. Names in `lacuna::detail` are not part of it, nor is a function that takes one.
#pragma once

#include <lacuna/autodiff/gradient_check.h>
#include <lacuna/autodiff/gradients.h>
#include <lacuna/distributed/allreduce.h>
#include <lacuna/distributed/coded.h>
#include <lacuna/distributed/step_time.h>
#include <lacuna/graph/graph.h>
#include <lacuna/graph/op.h>
#include <lacuna/graph/picture/picture.h>
#include <lacuna/graph/profile/profile.h>
#include <lacuna/graph/runtime/runtime.h>
#include <lacuna/io/checkpoint.h>
#include <lacuna/io/dataset.h>
#include <lacuna/io/picture.h>
#include <lacuna/io/trace.h>
#include <lacuna/ops/embedding.h>
#include <lacuna/ops/layers.h>
#include <lacuna/ops/losses.h>
#include <lacuna/ops/math.h>
#include <lacuna/ops/nn.h>
#include <lacuna/ops/sampling.h>
#include <lacuna/ops/shape.h>
#include <lacuna/optim/metrics.h>
#include <lacuna/optim/optimizers.h>

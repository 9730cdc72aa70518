// All of Lacuna's public interface, but for ONNX export, which is in <lacuna/interop/onnx.h>. Names in
// `lacuna::detail` are not part of it, nor is a function that takes one.
#pragma once

#include <lacuna/autodiff/gradient_check.h>
#include <lacuna/autodiff/gradients.h>
#include <lacuna/distributed/allreduce.h>
#include <lacuna/distributed/coded.h>
#include <lacuna/distributed/sharded.h>
#include <lacuna/distributed/step_time.h>
#include <lacuna/graph/graph.h>
#include <lacuna/graph/op.h>
#include <lacuna/graph/picture/picture.h>
#include <lacuna/graph/profile/profile.h>
#include <lacuna/graph/runtime/runtime.h>
#include <lacuna/io/arrow.h>
#include <lacuna/io/checkpoint.h>
#include <lacuna/io/dataset.h>
#include <lacuna/io/interrupt.h>
#include <lacuna/io/picture.h>
#include <lacuna/io/plain_text.h>
#include <lacuna/io/trace.h>
#include <lacuna/models/command.h>
#include <lacuna/models/drawing.h>
#include <lacuna/models/embeddings.h>
#include <lacuna/models/option_names.h>
#include <lacuna/models/predictor.h>
#include <lacuna/models/training.h>
#include <lacuna/ops/embedding.h>
#include <lacuna/ops/layers.h>
#include <lacuna/ops/losses.h>
#include <lacuna/ops/math.h>
#include <lacuna/ops/nn.h>
#include <lacuna/ops/sampling.h>
#include <lacuna/ops/shape.h>
#include <lacuna/ops/stored_graph.h>
#include <lacuna/optim/metrics.h>
#include <lacuna/optim/optimizers.h>

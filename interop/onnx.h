// Writing graphs and ready-made models as ONNX files. Link `lacuna::onnx`, which is no part of `lacuna::lacuna`.
#pragma once

#include <lacuna/graph/runtime/runtime.h>

#include <string>
#include <vector>

namespace lacuna::interop {

/// What an ONNX file takes and gives.
struct OnnxSummary {
  struct Port {
    std::string name{};
    /// For example "float32[batch, 8]".
    std::string type{};
    /// What the values mean. It may be empty.
    std::string meaning{};
  };

  /// The summary as lines of text for a person.
  std::string describe() const;

  std::vector<Port> inputs{};
  std::vector<Port> outputs{};
  /// Past 2 GB, the path of the file that holds the weights. That file must stay beside the model, under its name.
  std::string data_file{};
};

struct OnnxOptions {
  /// One name for each fetch. By default an output has the name of its node.
  std::vector<std::string> output_names{};
};

/// Writes the evaluation step that computes `fetches`, with the Runtime's current weights. No thread may change the
/// weights meanwhile. The inputs are the feeds that the fetches need, and symbolic lengths such as the batch size stay
/// symbolic. The write is atomic.
///
/// Throws an Error that names the op or the table, for an op of your own and for a table of a sharded Runtime.
OnnxSummary save_onnx(const Runtime& runtime, const std::vector<Value>& fetches, const std::string& path,
                      const OnnxOptions& options = {});

/// `lacuna export --format onnx`: writes the model that `models::Predictor::load(model)` would load. The inputs are raw
/// columns, except that a hashed model takes the ids of an `io::Batch`. The output is the prediction. The model of a
/// stream is refused.
OnnxSummary save_model_as_onnx(const std::string& model, const std::string& path);

}  // namespace lacuna::interop

// A saved model, from its columns to its predictions.
#include <fmt/format.h>
#include <lacuna/interop/onnx.h>
#include <lacuna/models/predictor.h>

#include <limits>

#include "interop/onnx/columns.h"
#include "interop/onnx/onnx_file.h"
#include "io/file.h"
#include "io/rows/stored_rows.h"
#include "io/text/text.h"
#include "models/file/model_archive.h"
#include "models/ranking/catalog.h"

namespace lacuna::interop {
namespace {

void add_result(OnnxGraph& onnx, const Name& values, const models::Model::Output& output,
                const models::ModelFile& file) {
  // The first output has the same name in every model.
  OnnxGraph::Port port{output.label == 0 ? "prediction" : output.name, Element::FLOAT32, output.value.shape(), {}};
  if (!output.label) return onnx.add_output(onnx.add("Identity", {values}), port);
  const io::LabelColumn label = detail::DatasetAccess::data(file.schema())->labels()[*output.label];
  if (label.task == io::Task::REGRESSION) {
    port.meaning = "the predicted label";
    return onnx.add_output(onnx.add("Mul", {values, onnx.number(static_cast<float>(file.spec().scale))}), port);
  }
  if (label.task == io::Task::BINARY) {
    port.meaning = "the probability of " + io::quote(label.classes.positive);
    return onnx.add_output(onnx.sigmoid(values), port);
  }
  port.meaning = "the probabilities of";
  for (const std::string& name : label.classes.all) port.meaning += ' ' + io::quote(name);
  onnx.add_output(onnx.add("Softmax", {values}), port);
}

OnnxSummary save_labelled(const models::ModelFile& file, const std::string& path) {
  const models::Model model = file.model();
  Runtime runtime(model.graph, {.threads = 1});
  file.load_weights(runtime);

  OnnxGraph onnx;
  Translation translation(onnx, runtime);
  const bool hashes = file.schema().is_hashed();
  if (!hashes) give_columns(translation, model, *detail::DatasetAccess::data(file.schema()));
  std::vector<Value> fetches(model.outputs.size());
  std::ranges::transform(model.outputs, fetches.begin(), &models::Model::Output::value);
  const std::vector<Parts> results = translation.translate(fetches);
  for (size_t i = 0; i < results.size(); ++i) add_result(onnx, results[i].main, model.outputs[i], file);
  if (hashes) {
    std::string& meaning = onnx.inputs[0].meaning;
    meaning += meaning.empty() ? "" : "; ";
    meaning += "hashed ids, as io::Dataset gives them, since ONNX cannot hash a column's values";
  }
  return write_onnx(std::move(onnx), path);
}

/// Stores the whole vector of each user and item, with its features added. The last vector is for an unknown id.
OnnxSummary save_ranking(const models::Predictor& predictor, const std::string& path) {
  OnnxGraph onnx;
  const int64_t width = std::ssize(predictor.user_vector(""));
  std::array<Name, 2> members, vectors;
  for (const models::Side side : models::kSides) {
    const io::ColumnFeature& column = detail::DatasetAccess::data(predictor.schema())->columns[side];
    const auto write = [&predictor, &column, side, width](const OnnxGraph::Sink& sink) {
      constexpr size_t kFloatsAtOnce = 1 << 18;
      std::vector<float> floats;
      const auto append = [&](const std::vector<float>& row) { floats.insert(floats.end(), row.begin(), row.end()); };
      for (int32_t member = 0; member < column.values.size(); ++member) {
        append(side == models::USERS ? predictor.user_vector(column.values[member])
                                     : predictor.item_vector(column.values[member]));
        if (floats.size() < kFloatsAtOnce) continue;
        sink(std::as_bytes(std::span(floats)));
        floats.clear();
      }
      append(side == models::USERS ? predictor.user_vector("") : std::vector<float>(width));
      sink(std::as_bytes(std::span(floats)));
    };
    members[side] = add_id_column(onnx, column);
    const Name all = onnx.add_initializer({fmt::format("/{}_vectors", models::kSideNames[side]),
                                           Element::FLOAT32,
                                           {column.values.size() + 1, width},
                                           write});
    vectors[side] = onnx.add("Gather", {all, members[side]});
  }
  const Name scores = onnx.sum(onnx.add("Mul", {vectors[models::USERS], vectors[models::ITEMS]}), {1});
  const Name is_unknown = onnx.add("Less", {members[models::ITEMS], onnx.integer(0)});
  onnx.add_output(onnx.where(is_unknown, onnx.number(-std::numeric_limits<float>::infinity()), scores),
                  {"prediction", Element::FLOAT32, {Dim::batch()}, "the pair's score; -infinity for an unknown item"});
  return write_onnx(std::move(onnx), path);
}

}  // namespace

OnnxSummary save_model_as_onnx(const std::string& model, const std::string& path) {
  if (io::same_file(model, path)) throw models::OptionError(path + " is the model itself; give {.out} another name");
  models::refuse_overwriting("{.out} ", path, io::Output::ONNX);
  const models::ModelFile file(model);
  if (file.schema().is_keyed()) {
    throw Error(
        model +
        ": its tables cannot be exported to ONNX, because a model trained with {.stream} or {.keyed} finds its rows "
        "by hashing, which ONNX cannot do");
  }
  if (file.schema().is_hashed() && file.spec().network)
    throw Error(model +
                ": a network trained with {.hash_rows} cannot be exported to ONNX, which cannot hash its columns");
  return file.schema().task() == io::Task::RANKING ? save_ranking(models::Predictor::load(model), path)
                                                   : save_labelled(file, path);
}

}  // namespace lacuna::interop

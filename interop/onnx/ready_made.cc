// The ready-made models, from their inputs to their predictions.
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

namespace lacuna::interop {
namespace {

void add_prediction(OnnxGraph& onnx, const Name& outputs, const models::ModelFile& file) {
  const io::Schema& schema = file.schema();
  OnnxGraph::Port port{"prediction", Element::FLOAT32, {Dim::batch()}, "the predicted label"};
  if (schema.task() == io::Task::REGRESSION)
    return onnx.add_output(onnx.add("Mul", {outputs, onnx.number(static_cast<float>(file.spec().scale))}), port);
  if (schema.task() == io::Task::BINARY) {
    port.meaning = "the probability of " + io::quote(schema.positive_label());
    return onnx.add_output(onnx.sigmoid(outputs), port);
  }
  port.shape.emplace_back(std::ssize(schema.classes()));
  port.meaning = "the probabilities of";
  for (const std::string& name : schema.classes()) port.meaning += ' ' + io::quote(name);
  onnx.add_output(onnx.add("Softmax", {outputs}), port);
}

OnnxSummary save_labelled(const models::ModelFile& file, const std::string& path) {
  const models::Model model(file.spec(), file.schema());
  Runtime runtime(model.graph, {.threads = 1});
  file.load_weights(runtime);
  OnnxGraph onnx;
  Translation translation(onnx, runtime);
  const bool hashes = file.schema().is_hashed();
  if (!hashes) {
    const EncodedColumns columns = add_columns(onnx, *detail::DatasetAccess::data(file.schema()));
    if (model.ids) translation.give(model.ids, columns.ids);
    if (model.bags) translation.give(model.bags, columns.bags);
    for (size_t i = 0; i < model.separate_bags.size(); ++i)
      translation.give(model.separate_bags[i], columns.separate_bags[i]);
  }
  add_prediction(onnx, translation.translate({model.outputs})[0].main, file);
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
  const int64_t width = predictor.file().spec().dim;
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
    throw Error(model +
                ": table \"weights\" cannot be exported to ONNX, because a model trained with {.stream} finds its rows "
                "by hashing, which ONNX cannot do");
  }
  return file.schema().task() == io::Task::RANKING ? save_ranking(models::Predictor::load(model), path)
                                                   : save_labelled(file, path);
}

}  // namespace lacuna::interop

// `lacuna predict` and `lacuna recommend`.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <lacuna/models/predictor.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "commands.h"
#include "console.h"
#include "flag_names.h"

namespace lacuna::cli {
namespace {

void print_note(const std::string& note) { print_progress("note: " + with_flag_names(note)); }

}  // namespace

void note_if_unfinished(const models::ModelFile& file, const std::string& path) {
  if (file.is_finished()) return;
  print_progress(fmt::format("note: {} is from a run that has not finished{}", path,
                             file.is_packed() ? "" : "; `train --resume` goes on with it"));
}

void predict(const PredictOptions& options) {
  const models::Predictor predictor =
      models::Predictor::load(options.model, options.features, {options.threads, print_note});
  note_if_unfinished(predictor.file(), options.model);
  if (const std::string& positive = predictor.schema().positive_label();
      predictor.schema().task() == io::Task::BINARY && positive != "1")
    print_progress("note: a prediction is the probability of " + in_quotes(positive));
  // The header waits for the first prediction, so that a file that is refused at its top prints nothing.
  std::string lines = "prediction";
  Names names(options.is_raw);
  std::vector<std::string> classes;
  for (const std::string& name : predictor.schema().classes())
    lines += ',' + classes.emplace_back(names.cell(name, ','));
  lines += '\n';
  const auto print = [&](std::span<const double> predictions) {
    for (const size_t width = std::max<size_t>(1, classes.size()); !predictions.empty();
         predictions = predictions.subspan(width)) {
      const std::span<const double> row = predictions.first(width);
      if (!classes.empty()) lines += classes[std::ranges::max_element(row) - row.begin()] + ',';
      fmt::format_to(std::back_inserter(lines), "{:.9g}\n", fmt::join(row, ","));
    }
    print_data(std::exchange(lines, {}));
  };
  predictor.predict_files(options.data, print, {options.threads, print_note});
  print_data(lines);
}

void recommend(RecommendOptions options) {
  constexpr size_t kBytesAtOnce = 1 << 16;
  options.files.on_note = print_note;
  options.queries.all = options.queries.ids.empty() && options.queries.files.empty();
  const models::Predictor predictor = models::Predictor::load(options.model, options.features, options.files);
  note_if_unfinished(predictor.file(), options.model);
  std::string lines = options.queries.similar_items ? "item,similar,score\n" : "user,item,score\n";
  Names names(options.is_raw);
  const auto print = [&](std::string_view id, std::span<const models::Recommendation> best) {
    const std::string first = names.cell(id, ',');
    for (const auto& [item, score] : best)
      fmt::format_to(std::back_inserter(lines), "{},{},{:.7g}\n", first, names.cell(item, ','), score);
    if (lines.size() >= kBytesAtOnce) print_data(std::exchange(lines, {}));
  };
  predictor.recommend_each(options.queries, print, options.files);
  print_data(lines);
}

}  // namespace lacuna::cli

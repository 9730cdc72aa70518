// `lacuna predict`, `lacuna explain` and `lacuna recommend`.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <lacuna/models/predictor.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <iterator>
#include <utility>

#include "commands.h"
#include "console.h"
#include "flag_names.h"

namespace lacuna::cli {
namespace {

void print_note(const std::string& note) { print_progress("note: " + with_flag_names(note)); }

/// All of them, if there are no names.
std::vector<models::Output> outputs_named(const std::vector<std::string>& names,
                                          const std::vector<models::Output>& all) {
  std::vector<models::Output> chosen;
  for (const std::string& name : names) {
    const auto found = std::ranges::find(all, name, &models::Output::name);
    if (found == all.end()) {
      std::vector<std::string> known;
      for (const models::Output& output : all) known.push_back(in_quotes(output.name));
      throw models::OptionError(fmt::format("--outputs: {} is not one of {}", in_quotes(name), fmt::join(known, ", ")));
    }
    chosen.push_back(*found);
  }
  return names.empty() ? all : chosen;
}

/// Each cell is followed by a comma. The only output of a model is not called by its name.
std::string header_of(const models::Output& output, bool is_named, Names& names) {
  std::string cells;
  const auto add = [&](const std::string& cell) { cells += names.cell(cell, ',') + ','; };
  const std::string name = is_named ? output.name : "prediction";
  if (output.width == 1 || !output.classes.empty()) {
    add(name);
    for (const std::string& label : output.classes) add(is_named ? fmt::format("{}_{}", name, label) : label);
  } else {
    for (int64_t i = 1; i <= output.width; ++i) add(fmt::format("{}_{}", name, i));
  }
  return cells;
}

/// Each is followed by a comma.
void append_cells(std::span<const double> numbers, std::string& lines) {
  for (const double number : numbers) {
    std::array<char, 32> text{};
    lines.append(text.begin(), std::to_chars(text.begin(), text.end(), number, std::chars_format::general, 9).ptr) +=
        ',';
  }
}

void print_importance(const models::Predictor& predictor, const ExplainOptions& options, Names& names) {
  std::string lines =
      predictor.schema().task() == io::Task::REGRESSION ? "column,rmse_increase\n" : "column,log_loss_increase\n";
  for (const auto& [column, increase] :
       predictor.importance(options.data, options.picture, {options.threads, print_note}))
    lines += fmt::format("{},{:.6g}\n", names.cell(column, ','), increase);
  print_data(lines);
}

void note_positive_labels(const io::Schema& schema, bool is_named) {
  std::vector<io::Schema::Label> labels = schema.more_labels();
  labels.insert(labels.begin(), {schema.label(), schema.task(), schema.positive_label(), {}});
  for (const io::Schema::Label& label : labels) {
    if (label.task != io::Task::BINARY || label.positive_label == "1") continue;
    print_progress(fmt::format("note: {} is the probability of {}", is_named ? in_quotes(label.label) : "a prediction",
                               in_quotes(label.positive_label)));
  }
}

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
  std::vector<models::Output> outputs = outputs_named(options.outputs, predictor.outputs());
  const bool is_named = outputs.size() > 1 || !options.outputs.empty();
  note_positive_labels(predictor.schema(), is_named);
  // The header waits for the first prediction, so that a file that is refused at its top prints nothing.
  std::string lines;
  Names names(options.is_raw);
  for (models::Output& output : outputs) {
    lines += header_of(output, is_named, names);
    for (std::string& label : output.classes) label = names.cell(label, ',');
  }
  lines.back() = '\n';
  const auto print = [&](const models::Outputs& results) {
    std::vector<std::span<const double>> left;
    for (const models::Output& output : outputs) left.emplace_back(results.at(output.name));
    while (!left[0].empty()) {
      for (size_t i = 0; i < outputs.size(); ++i) {
        const std::span<const double> row = left[i].first(outputs[i].width);
        left[i] = left[i].subspan(row.size());
        if (!outputs[i].classes.empty()) lines += outputs[i].classes[std::ranges::max_element(row) - row.begin()] + ',';
        append_cells(row, lines);
      }
      lines.back() = '\n';
    }
    print_data(std::exchange(lines, {}));
  };
  predictor.predict_outputs(options.data, print, {options.threads, print_note});
  print_data(lines);
}

void explain(const ExplainOptions& options) {
  const models::Predictor predictor = models::Predictor::load(options.model, {}, {options.threads, print_note});
  note_if_unfinished(predictor.file(), options.model);
  Names names(options.is_raw);
  if (options.is_importance) return print_importance(predictor, options, names);
  const std::vector<std::string> columns = predictor.explained_columns(), &classes = predictor.schema().classes();
  note_positive_labels(predictor.schema(), !predictor.schema().more_labels().empty());
  std::string lines;
  for (std::string own : {"prediction", "probability", "base"}) {
    if (own == "probability" && classes.empty()) continue;
    while (std::ranges::count(columns, own) > 0) own += '_';
    lines += own + ',';
  }
  for (const std::string& column : columns) lines += names.cell(column, ',') + ',';
  lines.back() = '\n';
  const auto print = [&](const models::Explanation& rows) {
    for (size_t row = 0; row < rows.bases.size(); ++row) {
      if (!classes.empty()) lines += names.cell(classes[rows.classes[row]], ',') + ',';
      append_cells(std::array{rows.predictions[row], rows.bases[row]}, lines);
      append_cells(std::span(rows.parts).subspan(row * columns.size(), columns.size()), lines);
      lines.back() = '\n';
    }
    print_data(std::exchange(lines, {}));
  };
  predictor.explain(options.data, print, {options.threads, print_note});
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

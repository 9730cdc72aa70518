// The commands and their options. An empty path is a file that was not asked for.
#pragma once

#include <lacuna/models/drawing.h>
#include <lacuna/models/predictor.h>
#include <lacuna/models/training.h>

#include <optional>
#include <string>
#include <vector>

namespace lacuna::cli {

struct PredictOptions {
  std::string model;
  std::vector<std::string> data;
  /// Empty for all.
  std::vector<std::string> outputs;
  int threads = 0;
  models::FeatureFiles features;
  bool is_raw = false;
};

struct ExplainOptions {
  std::string model;
  std::vector<std::string> data;
  bool is_importance = false;
  std::string picture;
  int threads = 0;
  bool is_raw = false;
};

struct RecommendOptions {
  std::string model;
  models::Queries queries;
  models::FeatureFiles features;
  models::FileOptions files;
  bool is_raw = false;
};

struct ExportOptions {
  std::string model;
  /// `weights` or `factors`; by default the factors, if there are any.
  std::string table;
  std::string column;
  /// `tsv`, `word2vec` or `onnx`.
  std::string format = "tsv";
  /// For `onnx`.
  std::string out;
  bool is_raw = false;
};

struct PlanOptions {
  /// What is given beside it replaces what is fitted to it.
  std::string report;
  std::optional<int> workers;
  std::optional<double> t1;
  std::optional<double> rate1;
  std::optional<double> t2;
  std::optional<double> rate2;
  std::optional<double> growth;
  int most_load = 16;
};

/// `ignores_schema_flags` says that the user gave flags about columns that a resumed model has settled.
void train(std::string_view program, const models::TrainOptions& options, bool ignores_schema_flags);
void eval(std::string_view program, const models::EvaluateOptions& options);
void predict(const PredictOptions& options);
void explain(const ExplainOptions& options);
void recommend(RecommendOptions options);
void pack(const std::string& model, const std::string& out, const models::PackOptions& options);
void export_table(const ExportOptions& options);
void export_onnx(const ExportOptions& options);
void draw_graph(const models::DrawOptions& options);
void plan(const PlanOptions& options);

void note_if_unfinished(const models::ModelFile& file, const std::string& path);

}  // namespace lacuna::cli

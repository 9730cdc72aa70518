// The commands and their options. An empty path is a file that was not asked for.
#pragma once

#include <lacuna/autodiff/gradients.h>
#include <lacuna/distributed/allreduce.h>
#include <lacuna/distributed/coded.h>
#include <lacuna/graph/error.h>
#include <lacuna/graph/picture/picture.h>
#include <lacuna/io/dataset.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace lacuna::cli {

/// Options that contradict each other, whatever the files hold.
class UsageError : public Error {
 public:
  using Error::Error;
};

/// What is not given has a default or, when resuming, the value in the model.
struct TrainOptions {
  bool is_coded() const { return stragglers || reduction; }
  distributed::CodedOptions coded_options() const {
    return {.stragglers = stragglers.value_or(0), .reduction = reduction.value_or(1)};
  }
  distributed::AllreduceOptions allreduce_options() const {
    return {.algorithm = allreduce.value_or(distributed::Algorithm::AUTO), .batches = distributed::Batches::PER_RANK};
  }

  std::vector<std::string> data;
  std::vector<std::string> test;
  std::string out;
  std::string report;
  std::string graph;
  std::string curves;
  std::string trace;
  std::optional<int64_t> trace_steps;
  std::string resume;
  std::optional<int64_t> checkpoint_every;

  io::SchemaOptions schema;
  /// Whether any flag but --label went into it.
  bool has_schema_flags = false;
  std::optional<std::string> model;
  std::optional<int64_t> dim;

  std::optional<std::string> optimizer;
  std::optional<double> learning_rate;
  std::optional<double> l2;
  std::optional<int64_t> epochs;
  std::optional<int64_t> batch_size;
  std::optional<uint64_t> seed;
  int threads = 0;
  std::optional<AggregationMethod> aggregation_method;

  std::optional<distributed::Algorithm> allreduce;
  std::optional<int> stragglers;
  std::optional<int> reduction;
  distributed::WorldOptions world;
};

struct GraphOptions {
  /// A model file, or none.
  std::string model;
  std::string out;
  std::string stage = "final";
  PictureOptions picture;
  std::optional<int> ranks;
  /// Only the flags that shape the step.
  TrainOptions training;
  bool has_task = false;
};

struct ExportOptions {
  std::string model;
  /// `weights` or `factors`; by default the factors, if there are any.
  std::string table;
  std::string column;
  /// `tsv` or `word2vec`.
  std::string format = "tsv";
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

/// Returns the exit status, having printed the cause of a failed run: under mpirun, one rank prints for all.
int train(const TrainOptions& options);
void predict(const std::string& model_path, const std::vector<std::string>& data_paths);
void export_table(const ExportOptions& options);
void draw_graph(const GraphOptions& options);
void plan(const PlanOptions& options);

}  // namespace lacuna::cli

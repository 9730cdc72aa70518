// The commands and their options. An empty path is a file that was not asked for.
#pragma once

#include <lacuna/autodiff/gradients.h>
#include <lacuna/distributed/allreduce.h>
#include <lacuna/distributed/coded.h>
#include <lacuna/graph/error.h>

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

struct TrainOptions {
  bool is_coded() const { return stragglers || reduction; }

  std::string data;
  std::string test;
  std::string out;
  std::string report;
  std::string graph;

  std::string label;
  std::vector<std::string> columns;
  std::vector<std::string> ignore;
  std::vector<std::string> numeric;
  std::vector<std::string> categorical;
  bool cross = false;

  std::string model = "linear";
  std::optional<int64_t> dim;

  std::string optimizer = "adagrad";
  std::optional<double> learning_rate;
  std::optional<int64_t> epochs;
  std::optional<int64_t> batch_size;
  uint64_t seed = 0;
  int threads = 0;
  AggregationMethod aggregation_method = AggregationMethod::DEFAULT;

  std::optional<distributed::Algorithm> allreduce;
  std::optional<int> stragglers;
  std::optional<int> reduction;
  distributed::WorldOptions world;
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
void predict(const std::string& model_path, const std::string& data_path);
void plan(const PlanOptions& options);

}  // namespace lacuna::cli

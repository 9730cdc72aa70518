// The commands and their options. An empty path is a file that was not asked for.
#pragma once

#include <lacuna/autodiff/gradients.h>
#include <lacuna/distributed/allreduce.h>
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

  distributed::AllreduceOptions allreduce;
  distributed::WorldOptions world;
};

/// Returns the exit status, having printed the cause of a failed run: under mpirun, one rank prints for all.
int train(const TrainOptions& options);
void predict(const std::string& model_path, const std::string& data_path);

}  // namespace lacuna::cli

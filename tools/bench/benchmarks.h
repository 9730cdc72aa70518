// The benchmarks of `lacuna-bench`, and how they print.
#pragma once

#include <lacuna/graph/graph.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace lacuna::bench {

struct CodedSettings {
  std::string data;
  std::string label = "ACTION";
  int steps = 100;
  int delay_ms = 150;
  int most_load = 5;
  /// "coordinator" or "groups". Empty for both.
  std::string only;
};

struct StepSettings {
  std::vector<std::string> workloads{"linear", "mf",  "bags",   "deep", "fm",     "skipgram",
                                     "towers", "din", "sasrec", "dlrm", "autoint"};
  std::string optimizer = "adagrad";
  /// In place of each workload's own.
  std::optional<int64_t> width{};
  int64_t times_batch = 1;
  int64_t times_rows = 1;
  int64_t times_tables = 1;
  bool fuse = true;
  bool bfloat16 = false;
  bool keyed = false;
  Table::Precision table_precision = Table::Precision::FLOAT32;
  bool dump = false;
  bool profile = false;
  std::string trace{};
};

struct ServeSettings {
  /// If empty, a model is trained on a generated log.
  std::string model;
  std::string data;
  int rounds = 5;
  bool candidates = false;
};

struct RanksSettings {
  std::vector<std::string> workloads{"bags", "deep"};
  std::vector<std::string> strategies{"allreduce", "sharded"};
  int rounds = 20;
};

struct ReadSettings {
  std::string data;
  std::string label;
  bool header = true;
  int rounds = 3;
};

struct TopKSettings {
  int64_t users = 100'000;
  int64_t items = 100'000;
  int64_t width = 64;
  int64_t k = 10;
  int64_t excluded = 0;
  int rounds = 3;
};

struct SasrecSettings {
  std::string histories;
  int rounds = 5;
};

struct KeyedSettings {
  std::vector<std::string> workloads{"mf", "bags", "deep"};
  int64_t rows = 50'000'000;
  int64_t width = 16;
  bool expires = false;
};

struct SavingSettings {
  int64_t rows = 4'000'000;
  int64_t epochs = 4;
  double seconds = 2;
  int rounds = 3;
};

struct Settings {
  int threads = 0;
  bool json = false;
  bool sweep = false;
  CodedSettings coded;
  StepSettings step;
  ServeSettings serve;
  RanksSettings ranks;
  ReadSettings read;
  TopKSettings top_k;
  SasrecSettings sasrec;
  KeyedSettings keyed;
  SavingSettings saving;
  int64_t checkpoint_mib = 1024;
};

/// Names and words are the benchmark's own, and hold nothing that JSON would need escaped.
struct Field {
  std::string name;
  std::variant<std::string, int64_t, double> value;
};
using Line = std::vector<Field>;

/// As a table or, with `json`, as one object a line.
void print(const std::vector<Line>& lines, const Settings& settings);

template <class Work>
double milliseconds(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

double median(std::vector<double> values);

/// The time and peak memory of a training step of some typical models.
std::vector<Line> step(const Settings& settings);
std::vector<std::string> step_workloads();
std::vector<std::string> step_optimizers();

/// An epoch of a Network, and of the same graph in a loop that is written by hand.
std::vector<Line> network(const Settings& settings);
/// A training step with keyed tables and with fixed ones, in turns.
std::vector<Line> keyed_steps(const Settings& settings);
/// The slowest step and the memory of a keyed table that grows.
std::vector<Line> growth(const Settings& settings);
/// The bytes and the time of a delta after a hundredth of the rows have changed, beside those of a full save.
std::vector<Line> delta(const Settings& settings);

/// The time and planned memory of each aggregation method, on 64 terms of 4 MiB.
std::vector<Line> aggregation(const Settings& settings);

/// Each sparse allreduce, and a raw allgather, on the ranks of this job. Only rank 0 gets the lines.
std::vector<Line> allreduce(const Settings& settings);

/// A training step under each strategy, beside one on a single thread. Only rank 0 gets the lines.
std::vector<Line> ranks(const Settings& settings);

/// The time to parse a file on the ranks of this job, beside the time on one. Only rank 0 gets the line.
std::vector<Line> read(const Settings& settings);

/// Training with each gradient code, and with allreduce, on the ranks of this job. Only rank 0 gets the lines.
std::vector<Line> coded(const Settings& settings);

/// The worst decoding error of the polynomial and the grouped code, with float32 messages.
std::vector<Line> accuracy(const Settings& settings);

/// A Predictor's latency and throughput, from lines of text to predictions.
std::vector<Line> serve(const Settings& settings);

/// The time and peak memory to find each user's best items.
std::vector<Line> top_k(const Settings& settings);

/// An epoch of SASRec on a file of histories. Without one, what a long history adds to a step.
std::vector<Line> sasrec_epochs(const Settings& settings);

/// A run that saves all the time, and one that does not, in turns.
std::vector<Line> saving(const Settings& settings);

/// The time to load a checkpoint, beside the time to read and hash its file.
std::vector<Line> load(const Settings& settings);

/// The time to differentiate, compile and run chains of growing length.
std::vector<Line> chain(const Settings& settings);

}  // namespace lacuna::bench

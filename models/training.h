// Training and measuring a ready-made model, from files to a saved model. `lacuna train` and `lacuna eval` are these
// two functions, and docs/command-line.md describes each option under its flag.
#pragma once

#include <lacuna/autodiff/gradients.h>
#include <lacuna/distributed/allreduce.h>
#include <lacuna/models/model.h>
#include <lacuna/models/model_file.h>
#include <lacuna/models/report.h>

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lacuna::models {

/// The names that files and messages use, in the order of AggregationMethod.
inline constexpr std::array<std::string_view, 4> kAggregationNames{"default", "add_n", "tree", "experimental_tree"};

inline constexpr int64_t kDefaultMaxRows = 10'000'000;
inline constexpr double kDefaultMaxBadShare = 0.01;

/// An option that is not set gets a default that suits the data or, when resuming, the value in the model. Leave a path
/// empty if you do not want that file.
struct TrainOptions {
  std::vector<std::string> data{};
  /// Rows to measure the finished model on. They never steer training.
  std::vector<std::string> test{};
  /// The label, the task and the columns. A resumed model keeps its own.
  io::SchemaOptions schema{};

  /// AUTO by default. That is LINEAR wherever no trial can choose, and FM for a ranking.
  std::optional<ModelType> model{};
  std::optional<int64_t> dim{};
  std::optional<OptimizerType> optimizer{};
  std::optional<double> learning_rate{};
  std::optional<double> l2{};
  /// If `epochs` is not set, a trial model is trained on most of the rows. Its loss on the remaining rows then chooses
  /// the number of epochs.
  std::optional<int64_t> epochs{};
  std::optional<int64_t> batch_size{};
  std::optional<uint64_t> seed{};
  std::optional<AggregationMethod> aggregation_method{};
  /// Zero means one for each core.
  int threads = 0;

  /// Where to save the model.
  std::string out{};
  /// If set, the model is also saved to `out` each time this many steps have run.
  std::optional<int64_t> checkpoint_every{};
  /// The path of a saved model to go on training, with the same rows or with new ones.
  std::string resume{};

  /// The Report, as JSON. It is written for a failed run too.
  std::string report{};
  /// A picture of the training step: .svg, .png, .dot or .txt.
  std::string graph{};
  /// The learning curves, as .svg.
  std::string curves{};
  /// A timeline of the first `trace_steps` steps, as Chrome trace JSON.
  std::string trace{};
  std::optional<int64_t> trace_steps{};

  // Under mpirun, gradients are summed by allreduce, or by a gradient code if `stragglers` or `reduction` is set.
  std::optional<distributed::Algorithm> allreduce{};
  std::optional<int> stragglers{};
  std::optional<int> reduction{};
  distributed::WorldOptions world{};
  /// Divides the rows of large tables among the ranks. `out` is then a folder.
  bool shard_tables = false;

  // For Task::RANKING: the log's two columns of ids, and files with one row of features for each user or item.
  std::string user{};
  std::string item{};
  std::vector<std::string> user_features{};
  std::vector<std::string> item_features{};

  /// FLOAT32 or BFLOAT16. A resumed model may change it.
  std::optional<Table::Precision> table_precision{};

  /// Learns from each row once, as it arrives, in tables that are keyed by the values. See docs/streaming.md. A resumed
  /// model of a stream needs no `stream`. The next three options need `stream` or `keyed`.
  bool stream = false;
  /// See `Table::KeyOptions`. `max_rows` is kDefaultMaxRows by default.
  std::optional<int64_t> admit_after{};
  std::optional<int64_t> forget_after{};
  std::optional<int64_t> max_rows{};
  /// If set, the model is also saved to `out` when it has learnt something, and this long has passed since the last
  /// save.
  std::optional<double> checkpoint_seconds{};
  /// Checkpoints go to `out` + ".delta-1", ".delta-2" and so on where that is cheaper. With `deltas`, every save does
  /// so while the chain has room, the last one too.
  bool deltas = false;

  /// With `stragglers` or `reduction`, groups of ranks act as one, and no rank coordinates. See `World::grouped`.
  /// `shard_tables` with either of them implies it.
  bool no_coordinator = false;

  /// A stream skips bad rows, and stops if they are more than this share of the last 10,000 rows. 0 stops at the first,
  /// and 1 never stops. It is kDefaultMaxBadShare by default.
  std::optional<double> max_bad_share{};

  /// Defines a model of your own, in place of `model`. A resumed model has its graph in its file, and needs none.
  Definition network{};
  /// If set, the tables get these in place of `optimizer` and `learning_rate`.
  std::optional<OptimizerType> table_optimizer{};
  std::optional<double> table_learning_rate{};
  /// A saved model. Each variable of the new model that it has, by name and shape, starts from there. The rows of
  /// tables are matched by their values.
  std::string start_from{};
  /// Each is COLUMN=FILE. The column's table starts from the vectors in the file, matched by their values.
  std::vector<std::string> start_tables{};

  /// Rows that decide when to stop, in place of a trial. The weights of the best epoch are kept.
  std::vector<std::string> validation{};
  /// A column of dates or numbers. The trial holds out the latest rows in place of random ones. A ranking that reads
  /// histories needs it, to put each user's items in order.
  std::string time{};
  /// How many epochs without a better held-out loss end the training.
  std::optional<int64_t> patience{};
  /// After an epoch without a better held-out loss, the learning rates are multiplied by this.
  std::optional<double> plateau_factor{};
  /// A folder for the losses and scores, which TensorBoard opens.
  std::string log_dir{};
  /// Keys the tables by the values, and keeps no vocabulary. `stream` implies it. A keyed model can go on as a stream,
  /// with `stream`, or with epochs, with `epochs` or `validation`.
  bool keyed = false;

  /// Starts the run, or goes on with its unfinished work at `out`. Its finished model is left alone, and another run's
  /// is refused. Without an interval, it saves every `io::kDefaultCheckpointSeconds`. The flag is --continue.
  bool continue_ = false;  // NOLINT(readability-identifier-naming): the name itself is a keyword.
  /// A folder in which the parsed rows are kept for later runs.
  std::string cache{};
  /// For a regression. By default the labels decide it.
  std::optional<Loss> loss{};
};

/// Some lines for the user, with no line end after the last.
struct Message {
  /// A RESULT gives scores. A FAILURE says why the run has failed, and a RunError follows it.
  enum Kind { INFO, NOTE, WARNING, RESULT, FAILURE };

  Kind kind;
  std::string text;
};

/// How far an epoch has come. A stream is one epoch, whose `rows` is 0.
struct Progress {
  /// True in the trial that chooses the number of epochs.
  bool is_trial = false;
  /// Counted from 1.
  int64_t epoch = 0;
  int64_t rows_done = 0;
  int64_t rows = 0;
  /// The mean loss over this epoch's steps so far: the log loss, or the squared error.
  double loss = 0;
};

/// Any callback may be empty. Callbacks run on the caller's thread. Under mpirun they run on rank 0 alone, with two
/// exceptions that are noted below. If a callback throws, the run stops as for `stop_reason`, and fails.
struct Callbacks {
  /// Receives each message. If rank 0 has died, the other ranks receive the FAILURE message.
  std::function<void(const Message&)> on_message{};
  /// Called as each epoch starts, and after each step.
  std::function<void(const Progress&)> on_progress{};
  /// Called after each step. To stop the run, return the name of the cause, such as "SIGINT". The run then saves a
  /// model that `resume` can go on from, and throws a StoppedError. Every rank calls this, first before its first step,
  /// and any rank but a coded run's workers can stop the run. A stream also calls it while it waits for rows.
  std::function<std::optional<std::string>()> stop_reason{};
  /// Rewrites each message, and the error in the report. The command uses it to turn {.hash_rows} into --hash-rows.
  std::function<std::string(std::string_view)> reword{};
};

/// Thrown when a run has failed. The run's report has been written, and `on_message` has been told the cause.
class RunError : public Error {
 public:
  using Error::Error;
};

/// Thrown when a run has stopped on request, and has saved its work. The command then exits with kExitCanGoOn.
class StoppedError : public RunError {
 public:
  using RunError::RunError;
};
/// EX_TEMPFAIL of <sysexits.h>.
inline constexpr int kExitCanGoOn = 75;

/// Trains a model. Under mpirun or srun, every rank calls `train` with the same options, and the ranks train one model
/// together. The same rows, options and seed give the same model on any number of threads. Throws an OptionError for
/// bad options, and a RunError for any other failure.
Report train(const TrainOptions& options, const Callbacks& callbacks = {});
/// Like `train` with `options.resume`, for a model that is open. Its files may have been replaced or removed since.
Report resume_training(const ModelFile& model, TrainOptions options, const Callbacks& callbacks = {});

struct EvaluateOptions {
  /// The path of a model that `train` or `pack` wrote.
  std::string model{};
  std::vector<std::string> data{};
  /// See `Predictor::evaluate`.
  std::string group{};
  std::string report{};
  int threads = 0;
  /// See `FileOptions::exclude`.
  std::vector<std::string> exclude{};
  /// See `FeatureFiles`.
  std::vector<std::string> user_features{};
  std::vector<std::string> item_features{};
  std::vector<std::string> history{};
};

/// Runs `Predictor::evaluate`, with messages, a report and errors like those of `train`.
Scores evaluate(const EvaluateOptions& options, const Callbacks& callbacks = {});

}  // namespace lacuna::models

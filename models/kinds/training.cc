#include "models/kinds/training.h"

#include <fmt/format.h>

#include "models/ranking/ranking_input.h"
#include "models/tabular/ready_made.h"
#include "models/tabular/stream_model.h"

namespace lacuna::models {
namespace {

void check_ranking(const TrainOptions& options) {
  const io::SchemaOptions& schema = options.schema;
  const ModelType type = model_of(options).type;
  for (const auto& [option, is_given] :
       {std::pair{"{.label}", !schema.label.empty()},
        {"{.cross}", schema.cross},
        {"{.hash_rows}", schema.hash_rows.has_value()},
        {"{.format} libsvm or libffm", schema.format > io::Format::CSV},
        {"a {.model} other than fm and sasrec",
         type == ModelType::LINEAR || type == ModelType::DEEPFM || type == ModelType::DEEP}}) {
    if (is_given) throw OptionError(fmt::format("{} cannot go with {{.task = Task::RANKING}}", option));
  }
  if (schema.min_count > 1 && options.user_features.empty() && options.item_features.empty())
    throw OptionError("in a ranking, {.min_count} applies only to {.user_features} and {.item_features}");
}

}  // namespace

ModelSpec model_of(const TrainOptions& options) {
  const bool is_ranking = options.schema.task == io::Task::RANKING;
  ModelSpec spec{.type = options.model.value_or(ModelType::AUTO), .dim = 0};
  if (spec.type == ModelType::AUTO) spec.type = is_ranking ? ModelType::FM : kCandidates[0];
  if (options.network) spec.type = ModelType::NETWORK;
  if (spec.has_dim())
    spec.dim = options.dim.value_or(is_ranking ? kDefaultRankingDim : spec.is_deep() ? kDefaultDeepDim : kDefaultDim);
  spec.table_precision = options.table_precision.value_or(spec.table_precision);
  return spec;
}

bool names_a_model(const TrainOptions& options) { return options.model.value_or(ModelType::AUTO) != ModelType::AUTO; }

bool graph_needs_rows(const TrainOptions& options) { return options.network || options.model == ModelType::DEEP; }

double default_l2(const TrainOptions& options) {
  const ModelSpec spec = model_of(options);
  if (spec.has_factors()) return options.schema.task == io::Task::REGRESSION ? 0.05 : 0.003;
  return spec.type == ModelType::DEEP ? 0.01 : 0;
}

bool leaves_model_open(const TrainOptions& options) {
  const bool has_trial = !options.epochs && !options.stream && !options.keyed;
  // What suits one model would not suit the other.
  const bool is_tuned = options.optimizer || options.table_optimizer || options.learning_rate ||
                        options.table_learning_rate || options.l2 || options.schema.cross || options.schema.hash_rows ||
                        !options.start_from.empty() || !options.start_tables.empty();
  return !names_a_model(options) && !options.network && options.schema.task != io::Task::RANKING && has_trial &&
         !is_tuned;
}

std::string obstacle_to_choosing(const io::Schema& schema) {
  constexpr int64_t kMostColumns = 500, kMostValues = 1 << 24;
  if (std::ssize(schema.columns()) > kMostColumns) return fmt::format("there are more than {} columns", kMostColumns);
  return schema.table_rows() > kMostValues ? fmt::format("there are more than {} values", kMostValues) : "";
}

void check_model_options(const TrainOptions& options) {
  const bool is_new = options.resume.empty();
  const ModelSpec spec = model_of(options);
  const io::SchemaOptions& schema = options.schema;
  if (options.network && (options.model || options.dim))
    throw OptionError("{.model} and {.dim} choose a ready-made model, and cannot go with a network");
  if (is_new && options.dim && !spec.has_dim())
    throw OptionError("{.dim} needs {.model = ModelType::FM}, deepfm, deep or sasrec");
  if (is_new && options.loss && schema.task != io::Task::REGRESSION && !options.network)
    throw OptionError("{.loss} needs {.task = Task::REGRESSION}");
  if (spec.type == ModelType::DEEP && schema.cross)
    throw OptionError("{.cross} has no effect on {.model = ModelType::DEEP}, which finds the pairs that matter");
  if (is_new && spec.type == ModelType::SASREC &&
      (schema.task != io::Task::RANKING || (options.time.empty() && !options.data.empty())))
    throw OptionError(
        "{.model = ModelType::SASREC} needs {.task = Task::RANKING}, and {.time} to put each user's items in order");
  if ((!options.network &&
       (!schema.more_labels.empty() || !schema.shared_vocabularies.empty() || !schema.vectors.empty())) ||
      (is_new && schema.task == io::Task::NONE))
    throw OptionError("{.more_labels}, {.shared_vocabularies}, {.vectors} and Task::NONE are for models of your own");
  if (is_new && schema.task == io::Task::RANKING) check_ranking(options);
  if (is_new && schema.hash_rows) check_size(spec, *schema.hash_rows, 1);
}

io::SchemaOptions schema_options(const TrainOptions& options) {
  io::SchemaOptions schema = options.schema;
  schema.separate_bags = options.model == ModelType::DEEPFM;
  schema.threads = options.threads;
  return schema;
}

io::ReviseOptions revision_of(const TrainOptions& options) {
  if (options.network)
    return [&](const io::Schema& guessed, io::SchemaOptions& reading) {
      ask_for_columns(options.network, guessed, reading);
    };
  if (options.schema.label.empty() || !(options.model == ModelType::DEEP || leaves_model_open(options))) return {};
  return [](const io::Schema& guessed, io::SchemaOptions& reading) {
    if (detail::DatasetAccess::data(guessed)->format == io::Format::CSV)
      reading.separate_bags = reading.keep_numbers = reading.keep_times = true;
  };
}

std::unique_ptr<Examples> read_examples(const TrainOptions& options, const ModelArchive* resumed,
                                        const Cluster& cluster, const Messenger& messenger) {
  const io::Task task = resumed != nullptr ? resumed->schema.task() : options.schema.task;
  return (task == io::Task::RANKING ? read_interactions : read_labelled_rows)(options, resumed, cluster, messenger);
}

std::unique_ptr<StreamLearner> new_stream_learner(const TrainOptions& options, const io::Schema& schema,
                                                  const io::Batch& first_rows, const ModelArchive* resumed,
                                                  const Cluster& cluster, const Messenger& messenger,
                                                  Position& position) {
  return std::make_unique<StreamModel>(options, schema, first_rows, resumed, cluster, messenger, position);
}

}  // namespace lacuna::models

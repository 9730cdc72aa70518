#include <fmt/format.h>
#include <lacuna/models/predictor.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <shared_mutex>

#include "graph/runtime/compiled_step.h"
#include "graph/runtime/feeds.h"
#include "graph/system/float_mode.h"
#include "graph/system/fork.h"
#include "graph/system/per_thread.h"
#include "io/checkpoint/chain.h"
#include "io/checkpoint/variables.h"
#include "io/parse/block_pipeline.h"
#include "io/parse/streaming.h"
#include "io/text/text.h"
#include "models/ranking/recommender.h"
#include "models/serve/requests.h"
#include "models/serve/scoring.h"
#include "models/serve/trained_rows.h"
#include "models/tabular/model_size.h"

namespace lacuna::models {

class Predictor::Loaded {
 public:
  Loaded(ModelFile opened, const FeatureFiles& features, const FileOptions& options)
      : file(std::move(opened)),
        recommender_(new_recommender(features, options)),
        schema(recommender_ ? recommender_->catalog().pair_schema() : file.schema()) {
    if (!features.users.empty() || !features.items.empty()) recommender();
    file.load_weights(runtime_);
  }

  const Recommender& recommender() const {
    if (recommender_) return *recommender_;
    throw OptionError("the model was not trained with {.task = Task::RANKING}, so it has no users and items");
  }

  /// `read` takes a RequestReader and returns a block. `use` is given that block with its outputs.
  template <class Read, class Use>
  auto answer(const Read& read, const Use& use) {
    const detail::FloatMode mode;
    const detail::Pool<Scratch>::Loan scratch = scratches_.borrow(*this);
    io::ParsedBlock& block = read(scratch->reader);
    block.encode(schema);
    run(block, *scratch);
    return use(block);
  }

  /// Sets the outputs of each block before the stream's `use` gets it.
  void read_files(const std::vector<std::string>& paths, io::Stream stream, const FileOptions& options) {
    stream.threads = options.threads;
    stream.on_unknown = options.on_unknown;
    stream.work = [this](io::ParsedBlock& block) { run(block, *scratches_.borrow(*this)); };
    const std::vector<std::string> notes = io::stream_files(paths, schema, stream);
    if (options.on_note) std::ranges::for_each(notes, options.on_note);
  }

  void apply_delta(const std::string& path) {
    if (!data.is_keyed) throw OptionError("the model was not trained with {.stream}, so it takes no deltas");
    io::Archive delta(path);
    // Requests go on while the file is read from the disk and checked.
    delta.verify();
    const detail::NoFork no_fork;
    const std::lock_guard one_at_a_time(applying_);
    const std::lock_guard no_requests(requests_);
    io::load_variables(runtime_, delta, {}, {.extent = io::Extent::DELTA});
    reached_ = io::save_point_of(delta);
  }

  std::string next_delta() const {
    const std::lock_guard no_delta(applying_);
    return file.archive_->files.next_delta(reached_);
  }

  std::vector<io::UnknownValues> take_unknown_values() const { return unknown_.take().by_column(data); }

  int64_t weight_count() const {
    if (!data.is_keyed) return count_weights(file.spec(), file.schema());
    return count_weights(file.spec(), file.schema(), runtime_.row_count(model_.weights));
  }

  double prediction(float output) const { return prediction_from(output, data.task, scale_); }

  std::vector<double> predictions(const io::ParsedBlock& block) const {
    std::vector<double> all;
    all.reserve(block.outputs.size());
    for (size_t first = 0; first < block.outputs.size(); first += output_count(schema)) {
      if (data.task == io::Task::MULTICLASS) {
        append_probabilities(std::span(block.outputs).subspan(first, output_count(schema)), all);
      } else {
        all.push_back(prediction(block.outputs[first]));
      }
    }
    return all;
  }

  ModelFile file;

 private:
  const Model model_{file.spec(), file.schema()};
  Runtime runtime_{model_.graph, {.threads = 1}};
  const std::unique_ptr<const Recommender> recommender_;

 public:
  /// The schema of a request.
  const io::Schema schema;
  const detail::SchemaData& data = *detail::DatasetAccess::data(schema);

 private:
  std::unique_ptr<const Recommender> new_recommender(const FeatureFiles& features, const FileOptions& options) {
    std::optional<Catalog> catalog = file.archive_->catalog();
    return catalog ? std::make_unique<Recommender>(std::move(*catalog), features, options, model_, runtime_) : nullptr;
  }

  /// One thread's memory. The feeds are kept too, because making one counts a reference to the graph, and threads would
  /// contend for that count.
  struct Scratch {
    explicit Scratch(const Loaded& loaded) : reader(loaded.data), feeds(loaded.model_.feeds(batch)) {}

    RequestReader reader;
    io::Batch batch;
    std::vector<Feed> feeds;
  };

  /// Sets the outputs of an encoded block.
  void run(io::ParsedBlock& block, Scratch& scratch) const {
    std::shared_lock no_delta(requests_, std::defer_lock);
    if (data.is_keyed) no_delta.lock();
    find_untrained(model_, runtime_, schema, block);
    unknown_.add(block);
    block.outputs.clear();
    for (int64_t first = 0; first < block.size(); first += batch_size_) {
      if (recommender_) {
        const std::span pairs =
            std::span(block.ids).subspan(2 * first, 2 * std::min(batch_size_, block.size() - first));
        std::ranges::copy(recommender_->score(pairs), std::back_inserter(block.outputs));
        continue;
      }
      block.gather(schema, first, std::min(block.size(), first + batch_size_), scratch.batch);
      auto feed = scratch.feeds.begin();
      if (model_.ids) detail::FeedAccess::data(*feed++).ids = scratch.batch.ids;
      if (model_.bags) detail::FeedAccess::data(*feed++) = scratch.batch.bags();
      for (size_t i = 0; feed != scratch.feeds.end(); ++i)
        detail::FeedAccess::data(*feed++) = scratch.batch.separate_bags[i].bags();
      detail::compiled_of(step_).evaluate(scratch.feeds, [&](const detail::Workspace& workspace) {
        const detail::Slot& outputs = workspace.fetched(0);
        block.outputs.insert(block.outputs.end(), outputs.floats, outputs.floats + outputs.size);
      });
    }
    if (!recommender_) require_finite_outputs(block.outputs);
  }

  const double scale_ = file.spec().scale;
  const int64_t batch_size_ = scoring_batch_size(file.spec(), schema);
  const Step step_ = runtime_.compile({model_.outputs});
  detail::Pool<Scratch> scratches_;
  mutable SharedTally unknown_{data};

  /// A request may take several steps, and holds this lock through all of them.
  mutable detail::ReadWriteLock requests_;
  mutable std::mutex applying_;
  detail::SavePoint reached_ = io::save_point_of(file.archive_->newest());
};

bool LineLayout::has_header() const { return layout_->head && layout_->head->has_header; }

Predictor Predictor::load(const std::string& path, const FeatureFiles& features, const FileOptions& options) {
  return load(ModelFile(path), features, options);
}

Predictor Predictor::load(const ModelFile& file, const FeatureFiles& features, const FileOptions& options) {
  return Predictor(std::make_shared<Loaded>(file, features, options));
}

const ModelFile& Predictor::file() const { return loaded_->file; }
const io::Schema& Predictor::schema() const { return loaded_->schema; }

std::string Predictor::describe() const {
  const ModelSpec& spec = file().spec();
  const int64_t weights = loaded_->weight_count();
  std::string precision;
  if (spec.table_precision != Table::Precision::FLOAT32)
    precision = fmt::format(", in {}", Table::kPrecisionNames[static_cast<size_t>(spec.table_precision)]);
  return fmt::format("{} model of {}{}{}{}{}\n{}", spec.name(), io::counted(weights, "weight"),
                     spec.has_factors() ? fmt::format(", with factors of width {}", spec.dim) : "", precision,
                     file().is_packed() ? ", packed" : "", file().is_finished() ? "" : ", from an unfinished run",
                     file().schema().describe());
}

double Predictor::predict(std::span<const Field> row) const {
  if (loaded_->data.task == io::Task::MULTICLASS)
    throw Error("a multiclass model gives a probability for each class; use predict_batch, which takes one row too");
  return loaded_->answer([&](RequestReader& reader) -> io::ParsedBlock& { return reader.read_rows(std::array{row}); },
                         [&](const io::ParsedBlock& block) { return loaded_->prediction(block.outputs[0]); });
}

std::vector<double> Predictor::predict_batch(std::span<const Row> rows) const {
  return loaded_->answer([&](RequestReader& reader) -> io::ParsedBlock& { return reader.read_rows(rows); },
                         [&](const io::ParsedBlock& block) { return loaded_->predictions(block); });
}

LineLayout Predictor::layout(std::string_view first_line) const {
  struct Owned {
    io::Schema schema;
    io::FileLayout layout;
  };
  std::optional<io::CsvHead> head;
  if (loaded_->data.format == io::Format::CSV) {
    head.emplace(io::TextBlock{"layout", std::string(io::without_byte_order_mark(first_line))},
                 io::hints_of(loaded_->data, false));
  }
  const auto owned = std::make_shared<const Owned>(Owned{schema(), {loaded_->data, std::move(head), {}}});
  return LineLayout({owned, &owned->layout});
}

std::vector<double> Predictor::predict_lines(const LineLayout& layout, std::string_view lines) const {
  if (&layout.layout_->schema != &loaded_->data)
    throw Error("this LineLayout was made by another Predictor; make a new one after loading a model");
  return loaded_->answer(
      [&](RequestReader& reader) -> io::ParsedBlock& { return reader.read_lines(*layout.layout_, lines); },
      [&](const io::ParsedBlock& block) { return loaded_->predictions(block); });
}

void Predictor::predict_files(const std::vector<std::string>& paths,
                              const std::function<void(std::span<const double>)>& use,
                              const FileOptions& options) const {
  std::vector<double> waiting;
  const auto keep = [&](const io::ParsedBlock& block) {
    std::ranges::copy(loaded_->predictions(block), std::back_inserter(waiting));
  };
  const auto hand_over = [&] {
    if (!waiting.empty()) use(waiting);
    waiting.clear();
  };
  loaded_->read_files(paths, {.use = keep, .confirm = hand_over}, options);
}

Scores Predictor::evaluate(const std::vector<std::string>& paths, const std::string& group,
                           const FileOptions& options) const {
  if (!group.empty() && schema().task() != io::Task::BINARY)
    throw OptionError("{.group} measures the AUC within groups, and only a binary task has one");
  if (schema().task() == io::Task::RANKING || !options.exclude.empty())
    return loaded_->recommender().evaluate(paths, options);
  ScoreKeeper keeper(schema().task(), file().spec().scale);
  const auto add = [&](const io::ParsedBlock& block) {
    keeper.add(block.outputs, block.labels[0].values, block.weights, block.groups);
  };
  loaded_->read_files(paths, {.extras = {.labels = true, .group = group}, .use = add}, options);
  const Scores scores = keeper.finish();
  if (scores.examples == 0) throw Error(io::name_of_files(paths) + ": there are no rows");
  if (keeper.total_weight() == 0) throw Error(io::name_of_files(paths) + ": every row's weight is 0");
  if (!group.empty() && !scores.group_auc && options.on_note)
    options.on_note(fmt::format("{}, so there is no AUC within groups",
                                scores.groups == 0
                                    ? "no row has a value of " + io::quote(group)
                                    : fmt::format("no value of {} has rows of both classes", io::quote(group))));
  return scores;
}

std::vector<io::UnknownValues> Predictor::take_unknown_values() const { return loaded_->take_unknown_values(); }

void Predictor::apply_delta(const std::string& path) const { loaded_->apply_delta(path); }
std::string Predictor::next_delta() const { return loaded_->next_delta(); }

std::vector<Recommendation> Predictor::recommend(std::string_view user, const RecommendOptions& options) const {
  return loaded_->recommender().answer(USERS, user, options);
}

std::vector<Recommendation> Predictor::similar_items(std::string_view item, const RecommendOptions& options) const {
  return loaded_->recommender().answer(ITEMS, item, options);
}

void Predictor::recommend_each(const Queries& queries, const UseRecommendations& use,
                               const FileOptions& options) const {
  loaded_->recommender().answer_each(queries, use, options);
}

std::vector<float> Predictor::user_vector(std::string_view user) const {
  return loaded_->recommender().vector(USERS, user);
}
std::vector<float> Predictor::item_vector(std::string_view item) const {
  return loaded_->recommender().vector(ITEMS, item);
}

}  // namespace lacuna::models

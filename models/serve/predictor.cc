#include <fmt/format.h>
#include <lacuna/models/predictor.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <shared_mutex>

#include "graph/runtime/state.h"
#include "graph/system/float_mode.h"
#include "graph/system/fork.h"
#include "graph/system/per_thread.h"
#include "graph/system/threads.h"
#include "io/checkpoint/chain.h"
#include "io/checkpoint/delta_names.h"
#include "io/checkpoint/variables.h"
#include "io/file.h"
#include "io/parse/block_pipeline.h"
#include "io/parse/streaming.h"
#include "io/text/text.h"
#include "models/file/model_archive.h"
#include "models/kinds/serving.h"
#include "models/serve/context_scorer.h"
#include "models/serve/explainer.h"
#include "models/serve/requests.h"
#include "models/serve/scorer.h"
#include "models/serve/trained_rows.h"

namespace lacuna::models {

class Predictor::Loaded {
 public:
  Loaded(ModelFile opened, const FeatureFiles& features, const FileOptions& options)
      : file(std::move(opened)), own(models::own_serving(*file.archive_, features, options, model, runtime)) {
    file.load_weights(runtime);
    if (own) outputs.push_back({"prediction", 1, {}});
    for (size_t i = 0; !own && i < model.outputs.size(); ++i) {
      const Model::Output& output = model.outputs[i];
      outputs.push_back({output.name, output.width(),
                         output.label ? labels_[*output.label].classes.all : std::vector<std::string>()});
    }
  }

  /// `read` takes a RequestReader and returns a block. `use` is given that block with the scorer's outputs.
  template <class Read, class Use>
  auto answer(const Scorer& scorer, const Read& read, const Use& use) {
    const detail::FloatMode mode;
    const detail::Pool<Scratch>::Loan scratch = scratches_.borrow(*this);
    io::ParsedBlock& block = read(scratch->reader);
    block.encode(schema);
    run(scorer, block, *scratch);
    return use(block);
  }

  /// Sets the outputs of each block before the stream's `use` gets it.
  void read_files(const Scorer& scorer, const std::vector<std::string>& paths, io::Stream stream,
                  const FileOptions& options) {
    stream.threads = options.threads;
    stream.on_unknown = options.on_unknown;
    stream.work = [&](io::ParsedBlock& block) { run(scorer, block, *scratches_.borrow(*this)); };
    const std::vector<std::string> notes = io::stream_files(paths, schema, stream);
    if (options.on_note) std::ranges::for_each(notes, options.on_note);
  }

  Explainer explainer() const {
    if (own) throw OptionError("a ranking model cannot be explained, since it has no label that columns add up to");
    return {model, file.spec(), schema, first, requests_};
  }

  void apply_delta(const std::string& path) {
    if (own) throw OptionError("a ranking model takes no deltas while it serves; load it again");
    const detail::NoFork no_fork;
    const std::lock_guard one_at_a_time(applying_);
    if (path == file.path()) return catch_up();
    try {
      io::Archive delta(path);
      take(delta, io::Extent::DELTA);
    } catch (const Error&) {
      // The chain may have been folded since the caller saw this delta.
      if (path != io::delta_path(file.path(), reached_.number + 1) || followed_->next_delta(reached_)) throw;
      catch_up();
    }
  }

  std::string next_delta() const {
    const std::lock_guard no_delta(applying_);
    if (const std::optional<std::string> next = followed_->next_delta(reached_)) return *next;
    require_successor(io::Archive(file.path()));
    return file.path();
  }

  std::vector<io::UnknownValues> take_unknown_values() const { return unknown_.take().by_column(data); }

  /// Appends what the user gets for one output's values: probabilities, for a label that has classes.
  void append(size_t output, std::span<const float> values, std::vector<double>& to) const {
    const std::optional<int64_t> label = model.outputs[output].label;
    const io::Task task = label ? labels_[*label].task : io::Task::RANKING;
    for (const int64_t width = outputs[output].width; task == io::Task::MULTICLASS && !values.empty();
         values = values.subspan(width))
      append_probabilities(values.first(width), to);
    for (const float value : values) to.push_back(prediction_from(value, task, output == 0 ? scale : 1));
  }

  std::vector<double> predictions(const io::ParsedBlock& block) const {
    std::vector<double> values;
    values.reserve(block.outputs.size());
    append(0, block.outputs, values);
    return values;
  }

  void append_all(const io::ParsedBlock& block, Outputs& to) const {
    for (size_t i = 0; i < outputs.size(); ++i)
      append(i, own ? block.outputs : all.part(block.outputs, i), to[outputs[i].name]);
  }

  const ModelFile file;
  const Model model = file.model();
  Runtime runtime{model.graph, {.threads = 1}};
  const std::unique_ptr<const OwnServing> own;
  /// The schema of a request.
  const io::Schema schema = own ? own->request_schema() : file.schema();
  const detail::SchemaData& data = *detail::DatasetAccess::data(schema);
  const double scale = file.spec().scale;
  std::vector<Output> outputs;
  /// These compute the first output, and all of them.
  const Scorer first{model, runtime, schema, 1};
  const Scorer all = model.outputs.size() == 1 ? first : Scorer(model, runtime, schema, model.outputs.size());

 private:
  /// One thread's memory.
  struct Scratch : Scorer::Scratch {
    explicit Scratch(const Loaded& loaded) : Scorer::Scratch(loaded.model, loaded.schema), reader(loaded.data) {}

    RequestReader reader;
  };

  /// Throws unless the full save holds the same model, with later weights.
  void require_successor(const io::Archive& full_save) const {
    if (own || file.is_packed() ||
        description_in(file.archive_->archive.fields()) != description_in(full_save.fields()) ||
        full_save.count_field(io::kStepKey) < reached_.step_count)
      throw Error(file.path() + " has been replaced by a full save that does not continue this model; load it again");
  }

  void catch_up() {
    auto files = std::make_shared<const io::ModelFiles>(file.path());
    io::Archive full_save(files->full_save());
    if (followed_->next_delta(reached_)) full_save.fail("it is a full save, and not a delta");
    require_successor(full_save);
    take(full_save, io::Extent::FULL);
    followed_ = std::move(files);
  }

  void take(io::Archive& archive, io::Extent extent) {
    // Requests go on while the file is read from the disk and checked.
    archive.verify();
    const std::lock_guard no_requests(requests_);
    io::load_variables(runtime, archive, {.weights_only = true}, {.extent = extent});
    reached_ = place_of(archive);
  }

  static detail::SavePoint place_of(const io::Archive& archive) {
    detail::SavePoint place = io::save_point_of(archive);
    place.step_count = archive.count_field(io::kStepKey);
    return place;
  }

  /// Sets the outputs of an encoded block.
  void run(const Scorer& scorer, io::ParsedBlock& block, Scratch& scratch) {
    const bool has_context = !own && std::ranges::count(block.in_context, 1) > 0;
    const ContextScorer* const split = has_context ? context_scorers_.find(scorer, block.in_context) : nullptr;
    std::shared_lock no_delta(requests_, std::defer_lock);
    if (data.is_keyed || has_context || block.size() > scorer.batch_size()) no_delta.lock();
    find_untrained(model, runtime, schema, block);
    unknown_.add(block);
    if (split != nullptr) return split->run(block, scratch.batch);
    if (has_context || block.context_entries > 0) block.repeat_context(schema);
    own ? own->score(block) : scorer.run(scratch, block);
  }

  const std::vector<io::LabelColumn> labels_ = data.labels();
  detail::Pool<Scratch> scratches_;
  ContextScorers context_scorers_{model, runtime, schema};
  mutable SharedTally unknown_{data};
  /// A request that reads the weights more than once holds this lock throughout.
  mutable detail::ReadWriteLock requests_;
  mutable std::mutex applying_;
  detail::SavePoint reached_ = place_of(file.archive_->newest());
  /// The chain that `reached_` is in.
  std::shared_ptr<const io::ModelFiles> followed_{file.archive_, &file.archive_->files};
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
  const int64_t weights = loaded_->model.weight_count(loaded_->runtime);
  std::string precision;
  if (spec.table_precision != Table::Precision::FLOAT32)
    precision = fmt::format(", in {}", Table::kPrecisionNames[static_cast<size_t>(spec.table_precision)]);
  return fmt::format(
      "{} model of {}{}{}{}{}\n{}", spec.name(), io::counted(weights, "weight"),
      spec.has_dim() ? fmt::format(", with {} of width {}", spec.has_factors() ? "factors" : "layers", spec.dim) : "",
      precision, file().is_packed() ? ", packed" : "", file().is_finished() ? "" : ", from an unfinished run",
      file().schema().describe());
}

double Predictor::predict(std::span<const Field> row) const {
  if (loaded_->data.task == io::Task::MULTICLASS)
    throw Error("a multiclass model gives a probability for each class; use predict_batch, which takes one row too");
  return loaded_->answer(
      loaded_->first, [&](RequestReader& reader) -> io::ParsedBlock& { return reader.read_rows(std::array{row}); },
      [&](const io::ParsedBlock& block) {
        return prediction_from(block.outputs[0], loaded_->data.task, loaded_->scale);
      });
}

std::vector<double> Predictor::predict_batch(std::span<const Row> rows) const { return predict_candidates({}, rows); }

std::vector<double> Predictor::predict_candidates(std::span<const Field> context,
                                                  std::span<const Row> candidates) const {
  return loaded_->answer(
      loaded_->first, [&](RequestReader& reader) -> io::ParsedBlock& { return reader.read_rows(candidates, context); },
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
      loaded_->first,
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
  loaded_->read_files(loaded_->first, paths, {.use = keep, .confirm = hand_over}, options);
}

const std::vector<Output>& Predictor::outputs() const { return loaded_->outputs; }

Outputs Predictor::predict_outputs(std::span<const Row> rows) const {
  return predict_outputs(std::span<const Field>(), rows);
}

Outputs Predictor::predict_outputs(std::span<const Field> context, std::span<const Row> candidates) const {
  Outputs outputs;
  loaded_->answer(
      loaded_->all, [&](RequestReader& reader) -> io::ParsedBlock& { return reader.read_rows(candidates, context); },
      [&](const io::ParsedBlock& block) { loaded_->append_all(block, outputs); });
  return outputs;
}

void Predictor::predict_outputs(const std::vector<std::string>& paths, const std::function<void(const Outputs&)>& use,
                                const FileOptions& options) const {
  Outputs waiting;
  const auto keep = [&](const io::ParsedBlock& block) { loaded_->append_all(block, waiting); };
  const auto hand_over = [&] {
    if (!waiting.empty() && !waiting.begin()->second.empty()) use(waiting);
    waiting.clear();
  };
  loaded_->read_files(loaded_->all, paths, {.use = keep, .confirm = hand_over}, options);
}

Scores Predictor::evaluate(const std::vector<std::string>& paths, const std::string& group,
                           const FileOptions& options) const {
  if (!group.empty() && schema().task() != io::Task::BINARY)
    throw OptionError("{.group} measures the AUC within groups, and only a binary task has one");
  if (loaded_->own) return loaded_->own->evaluate(paths, options);
  if (!options.exclude.empty()) refuse_recommending();
  LabelScores keeper(loaded_->model, loaded_->all, schema(), loaded_->scale);
  const auto add = [&](const io::ParsedBlock& block) { keeper.add(block); };
  loaded_->read_files(loaded_->all, paths, {.extras = {.labels = true, .group = group}, .use = add}, options);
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

std::vector<std::string> Predictor::explained_columns() const { return loaded_->explainer().columns(); }

Explanation Predictor::explain(std::span<const Row> rows) const {
  Explainer explainer = loaded_->explainer();
  Explanation explanation;
  loaded_->answer(
      loaded_->first, [&](RequestReader& reader) -> io::ParsedBlock& { return reader.read_rows(rows); },
      [&](const io::ParsedBlock& block) { explainer.explain(block, false, explanation); });
  return explanation;
}

void Predictor::explain(const std::vector<std::string>& paths, const std::function<void(const Explanation&)>& use,
                        const FileOptions& options) const {
  Explainer explainer = loaded_->explainer();
  Explanation waiting;
  const auto keep = [&](const io::ParsedBlock& block) { explainer.explain(block, true, waiting); };
  const auto hand_over = [&] {
    if (!waiting.bases.empty()) use(std::exchange(waiting, {}));
  };
  loaded_->read_files(loaded_->first, paths, {.use = keep, .confirm = hand_over}, options);
}

std::vector<Importance> Predictor::importance(const std::vector<std::string>& paths, const std::string& picture,
                                              const FileOptions& options) const {
  Explainer explainer = loaded_->explainer();
  if (!picture.empty()) {
    if (!picture.ends_with(".svg")) throw OptionError(picture + ": the name of the picture must end in .svg");
    io::check_writable(picture, io::Output::PICTURE);
  }
  const auto add = [&](const io::ParsedBlock& block) { explainer.keep(block); };
  loaded_->read_files(loaded_->first, paths, {.extras = {.labels = true}, .use = add}, options);
  if (explainer.rows_kept() == 0) throw Error(io::name_of_files(paths) + ": there is no row with a weight above 0");
  if (explainer.rows_kept() < explainer.rows_offered() && options.on_note)
    options.on_note(
        fmt::format("measured on a random {} of the {} rows", explainer.rows_kept(), explainer.rows_offered()));
  std::vector<Importance> columns;
  detail::Threads(options.threads).execute([&] { columns = explainer.importance(); });
  if (!picture.empty()) {
    io::AtomicFile file(picture, io::Output::PICTURE);
    file.write(importance_as_svg(columns, schema().task()));
    file.commit();
  }
  return columns;
}

std::vector<io::UnknownValues> Predictor::take_unknown_values() const { return loaded_->take_unknown_values(); }

void Predictor::apply_delta(const std::string& path) const { loaded_->apply_delta(path); }
std::string Predictor::next_delta() const { return loaded_->next_delta(); }

const OwnServing* Predictor::own_serving() const { return loaded_->own.get(); }

}  // namespace lacuna::models

// lacuna._core: the C++ API as the package needs it. python/lacuna/_core.pyi describes it.
#include <lacuna/io/arrow.h>
#include <lacuna/models/embeddings.h>
#include <lacuna/models/option_names.h>
#include <lacuna/models/training_world.h>
#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include <array>
#include <chrono>
#include <memory>
#include <utility>

#include "keywords.h"
#include "long_call.h"

namespace lacuna::python {
namespace {

namespace py = pybind11;
using models::ModelFile;
using models::Predictor;
using Paths = std::vector<std::string>;
using py::literals::operator""_a;

/// The array takes over the values' memory.
template <class T>
py::array_t<T> array_of(std::vector<T> values) {
  auto* const kept = new std::vector<T>(std::move(values));
  const py::capsule owner(kept, [](void* vector) { delete static_cast<std::vector<T>*>(vector); });
  return py::array_t<T>(std::ssize(*kept), kept->data(), owner);
}

py::list list_of(const std::vector<std::string>& texts) {
  py::list list;
  for (const std::string& text : texts) list.append(python_text(text));
  return list;
}

py::object fields_of(const std::optional<models::Scores>& scores) {
  if (!scores) return py::none();
  py::list more_labels;
  for (const models::Scores& more : scores->more_labels) more_labels.append(fields_of(more));
  py::dict fields("examples"_a = scores->examples, "text"_a = python_text(scores->describe()), "auc"_a = scores->auc,
                  "accuracy"_a = scores->accuracy, "group_auc"_a = scores->group_auc,
                  "average_precision"_a = scores->average_precision, "calibration"_a = scores->calibration,
                  "mean_absolute_error"_a = scores->mean_absolute_error, "label"_a = python_text(scores->label),
                  "more_labels"_a = more_labels);
  if (const std::optional<models::RankingScores>& ranking = scores->ranking) {
    return py::dict(**fields, "recall_at_10"_a = ranking->recall_at_10, "ndcg_at_10"_a = ranking->ndcg_at_10,
                    "ndcg_at_100"_a = ranking->ndcg_at_100);
  }
  fields[scores->task == io::Task::REGRESSION ? "rmse" : "log_loss"] = scores->loss;
  return fields;
}

/// `listener` has the methods `message` and `progress`. `resumed` may be null.
py::dict train(const py::dict& keywords, const py::object& listener, const ModelFile* resumed) {
  constexpr std::array<const char*, 5> kKinds{"info", "note", "warning", "result", "failure"};
  constexpr auto kProgressInterval = std::chrono::milliseconds(100);
  const models::TrainOptions options = train_options(keywords);
  LongCall call;
  auto shown_at = std::chrono::steady_clock::now();
  const auto on_message = [&](const models::Message& message) {
    call.with_gil([&] { listener.attr("message")(kKinds.at(message.kind), python_text(message.text)); });
  };
  const auto on_progress = [&](const models::Progress& progress) {
    if (std::chrono::steady_clock::now() - shown_at < kProgressInterval) return;
    call.with_gil([&] {
      listener.attr("progress")(progress.is_trial, progress.epoch, progress.rows_done, progress.rows, progress.loss);
    });
    shown_at = std::chrono::steady_clock::now();
  };
  models::Report report;
  const models::Callbacks callbacks{on_message, on_progress, [&] { return call.stop_reason(); }, with_keywords};
  call.run([&] {
    report =
        resumed != nullptr ? models::resume_training(*resumed, options, callbacks) : models::train(options, callbacks);
  });
  return py::dict("train"_a = fields_of(report.train), "test"_a = fields_of(report.test),
                  "held_out"_a = fields_of(report.held_out), "progressive"_a = fields_of(report.progressive),
                  "epochs"_a = report.epochs, "steps"_a = report.steps, "seconds"_a = report.seconds,
                  "bad_rows"_a = report.bad_rows, "validation"_a = fields_of(report.validation),
                  "model"_a = report.model);
}

/// Runs `work` as a LongCall, and returns the notes that it made.
py::list with_notes(int threads, const std::function<void(models::FileOptions, LongCall&)>& work) {
  std::vector<std::string> notes;
  LongCall call;
  call.run([&] { work({threads, [&](const std::string& note) { notes.push_back(with_keywords(note)); }}, call); });
  return list_of(notes);
}

ModelFile open_model(const std::string& path) {
  std::optional<ModelFile> file;
  LongCall().run([&] { file.emplace(path); });
  return file.value();
}

void save_model(const ModelFile& file, const std::string& path) {
  LongCall().run([&] { file.save(path); });
}

void pack_model(const ModelFile& file, const std::string& path, const std::optional<std::string>& precision) {
  models::PackOptions options;
  if (precision)
    options.precision = static_cast<Table::Precision>(choice_of("precision", Table::kPrecisionNames, *precision));
  LongCall().run([&] { file.pack(path, options); });
}

void apply_delta(const Predictor& predictor, const std::string& path) {
  LongCall().run([&] { predictor.apply_delta(path); });
}

py::object next_delta(const Predictor& predictor) {
  std::string path;
  LongCall().run([&] { path = predictor.next_delta(); });
  return py::module_::import("os").attr("fsdecode")(py::bytes(path));
}

/// Appends to `notes`.
Predictor load(const ModelFile& file, const Paths& user_features, const Paths& item_features, const Paths& histories,
               const py::list& notes) {
  std::optional<Predictor> predictor;
  notes.attr("extend")(with_notes(0, [&](const models::FileOptions& options, LongCall&) {
    predictor = Predictor::load(file, {user_features, item_features, histories}, options);
  }));
  return predictor.value();
}

/// `wanted` has positions in `Predictor::outputs`.
py::tuple predict(const Predictor& predictor, const Paths& paths, const std::vector<size_t>& wanted, int threads) {
  std::vector<std::vector<double>> all(wanted.size());
  std::vector<io::UnknownValues> unknown;
  const auto keep = [&](const models::Outputs& outputs) {
    for (size_t i = 0; i < wanted.size(); ++i) {
      const std::vector<double>& more = outputs.at(predictor.outputs().at(wanted[i]).name);
      all[i].insert(all[i].end(), more.begin(), more.end());
    }
  };
  const py::list notes = with_notes(threads, [&](models::FileOptions options, LongCall&) {
    options.on_unknown = [&](const std::vector<io::UnknownValues>& columns) { unknown = columns; };
    predictor.predict_outputs(paths, keep, options);
  });
  py::dict columns;
  for (const io::UnknownValues& column : unknown) {
    columns[python_text(column.column)] =
        py::dict("values"_a = column.values, "unknown"_a = column.unknown, "share"_a = column.share(),
                 "is_nearly_all"_a = column.is_nearly_all(), "text"_a = python_text(column.describe()));
  }
  py::list arrays;
  for (std::vector<double>& numbers : all) arrays.append(array_of(std::move(numbers)));
  return py::make_tuple(arrays, notes, columns);
}

py::tuple evaluate(const Predictor& predictor, const Paths& paths, const std::string& group, const Paths& exclude,
                   int threads) {
  models::Scores scores;
  const py::list notes = with_notes(threads, [&](models::FileOptions options, LongCall&) {
    options.exclude = exclude;
    scores = predictor.evaluate(paths, group, options);
  });
  return py::make_tuple(fields_of(scores), notes);
}

py::tuple explain(const Predictor& predictor, const Paths& paths, int threads) {
  models::Explanation all;
  const auto keep = [&](const models::Explanation& more) {
    const auto append = [&](auto field) { std::ranges::copy(more.*field, std::back_inserter(all.*field)); };
    append(&models::Explanation::predictions);
    append(&models::Explanation::classes);
    append(&models::Explanation::bases);
    append(&models::Explanation::parts);
  };
  const py::list notes = with_notes(
      threads, [&](const models::FileOptions& options, LongCall&) { predictor.explain(paths, keep, options); });
  return py::make_tuple(list_of(predictor.explained_columns()), array_of(std::move(all.parts)),
                        array_of(std::move(all.bases)), array_of(std::move(all.predictions)),
                        array_of(std::move(all.classes)), notes);
}

py::tuple importance(const Predictor& predictor, const Paths& paths, const std::string& picture, int threads) {
  std::vector<models::Importance> all;
  const py::list notes = with_notes(threads, [&](const models::FileOptions& options, LongCall&) {
    all = predictor.importance(paths, picture, options);
  });
  py::dict columns;
  for (const auto& [column, increase] : all) columns[python_text(column)] = increase;
  return py::make_tuple(columns, notes);
}

py::tuple recommend(const Predictor& predictor, bool similar_items, const Paths& from, int64_t top,
                    const Paths& exclude, const Paths& among, const std::vector<std::string>& excluded_items,
                    const std::optional<std::vector<std::string>>& history, int threads) {
  std::vector<std::string> ids, items;
  std::vector<double> scores;
  const py::list notes = with_notes(threads, [&](models::FileOptions options, LongCall& call) {
    options.exclude = exclude;
    const auto keep = [&](std::string_view id, std::span<const models::Recommendation> best) {
      call.stop_if_asked();
      ids.insert(ids.end(), best.size(), std::string(id));
      for (const models::Recommendation& one : best) {
        items.push_back(one.item);
        scores.push_back(one.score);
      }
    };
    models::Queries queries{similar_items, from.empty() && !history, {}, from, top, among, excluded_items};
    if (history) queries.history = *history;
    if (history && from.empty()) queries.ids = {""};
    predictor.recommend_each(queries, keep, options);
  });
  return py::make_tuple(list_of(ids), list_of(items), array_of(std::move(scores)), notes);
}

py::tuple embeddings(const ModelFile& file, const std::string& table, const std::string& column) {
  std::vector<std::string> features, values;
  std::vector<float> vectors;
  int64_t width = 0;
  LongCall().run([&] {
    const models::Embeddings rows(file, {table, column});
    width = rows.width();
    vectors = rows.read(0, rows.size());
    for (int64_t position = 0; position < rows.size(); ++position) {
      io::Schema::Key key = rows.key(position);
      features.push_back(std::move(key.feature));
      values.push_back(std::move(key.value));
    }
  });
  return py::make_tuple(list_of(features), list_of(values), array_of(std::move(vectors)).attr("reshape")(-1, width));
}

py::dict describe_model(const Predictor& predictor) {
  const io::Schema& schema = predictor.schema();
  std::vector<std::string> columns;
  for (const io::Schema::Column& column : schema.columns()) columns.push_back(column.name);
  py::list outputs;
  for (const models::Output& output : predictor.outputs())
    outputs.append(py::make_tuple(python_text(output.name), output.width, list_of(output.classes)));
  return py::dict("text"_a = python_text(predictor.describe()),
                  "task"_a = models::kTaskNames.at(static_cast<size_t>(schema.task())),
                  "label"_a = python_text(schema.label()), "weight"_a = python_text(schema.weight()),
                  "positive"_a = python_text(schema.positive_label()), "classes"_a = list_of(schema.classes()),
                  "columns"_a = list_of(columns), "outputs"_a = outputs);
}

io::ArrowTable arrow_table(const py::capsule& stream, const std::string& name) {
  auto* const pointer = static_cast<ArrowArrayStream*>(PyCapsule_GetPointer(stream.ptr(), "arrow_array_stream"));
  if (pointer == nullptr) throw py::error_already_set();
  return io::ArrowTable(pointer, name);
}

void translate(std::exception_ptr thrown) {
  const auto raise = [](const char* type, const Error& error) {
    PyErr_SetObject(py::module_::import("lacuna._errors").attr(type).ptr(),
                    python_text(with_keywords(error.what())).ptr());
  };
  try {
    std::rethrow_exception(std::move(thrown));
  } catch (const models::OptionError& error) {
    raise("OptionError", error);
  } catch (const Error& error) {
    raise("Error", error);
  }
}

}  // namespace

PYBIND11_MODULE(_core, module) {
  py::register_local_exception_translator(translate);
  module.attr("VERSION") = LACUNA_VERSION;
  module.attr("READS_PARQUET") = LACUNA_READS_PARQUET != 0;
  module.attr("KEYWORDS") = describe_keywords();
  module.def("train", train);
  module.def("with_keywords", with_keywords);
  module.def("embeddings", embeddings);
  module.def("launched_rank", distributed::launched_rank);
  module.def("stop_other_threads", stop_other_threads);

  py::class_<io::ArrowTable>(module, "ArrowTable")
      .def(py::init(&arrow_table))
      .def_property_readonly("path", &io::ArrowTable::path);
  py::class_<ModelFile>(module, "ModelFile").def(py::init(&open_model)).def("save", save_model).def("pack", pack_model);
  py::class_<Predictor>(module, "Predictor")
      .def(py::init(&load), py::keep_alive<1, 2>())
      .def("describe", describe_model)
      .def("predict", predict)
      .def("apply_delta", apply_delta)
      .def("next_delta", next_delta)
      .def("evaluate", evaluate)
      .def("explain", explain)
      .def("importance", importance)
      .def("recommend", recommend);
  const py::call_guard<WithoutGil> without_gil;
  py::class_<distributed::World>(module, "World")
      .def(py::init([] { return models::training_world(); }), without_gil)
      .def_property_readonly("size", &distributed::World::size)
      .def("broadcast", &distributed::World::broadcast, without_gil)
      .def("barrier", &distributed::World::barrier, without_gil);
}

}  // namespace lacuna::python

// A Network under `models::train`, beside the same graph in a loop that is written by hand.
#include <lacuna/lacuna.h>

#include <array>
#include <chrono>
#include <fstream>

#include "tools/bench/benchmarks.h"
#include "tools/bench/temporary_file.h"
#include "tools/click_log/rows.h"

namespace lacuna::bench {
namespace {

constexpr int64_t kLogRows = 200'000, kEmbedWidth = 16;

Dense logits_of(const std::vector<Dense>& parts, int64_t units) {
  return dense("out", dense("hidden", concat(parts, 1), units, {Activation::RELU}), 1);
}

/// Both contenders time their second epoch, when every row has its memory.
double epoch_of_network(const std::string& path, const io::SchemaOptions& reading, int64_t units, int threads) {
  const auto define = [&](models::Network& net) {
    std::vector<Dense> parts;
    for (const std::string& column : net.columns()) parts.push_back(net.embed(column, kEmbedWidth));
    net.predict(logits_of(parts, units));
  };
  std::chrono::steady_clock::time_point start, end;
  const auto note_time = [&](const models::Progress& progress) {
    (progress.rows_done == 0 ? start : end) = std::chrono::steady_clock::now();
  };
  models::train({.data = {path}, .schema = reading, .epochs = 2, .threads = threads, .network = define},
                {.on_progress = note_time});
  return std::chrono::duration<double, std::milli>(end - start).count();
}

double epoch_by_hand(const io::Dataset& data, int64_t units, int threads) {
  const std::vector<io::Schema::Column> columns = data.schema().columns();
  Graph graph;
  std::vector<Ids> ids;
  std::vector<Dense> parts;
  for (const io::Schema::Column& column : columns) {
    const Table table = graph.table("table_" + column.name, column.rows, kEmbedWidth, init::normal(0.03));
    parts.push_back(lookup(table, ids.emplace_back(graph.ids(column.name))));
  }
  const Dense labels = graph.input("labels"), loss = logistic_loss(squeeze(logits_of(parts, units), 1), labels);
  optim::Adagrad for_tables({.learning_rate = 0.1});
  std::array<std::vector<optim::Gradient>, 2> gradients;
  for (const optim::Gradient& one : for_tables.compute_gradients(loss))
    gradients[one.variable.is<Table>() ? 0 : 1].push_back(one);
  Runtime runtime(graph, {.threads = threads});
  const Step step =
      runtime.compile({loss}, {for_tables.apply_gradients(gradients[0]), optim::Adam().apply_gradients(gradients[1])});

  io::Batch batch;
  std::vector<std::vector<int64_t>> rows(columns.size());
  const auto run_epoch = [&](int64_t number) {
    for (io::Epoch epoch(data.size(), {.epoch = number}); epoch.next();) {
      data.gather(epoch.rows(), batch);
      std::vector<Feed> feeds{{labels, batch.labels}};
      for (size_t i = 0; i < columns.size(); ++i) {
        rows[i].resize(batch.labels.size());
        for (size_t row = 0; row < rows[i].size(); ++row)
          rows[i][row] = batch.ids[row * columns.size() + i] - columns[i].first_row;
        feeds.emplace_back(ids[i], rows[i]);
      }
      step(feeds);
    }
  };
  run_epoch(0);
  return milliseconds([&] { run_epoch(1); });
}

}  // namespace

std::vector<Line> network(const Settings& settings) {
  constexpr int kNetworkTurns = 5;
  const TemporaryFile log("log");
  std::string text;
  for (int64_t row = 0; row < kLogRows; ++row) click_log::append_criteo_row(text, 1, row);
  std::ofstream(log.path) << text;
  std::vector<Line> lines;
  for (const auto& [columns, units] : {std::pair<int, int64_t>{4, 64}, {26, 64}, {26, 256}}) {
    io::SchemaOptions reading{.label = "1", .header = false, .guess_by_value = false};
    for (int column = 15; column < 15 + columns; ++column) reading.columns.push_back(std::to_string(column));
    const io::Dataset data({log.path}, reading);
    std::array<std::vector<double>, 3> times;
    for (int turn = 0; turn < kNetworkTurns; ++turn) {
      times[0].push_back(epoch_by_hand(data, units, settings.threads));
      times[1].push_back(epoch_of_network(log.path, reading, units, settings.threads));
      times[2].push_back(times[1].back() / times[0].back());
    }
    lines.push_back({{"columns", int64_t{columns}},
                     {"units", units},
                     {"by_hand_ms", median(times[0])},
                     {"network_ms", median(times[1])},
                     {"ratio", median(times[2])}});
  }
  return lines;
}

}  // namespace lacuna::bench

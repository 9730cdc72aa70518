#include <fmt/format.h>
#include <lacuna/lacuna.h>

#include <algorithm>
#include <fstream>
#include <future>
#include <sstream>

#include "tools/bench/benchmarks.h"
#include "tools/bench/temporary_file.h"
#include "tools/click_log/rows.h"

namespace lacuna::bench {
namespace {

constexpr int64_t kLargeRequest = 200;
/// There are enough distinct requests that their rows of the table do not stay in a core's cache.
constexpr int64_t kMostRequestRows = 100'000;

void write_criteo_log(const std::string& path, int64_t rows, uint64_t seed) {
  std::string text;
  for (int64_t row = 0; row < rows; ++row) click_log::append_criteo_row(text, seed, row);
  std::ofstream(path) << text;
}

/// A model, and the lines that will be sent to it.
struct Service {
  Service(const std::string& model, const std::string& data)
      : predictor(models::Predictor::load(model)), lines(first_lines(data)), layout(predictor.layout(lines.front())) {
    if (layout.has_header()) lines.erase(lines.begin());
  }

  static std::vector<std::string> first_lines(const std::string& path) {
    std::ifstream file(path);
    std::vector<std::string> lines;
    for (std::string line; std::ssize(lines) < kMostRequestRows && std::getline(file, line);)
      lines.push_back(line + '\n');
    if (std::ssize(lines) <= kLargeRequest) throw Error(fmt::format("{} must have over {} lines", path, kLargeRequest));
    return lines;
  }

  std::vector<std::string> requests(int64_t rows) const {
    std::vector<std::string> all(lines.size() / rows);
    for (size_t line = 0; line < all.size() * rows; ++line) all[line / rows] += lines[line];
    return all;
  }

  models::Predictor predictor;
  std::vector<std::string> lines;
  models::LineLayout layout;
};

/// The requests are other rows than the training rows, so some of their values are new to the model.
Service generated_service() {
  const TemporaryFile log("log.tsv");
  const TemporaryFile model("model");
  write_criteo_log(log.path, 200'000, 0);
  models::train({.data = {log.path},
                 .schema = {.label = "1", .header = false},
                 .model = models::ModelType::FM,
                 .epochs = 1,
                 .out = model.path});
  write_criteo_log(log.path, kMostRequestRows, 1);
  return {model.path, log.path};
}

/// Sends requests one after another for a fixed time, and returns the microseconds that each took.
std::vector<double> latencies(const Service& service, const std::vector<std::string>& requests, size_t first) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> times;
  Clock::time_point now = Clock::now();
  for (const Clock::time_point end = now + std::chrono::milliseconds(400); now < end;) {
    service.predictor.predict_lines(service.layout, requests[(first + times.size()) % requests.size()]);
    const Clock::time_point before = std::exchange(now, Clock::now());
    times.push_back(std::chrono::duration<double, std::micro>(now - before).count());
  }
  return times;
}

/// One size of request on one number of threads, with a figure of each kind for each round.
struct ServingCase {
  void measure(const Service& service) {
    const std::vector<std::string> requests = service.requests(rows);
    std::vector<std::future<std::vector<double>>> callers(threads);
    std::vector<double> all;
    const double elapsed_ms = milliseconds([&] {
      for (int64_t i = 0; i < threads; ++i)
        callers[i] = std::async(std::launch::async,
                                [&, i] { return latencies(service, requests, requests.size() * i / threads); });
      for (const auto& caller : callers) caller.wait();
    });
    for (auto& caller : callers) std::ranges::copy(caller.get(), std::back_inserter(all));
    std::ranges::sort(all);
    medians.push_back(all[all.size() / 2]);
    tails.push_back(all[all.size() * 99 / 100]);
    throughputs.push_back(static_cast<double>(std::ssize(all) * rows) * 1000 / elapsed_ms);
  }

  int64_t rows;
  int64_t threads;
  std::vector<double> medians{};
  std::vector<double> tails{};
  std::vector<double> throughputs{};
};

/// One request in two forms. Every second column is in the context.
struct CandidateRequest {
  explicit CandidateRequest(int64_t number) {
    for (int64_t row = 0; row < kLargeRequest; ++row) {
      std::string line;
      click_log::append_criteo_row(line, 1, number * kLargeRequest + row);
      line.back() = '\t';
      // The first column is the label.
      std::istringstream cells(line.substr(line.find('\t') + 1));
      models::Row& own = candidates.emplace_back();
      for (int column = 2; std::getline(cells, line, '\t'); ++column) {
        if (column % 2 == 0 || row == 0) (column % 2 == 0 ? own : context).emplace_back(std::to_string(column), line);
      }
      std::ranges::copy(own, std::back_inserter(rows.emplace_back(context)));
    }
  }

  models::Row context;
  std::vector<models::Row> candidates;
  std::vector<models::Row> rows;
};

void define_perceptron(models::Network& net) {
  std::vector<Dense> fields;
  for (const std::string& column : net.columns()) fields.push_back(net.embed(column, 16));
  net.predict(dense("output", dense("hidden", concat(fields, 1), 64, {Activation::RELU}), 1));
}

std::vector<Line> compare_candidates(int rounds) {
  const TemporaryFile log("log.tsv");
  const TemporaryFile model("model");
  write_criteo_log(log.path, 100'000, 0);
  std::vector<CandidateRequest> requests;
  while (requests.size() < 100) requests.emplace_back(std::ssize(requests));
  std::vector<Line> lines;
  using enum models::ModelType;
  for (const models::ModelType type : {LINEAR, FM, DEEPFM, NETWORK}) {
    models::TrainOptions options{
        .data = {log.path}, .schema = {.label = "1", .header = false}, .epochs = 1, .out = model.path};
    if (type == NETWORK) options.network = define_perceptron;
    if (type != NETWORK) options.model = type;
    models::train(options);
    const models::Predictor predictor = models::Predictor::load(model.path);
    std::vector<double> whole, shared;
    for (int round = 0; round < rounds; ++round) {
      for (const CandidateRequest& one : requests)
        whole.push_back(1000 * milliseconds([&] { predictor.predict_batch(one.rows); }));
      for (const CandidateRequest& one : requests)
        shared.push_back(1000 * milliseconds([&] { predictor.predict_candidates(one.context, one.candidates); }));
    }
    lines.push_back({{"model", std::string(predictor.file().spec().name())},
                     {"whole_rows_us", median(whole)},
                     {"candidates_us", median(shared)},
                     {"times_as_fast", median(whole) / median(shared)}});
  }
  return lines;
}

}  // namespace

std::vector<Line> serve(const Settings& settings) {
  if (settings.serve.candidates) return compare_candidates(settings.serve.rounds);
  const Service service =
      settings.serve.model.empty() ? generated_service() : Service(settings.serve.model, settings.serve.data);
  const int64_t threads = settings.threads == 0 ? 2 : settings.threads;
  std::vector<ServingCase> cases;
  for (const int64_t rows : {int64_t{1}, kLargeRequest}) {
    cases.push_back({rows, 1});
    if (threads > 1) cases.push_back({rows, threads});
  }
  for (int round = 0; round < settings.serve.rounds; ++round) {
    for (ServingCase& each : cases) each.measure(service);
  }
  std::vector<Line> lines(cases.size());
  std::ranges::transform(cases, lines.begin(), [](const ServingCase& each) {
    return Line{{"rows", each.rows},
                {"threads", each.threads},
                {"median_us", median(each.medians)},
                {"p99_us", median(each.tails)},
                {"rows_per_second", static_cast<int64_t>(median(each.throughputs))}};
  });
  return lines;
}

}  // namespace lacuna::bench

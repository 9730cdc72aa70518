#include "models/run/run_record.h"

#include <fmt/format.h>

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <utility>

#include "io/file.h"

namespace lacuna::models {

namespace {

using Json = nlohmann::json;

Json durations_json(const detail::Durations& durations) {
  return {{"finished", durations.finished},
          {"total", durations.total},
          {"squares", durations.squares},
          {"unfinished", durations.unfinished},
          {"unfinished_total", durations.unfinished_total}};
}

detail::Durations durations_in(const Json& json) {
  return {json.at("finished"), json.at("total"), json.at("squares"), json.at("unfinished"),
          json.at("unfinished_total")};
}

Json coding_json(const distributed::CodedOptions& code, const detail::JobStatistics& statistics) {
  const auto mean = [](int64_t total, int64_t count) { return total / std::max<int64_t>(1, count); };
  return {{"workers", statistics.ranks.size() - 1},
          {"load", code.stragglers + code.reduction},
          {"stragglers", code.stragglers},
          {"reduction", code.reduction},
          {"late_ranks", late_ranks(statistics)},
          {"reply_bytes", mean(statistics.reply_bytes, statistics.computing.finished)},
          {"sum_bytes", mean(statistics.sum_bytes, statistics.steps)},
          {"seconds_computing", durations_json(statistics.computing)},
          {"seconds_replying", durations_json(statistics.replying)}};
}

Json scores_json(Scores scores) {
  Json json{{"examples", scores.examples}};
  for (const Scores& more : std::exchange(scores.more_labels, {})) json["more_labels"][more.label] = scores_json(more);
  for (const auto& [name, value] : scores.measures()) json[name] = value;
  if (!scores.label.empty()) json["label"] = scores.label;
  if (scores.ranking) json["users"] = scores.ranking->users;
  if (scores.groups > 0) {
    json["groups"] = scores.groups;
    json["groups_with_both_classes"] = scores.groups_with_both_classes;
  }
  return json;
}

Json ranks_json(const detail::JobStatistics& statistics) {
  Json json = Json::array();
  for (const distributed::Statistics& rank : statistics.ranks) {
    json.push_back({{"examples", rank.examples},
                    {"bytes_sent", rank.bytes_sent},
                    {"bytes_received", rank.bytes_received},
                    {"seconds_waiting", rank.seconds_waiting}});
  }
  for (size_t rank = 0; rank < statistics.late_steps.size(); ++rank)
    json[rank]["late_steps"] = statistics.late_steps[rank];
  return json;
}

bool is_plausible(const detail::Durations& seen) {
  return seen.finished > 0 && seen.unfinished >= 0 && std::min({seen.total, seen.squares, seen.unfinished_total}) >= 0;
}

}  // namespace

std::vector<int> late_ranks(const detail::JobStatistics& statistics) {
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(statistics.late_steps); ++rank) {
    if (statistics.steps > 0 && 10 * statistics.late_steps[rank] >= 9 * statistics.steps) ranks.push_back(rank);
  }
  return ranks;
}

CodedRun read_coded_run(const std::string& path) try {
  std::ifstream file(path);
  if (!file) throw Error(fmt::format("{}: cannot open: {}", path, std::generic_category().message(errno)));
  const Json json = Json::parse(file);
  if (json.contains("status") && !json.contains("coding")) {
    throw Error(
        fmt::format("{}: only a run with a coordinator times its workers; train once more under mpirun, with "
                    "{{.stragglers = 0}} and without {{.no_coordinator}} or {{.shard_tables}}",
                    path));
  }
  const Json& coding = json.at("coding");
  const CodedRun run{coding.at("workers"),
                     coding.at("load"),
                     coding.at("reduction"),
                     coding.at("reply_bytes"),
                     coding.at("sum_bytes"),
                     durations_in(coding.at("seconds_computing")),
                     durations_in(coding.at("seconds_replying"))};
  if (run.reduction < 1 || run.load < run.reduction || run.workers < run.load ||
      run.workers > distributed::kMostWorkers || !(run.reply_bytes > 0) || !(run.sum_bytes > 0) ||
      !is_plausible(run.computing) || !is_plausible(run.replying)) {
    throw Error(fmt::format("{}: it times no finished step, or its figures are impossible", path));
  }
  return run;
} catch (const Json::exception& error) {
  throw Error(fmt::format("{}: not a report of `lacuna train`: {}", path, error.what()));
} catch (const std::ios_base::failure& error) {
  throw Error(fmt::format("{}: cannot read: {}", path, error.code().message()));
}

void invalidate_report(const std::string& path) {
  if (io::output_at(path) != io::Output::REPORT) return;
  try {
    io::check_writable(path, io::Output::REPORT);
    write_failure_report(path, "the run has not ended, or ended before it could report why");
  } catch (const Error&) {
    std::error_code ignored;
    std::filesystem::resize_file(path, 0, ignored);
  }
}

void write_report(const std::string& path, const RunRecord& record) {
  const Report& report = record.report;
  Json json = {{"status", record.error ? "failed" : "ok"}, {"seconds", report.seconds}};
  if (record.can_go_on) json["can_go_on"] = true;
  if (record.is_training) {
    json["epochs"] = report.epochs;
    json["steps"] = report.steps;
    json["ranks"] = ranks_json(record.statistics);
  }
  if (record.coding) json["coding"] = coding_json(*record.coding, record.statistics);
  if (record.groups) {
    json["groups"] = {{"count", record.groups->count},
                      {"stragglers", record.groups->options.stragglers},
                      {"reduction", record.groups->options.reduction},
                      {"late_ranks", late_ranks(record.statistics)}};
  }
  if (record.error) json["error"] = *record.error;
  if (!report.model.empty()) json["model"] = report.model;
  if (report.train) json["train"] = scores_json(*report.train);
  if (report.progressive) json["progressive"] = scores_json(*report.progressive);
  if (report.keys) json["keys"] = *report.keys;
  if (report.bad_rows) json["bad_rows"] = *report.bad_rows;
  if (report.held_out) json["held_out"] = scores_json(*report.held_out);
  if (report.validation) json["validation"] = scores_json(*report.validation);
  if (report.test) json["test"] = scores_json(*report.test);

  io::AtomicFile file(path, io::Output::REPORT);
  // An error may quote a cell or a path that is not UTF-8.
  file.write(json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n');
  file.commit();
}

void write_failure_report(const std::string& path, const std::string& cause) {
  RunRecord record;
  record.error = cause;
  write_report(path, record);
}

}  // namespace lacuna::models

#include "tools/cli/report.h"

#include <nlohmann/json.hpp>

#include "io/file.h"

namespace lacuna::cli {

void write_report(const std::string& path, const Report& report) {
  using Json = nlohmann::json;
  const auto scores_json = [](const Scores& scores) {
    return Json{{"examples", scores.examples}, {"auc", scores.auc}, {"log_loss", scores.log_loss}};
  };
  Json json = {{"status", report.error ? "failed" : "ok"},
               {"epochs", report.epochs},
               {"steps", report.steps},
               {"seconds", report.seconds}};
  for (const distributed::Statistics& rank : report.ranks) {
    json["ranks"].push_back({{"examples", rank.examples},
                             {"bytes_sent", rank.bytes_sent},
                             {"bytes_received", rank.bytes_received},
                             {"seconds_waiting", rank.seconds_waiting}});
  }
  if (report.error) json["error"] = *report.error;
  if (report.train) json["train"] = scores_json(*report.train);
  if (report.test) json["test"] = scores_json(*report.test);

  io::AtomicFile file(path);
  // An error may quote a cell or a path that is not UTF-8.
  file.write(json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n');
  file.commit();
}

}  // namespace lacuna::cli

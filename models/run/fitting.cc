// Fitting the model of a step's time to what a coded run measured.
#include <algorithm>
#include <cmath>

#include "models/run/run_record.h"

namespace lacuna::models {
namespace {

/// Fits a time that is a constant shift plus an exponential. An exponential's deviation equals its mean, so the shift
/// is the mean less the deviation; the shortest time seen would depend on a single sample. A reply that never came adds
/// to the total time, but not to the number of events.
void fit_durations(const detail::Durations& seen, double scale, double& shift, double& rate) {
  constexpr double kLeastSpread = 1e-9;
  const auto finished = static_cast<double>(seen.finished);
  const double mean = seen.total / finished;
  const double least = std::max(0.0, mean - std::sqrt(std::max(0.0, seen.squares / finished - mean * mean)));
  const double cut_off = std::max(0.0, seen.unfinished_total - least * static_cast<double>(seen.unfinished));
  shift = least / scale;
  rate = scale / std::max(kLeastSpread, mean - least + cut_off / finished);
}

}  // namespace

distributed::TimingModel fit_timing(const std::string& report_path, std::optional<int> workers) {
  const CodedRun run = read_coded_run(report_path);
  distributed::TimingModel model{.workers = workers.value_or(run.workers)};
  if (run.workers > run.load) {
    const double sum_over_reply = run.sum_bytes / (run.reply_bytes * run.reduction);
    model.growth =
        std::clamp(std::log(sum_over_reply) / std::log(static_cast<double>(run.workers) / run.load), 0.0, 1.0);
  }
  const double subsets = static_cast<double>(run.load) * model.workers / run.workers;
  fit_durations(run.computing, subsets, model.t1, model.rate1);
  fit_durations(run.replying, std::pow(subsets, model.growth) / run.reduction, model.t2, model.rate2);
  return model;
}

}  // namespace lacuna::models

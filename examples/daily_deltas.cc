// Trains day after day on a log whose ads come and go. Each day's training saves a delta, which a Predictor takes while
// it serves. It writes its files into the folder daily_deltas_files, and removes them at the end.
#include <lacuna/models/predictor.h>
#include <lacuna/models/training.h>

#include <atomic>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <random>
#include <thread>

namespace models = lacuna::models;

namespace {

/// Each day 50 new ads start, and each runs for 4 days. Every third ad is a good one.
void write_log(const std::string& path, unsigned day) {
  std::mt19937 random(day);
  std::ofstream log(path);
  log << "clicked,ad,site\n";
  for (int row = 0; row < 20'000; ++row) {
    const size_t ad = size_t{50} * day + random() % 200, site = random() % 10;
    log << (random() % 100 < (ad % 3 == 0 ? 70 : 5) + site ? 1 : 0) << ",ad" << ad << ",site" << site << '\n';
  }
}

}  // namespace

int main() try {
  const std::string folder = "daily_deltas_files", log = folder + "/today.csv", model = folder + "/model.safetensors";
  std::filesystem::create_directory(folder);
  models::TrainOptions training{
      .data = {log}, .schema = {.label = "clicked"}, .out = model, .stream = true, .forget_after = 60, .deltas = true};
  write_log(log, 0);
  models::train(training);
  training.resume = model;

  const auto serving = models::Predictor::load(model);
  const auto never_updated = models::Predictor::load(model);
  std::atomic<long> requests = 0;
  const std::jthread traffic([&](const std::stop_token& stop) {
    do {
      serving.predict({{"ad", "ad" + std::to_string(requests++ % 500)}, {"site", "site3"}});
      std::this_thread::yield();
    } while (!stop.stop_requested());
  });

  std::printf("day  served  stale   keys   (the log loss on each day's rows, before training on them)\n");
  for (unsigned day = 1; day <= 6; ++day) {
    write_log(log, day);
    const double served = serving.evaluate({log}).loss, stale = never_updated.evaluate({log}).loss;
    const models::Report report = models::train(training);
    while (std::filesystem::exists(serving.next_delta())) serving.apply_delta(serving.next_delta());
    std::printf("%u    %.4f  %.4f  %ld\n", day, served, stale, report.keys.value_or(0));
  }
  std::printf("requests %ld\n", requests.load());
  std::filesystem::remove_all(folder);
} catch (const std::exception& error) {
  std::fprintf(stderr, "daily_deltas: %s\n", error.what());
  return 1;
}

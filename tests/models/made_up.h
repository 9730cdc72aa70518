// Writing made-up rows, and training on them.
#pragma once

#include <fmt/format.h>
#include <lacuna/models/predictor.h>
#include <lacuna/models/training.h>

#include <functional>
#include <random>

#include "tests/io/scratch.h"

namespace lacuna::test {

class MadeUp : public InScratchFolder {
 protected:
  /// Writes a file of `count` rows, and returns its path.
  static std::string file(const std::string& path, const std::string& header, int count,
                          const std::function<std::string(int row)>& row) {
    std::string text = header + '\n';
    for (int i = 0; i < count; ++i) text += row(i) + '\n';
    write_file(path, text);
    return path;
  }

  /// The label is "y", and the model is saved as "model". The messages are added to `said`.
  models::Report train(models::TrainOptions options) {
    if (options.resume.empty() && options.schema.task != io::Task::RANKING) options.schema.label = "y";
    if (options.out.empty()) options.out = "model";
    options.threads = 1;
    return models::train(options,
                         {.on_message = [this](const models::Message& message) { said += message.text + '\n'; }});
  }

  // The standard's distributions differ between libraries, so these are written out.
  double uniform() { return static_cast<double>(random() >> 11) * 0x1p-53; }
  int below(int count) { return static_cast<int>(random() % count); }
  int coin(double logit) { return uniform() < 1 / (1 + std::exp(-logit)) ? 1 : 0; }
  double normal() { return std::sqrt(-2 * std::log(1 - uniform())) * std::cos(2 * std::acos(-1.0) * uniform()); }

  std::mt19937_64 random{1};
  std::string said;
};

}  // namespace lacuna::test

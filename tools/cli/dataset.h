// The user's files as encoded examples. What was guessed, skipped or not recognised is told on standard error.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "io/schema.h"
#include "tools/cli/commands.h"

namespace lacuna::cli {

struct Examples {
  io::EncodedRows features{};
  std::vector<float> labels{};
};

struct TrainingSet {
  io::Schema schema{};
  Examples examples{};
};

TrainingSet read_training_set(const TrainOptions& given, int64_t weights_per_row);
Examples read_test_set(const std::string& path, const std::string& label, const io::Schema& schema);
io::EncodedRows read_unlabelled(const std::string& path, const io::Schema& schema);

}  // namespace lacuna::cli

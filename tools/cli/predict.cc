#include <fmt/format.h>

#include <iterator>

#include "tools/cli/commands.h"
#include "tools/cli/console.h"
#include "tools/cli/dataset.h"
#include "tools/cli/model_file.h"
#include "tools/cli/scoring.h"

namespace lacuna::cli {

void predict(const std::string& model_path, const std::string& data_path) {
  // Under mpirun, each prediction is still printed once.
  if (distributed::World().rank() != 0) return;
  LoadedModel loaded = load_model(model_path);
  const io::EncodedRows features = read_unlabelled(data_path, loaded.schema);
  std::string lines = "prediction\n";
  for (const float logit : compute_logits(loaded.runtime, loaded.model, features, all_rows(features))) {
    fmt::format_to(std::back_inserter(lines), "{:.9g}\n", probability(logit));
  }
  print_result(lines);
}

}  // namespace lacuna::cli

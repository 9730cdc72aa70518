#include <fmt/format.h>

#include <iterator>

#include "distributed/transport/launcher.h"
#include "io/text/text.h"
#include "tools/cli/commands.h"
#include "tools/cli/console.h"
#include "tools/cli/model_file.h"
#include "tools/cli/scoring.h"

namespace lacuna::cli {

void predict(const std::string& model_path, const std::vector<std::string>& data_paths) {
  // Under mpirun, each prediction is still printed once.
  if (distributed::launched_rank() != 0) return;
  LoadedModel loaded(model_path);
  const io::Dataset data(data_paths, loaded.file.schema, {.labels = false});
  print_notes(data.notes());
  if (const std::string& positive = data.schema().positive_label();
      data.schema().task() == io::Task::BINARY && positive != "1")
    print_progress("note: a prediction is the probability of " + io::quote(positive));
  std::string lines = "prediction\n";
  for_each_output(loaded.runtime, loaded.model, data, {},
                  [&](const io::Batch& /*batch*/, std::span<const float> outputs) {
                    for (const float output : outputs)
                      fmt::format_to(std::back_inserter(lines), "{:.9g}\n",
                                     prediction_from(output, data.schema().task(), loaded.file.spec.scale));
                    print_result(std::exchange(lines, {}));
                  });
  print_result(lines);
}

}  // namespace lacuna::cli

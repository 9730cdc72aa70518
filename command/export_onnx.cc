// `lacuna export --format onnx`: a whole model, for other runtimes.
#ifdef LACUNA_WITH_ONNX
#include <lacuna/interop/onnx.h>
#endif

#include <filesystem>

#include "commands.h"
#include "console.h"

namespace lacuna::cli {

void export_onnx(const ExportOptions& options) {
  if (options.out.empty()) throw models::OptionError("--format onnx needs --out FILE");
  if (!options.table.empty() || !options.column.empty())
    throw models::OptionError("--format onnx writes the whole model, so it takes neither --table nor --column");
#ifdef LACUNA_WITH_ONNX
  note_if_unfinished(models::ModelFile(options.model), options.model);
  const std::string summary = interop::save_model_as_onnx(options.model, options.out).describe();
  // With --out /dev/stdout, the summary must not follow the model.
  std::error_code ignored;
  const bool is_file = std::filesystem::is_regular_file(std::filesystem::symlink_status(options.out, ignored));
  is_file ? print_result(summary) : write_progress(summary);
#else
  throw Error("this lacuna was built without ONNX; build it from source with -DLACUNA_WITH_ONNX=ON");
#endif
}

}  // namespace lacuna::cli

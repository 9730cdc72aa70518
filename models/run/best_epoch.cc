#include "models/run/best_epoch.h"

#include <cstdlib>
#include <filesystem>

#include "io/checkpoint/delta_names.h"
#include "io/file.h"
#include "io/write_once.h"
#include "models/run/save_places.h"

namespace lacuna::models {

std::string best_epoch_path(const std::string& model) {
  if (model.empty() || io::is_stream(model)) return {};
  std::string path = io::without_last_slashes(model);
  while (path.ends_with(kUnfinishedEnding)) path.resize(path.size() - kUnfinishedEnding.size());
  return path + ".best-epoch";
}

BestEpoch::BestEpoch(const RunContext& run) : run_(run), path_(best_epoch_path(run.options.out)) {
  if (!path_.empty() || !run.cluster.leads()) return;
  temporary_folder_ = std::filesystem::temp_directory_path() / "lacuna-XXXXXX";
  if (::mkdtemp(temporary_folder_.data()) == nullptr)
    throw Error(fmt::format("cannot keep the best epoch in {}: {}; give {{.out}}, or set TMPDIR", temporary_folder_,
                            std::generic_category().message(errno)));
  path_ = temporary_folder_ + "/best-epoch";
}

BestEpoch::~BestEpoch() {
  std::error_code ignored;
  if (!temporary_folder_.empty()) std::filesystem::remove_all(temporary_folder_, ignored);
}

void BestEpoch::take_over(const std::string& model, const Position& position) const {
  if (!run_.cluster.leads()) return;
  const std::unique_ptr<ModelArchive> file = open(best_epoch_path(model), position);
  io::write_once(run_.cluster.member, path_, [&] { io::copy_files(file->files, path_); });
}

std::unique_ptr<ModelArchive> BestEpoch::open(const std::string& path, const Position& position) const try {
  auto file = std::make_unique<ModelArchive>(path);
  Recipe recipe;
  Position best;
  read_recipe(*file, recipe, best);
  // A run that was killed may have found a better epoch after its last checkpoint.
  const bool fits = best.best_epoch == position.best_epoch
                        ? best.best_loss == position.best_loss
                        : best.best_epoch > position.best_epoch && best.best_loss < position.best_loss;
  if (!fits || best.rows != position.rows || best.validation != position.validation)
    file->archive.fail("it is another run's");
  return file;
} catch (const Error& error) {
  const std::string cause =
      fmt::format("unable to read epoch {}, the best so far: {}", position.best_epoch, error.what());
  // The job may have ended, and removed the file, before a late member comes here.
  if (run_.cluster.member != nullptr) run_.retire(cause);
  throw Error(cause);
}

}  // namespace lacuna::models

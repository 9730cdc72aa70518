#include "graph/runtime/pass_log.h"

#include <fmt/format.h>
#include <fnmatch.h>
#include <lacuna/graph/picture/picture.h>

#include <atomic>
#include <cstdlib>
#include <fstream>
#include <system_error>

#include "graph/runtime/distribution.h"
#include "graph/runtime/state.h"

namespace lacuna::detail {
namespace {

[[noreturn]] void refuse_dump(const std::filesystem::path& path, const std::error_code& error) {
  throw Error(fmt::format("LACUNA_DUMP: {}: cannot write: {}", path.string(), error.message()));
}

/// One for each compilation of the process, whichever Runtime makes it.
std::filesystem::path new_dump_folder(const State& state, bool training) {
  const char* const root = std::getenv("LACUNA_DUMP");
  if (root == nullptr || *root == '\0') return {};
  static std::atomic<int> compilations = 0;
  const int rank = state.distribution ? state.distribution->rank() : 0;
  std::filesystem::path folder =
      std::filesystem::path(root) / fmt::format("{}{:02}_{}", rank == 0 ? "" : fmt::format("rank_{}/", rank),
                                                ++compilations, training ? "training" : "evaluation");
  try {
    std::filesystem::create_directories(folder);
    // An earlier run may have had other passes.
    for (const std::filesystem::path& old : std::filesystem::directory_iterator(folder)) {
      if (fnmatch("+([0-9])_+([a-z_]).@(txt|dot)", old.filename().c_str(), FNM_EXTMATCH) == 0)
        std::filesystem::remove(old);
    }
  } catch (const std::filesystem::filesystem_error& error) {
    refuse_dump(folder, error.code());
  }
  return folder;
}

void write_dump(const std::filesystem::path& path, const std::string& text) {
  if (!(std::ofstream(path) << text << std::flush)) refuse_dump(path, {errno, std::generic_category()});
}

}  // namespace

PassLog::PassLog(const State& state, const Program& written)
    : options_(state.options), folder_(new_dump_folder(state, written.training)) {
  add("written", written);
}

void PassLog::add(std::string_view pass, const Program& program) const {
  if (!options_.after_pass && folder_.empty()) return;
  // A copy has no dead nodes, and the caller can do no harm with it.
  const Graph graph = rewrite(program, pass, keep).graph;
  if (options_.after_pass) options_.after_pass(pass, graph);
  if (folder_.empty()) return;
  const std::string stem = fmt::format("{}_{}", stages_++, pass);
  write_dump(folder_ / (stem + ".txt"), to_text(graph));
  write_dump(folder_ / (stem + ".dot"), to_dot(graph));
}

}  // namespace lacuna::detail

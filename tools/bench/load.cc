#include <lacuna/lacuna.h>
#include <xxhash.h>

#include <algorithm>
#include <filesystem>

#include "io/file.h"
#include "tools/bench/benchmarks.h"
#include "tools/bench/temporary_file.h"

namespace lacuna::bench {
namespace {

/// The least that checking a file can cost: each piece goes into one small buffer, which stays in the cache.
void read_and_hash(const std::string& path) {
  constexpr uint64_t kPiece = 1 << 18;
  const io::InputFile file(path);
  std::vector<std::byte> buffer(kPiece);
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(), XXH3_freeState);
  XXH3_64bits_reset(state.get());
  for (uint64_t offset = 0; offset < file.size(); offset += kPiece) {
    const std::span piece = std::span(buffer).first(std::min(kPiece, file.size() - offset));
    file.read_at(offset, piece);
    XXH3_64bits_update(state.get(), piece.data(), piece.size());
  }
}

}  // namespace

std::vector<Line> load(const Settings& settings) {
  constexpr int kLoadRounds = 7;
  constexpr int64_t kLoadWidth = 64;
  Graph graph;
  // The table and its Adagrad state are each half of the file.
  const int64_t rows = (settings.checkpoint_mib << 20) / (2 * kLoadWidth * int64_t{sizeof(float)});
  static_cast<void>(optim::Adagrad().minimize(
      sum(lookup(graph.table("table", rows, kLoadWidth, init::normal(0.05)), graph.ids("ids")))));
  const TemporaryFile checkpoint("checkpoint");
  io::save_checkpoint(Runtime(graph), checkpoint.path);

  std::vector<double> hashing;
  std::vector<double> loading;
  std::vector<double> ratios;
  for (int round = 0; round < kLoadRounds; ++round) {
    hashing.push_back(milliseconds([&] { read_and_hash(checkpoint.path); }));
    Runtime runtime(graph, {.threads = settings.threads});
    loading.push_back(milliseconds([&] { io::load_checkpoint(runtime, checkpoint.path); }));
    ratios.push_back(loading.back() / hashing.back());
  }
  return {{{"file_mib", static_cast<int64_t>(std::filesystem::file_size(checkpoint.path) >> 20)},
           {"read_and_hash_ms", median(hashing)},
           {"load_ms", median(loading)},
           {"ratio", median(ratios)}}};
}

}  // namespace lacuna::bench

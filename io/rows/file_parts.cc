#include "io/rows/file_parts.h"

#include <lacuna/graph/error.h>

#include <algorithm>
#include <filesystem>

#include "graph/random.h"
#include "graph/system/digest.h"
#include "io/file.h"
#include "io/tables/data_table.h"

namespace lacuna::io {
namespace {

constexpr int64_t kLeastPartBytes = 64 << 10;
/// A rank trains on the rows that it read, so a part that is too large would slow every step.
constexpr double kMostOverFairPart = 1.25;
/// A table counts as a file whose rows have this length.
constexpr int64_t kTableRowBytes = 64;

std::string text_at(const InputFile& file, int64_t offset, int64_t most) {
  std::string text(std::min(most, static_cast<int64_t>(file.size()) - offset), ' ');
  file.read_at(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

/// The files as one run of bytes.
class JoinedFiles {
 public:
  explicit JoinedFiles(const std::vector<std::string>& paths) : paths_(paths) {
    for (const std::string& path : paths) {
      if (const std::shared_ptr<const DataTable> table = open_table(path)) {
        kinds_.push_back(Kind::TABLE);
        starts_.push_back(starts_.back() + table->rows * kTableRowBytes);
        digest = detail::mix(digest) + table->digest();
        continue;
      }
      // Opening a pipe could wait for ever.
      if (std::error_code unknown; !std::filesystem::is_regular_file(path, unknown)) throw Error("not a regular file");
      const InputFile file(path);
      const std::string top = text_at(file, 0, 4096);
      kinds_.push_back(is_packed(top) ? Kind::COMPRESSED : Kind::PLAIN);
      starts_.push_back(starts_.back() + static_cast<int64_t>(file.size()));
      digest = detail::mix(digest + file.size()) + detail::digest(top);
    }
  }

  int64_t size() const { return starts_.back(); }

  /// A place near `offset` where a line or a file starts.
  int64_t cut_near(int64_t offset) const {
    if (offset == 0 || offset == size()) return offset;
    const int64_t file = std::ranges::upper_bound(starts_, offset) - starts_.begin() - 1;
    if (kinds_[file] == Kind::TABLE) return offset - (offset - starts_[file]) % kTableRowBytes;
    const size_t line_feed = kinds_[file] == Kind::COMPRESSED
                                 ? std::string::npos
                                 : text_at(InputFile(paths_[file]), offset - starts_[file], 1 << 20).find('\n');
    if (line_feed != std::string::npos) return offset + static_cast<int64_t>(line_feed) + 1;
    return offset - starts_[file] < starts_[file + 1] - offset ? starts_[file] : starts_[file + 1];
  }

  /// An empty file at `end` belongs to the next rank, if there is one.
  std::vector<FilePart> parts(int64_t begin, int64_t end, bool is_last) const {
    std::vector<FilePart> found;
    for (int64_t file = 0; file < std::ssize(paths_); ++file) {
      const int64_t first = starts_[file];
      const int64_t last = starts_[file + 1];
      if (first == last ? first < begin || (first >= end && !is_last) : std::max(first, begin) >= std::min(last, end))
        continue;
      const int64_t unit = kinds_[file] == Kind::TABLE ? kTableRowBytes : 1;
      found.push_back(
          {file, {(std::max(first, begin) - first) / unit, end < last ? (end - first) / unit : ByteRange().end}});
    }
    return found;
  }

  uint64_t digest = 0;

 private:
  enum class Kind { PLAIN, COMPRESSED, TABLE };

  const std::vector<std::string>& paths_;
  std::vector<int64_t> starts_{0};
  std::vector<Kind> kinds_;
};

}  // namespace

std::optional<std::vector<FilePart>> divide_files(const detail::Ranks& ranks, const std::vector<std::string>& paths) {
  struct Cut {
    uint64_t files = 0;
    /// Where the rank's bytes end. Negative if it cannot take part.
    int64_t end = -1;
  };
  std::optional<JoinedFiles> files;
  Cut own;
  try {
    files.emplace(paths);
    own = {files->digest, files->cut_near(files->size() * (ranks.rank() + 1) / ranks.size())};
  } catch (const Error&) {
    // Reading the files whole will name the cause, if there is one.
  }
  const std::vector<Cut> cuts = ranks.from_each("divide files", own);
  if (std::ranges::any_of(cuts, [&](const Cut& cut) { return cut.end < 0 || cut.files != own.files; }))
    return std::nullopt;
  const int64_t fair = files->size() / ranks.size();
  for (int64_t begin = 0; const Cut& cut : cuts) {
    const auto length = static_cast<double>(cut.end - std::exchange(begin, cut.end));
    if (fair < kLeastPartBytes || length < 0 || length > kMostOverFairPart * static_cast<double>(fair))
      return std::nullopt;
  }
  return files->parts(ranks.rank() == 0 ? 0 : cuts[ranks.rank() - 1].end, own.end, ranks.rank() + 1 == ranks.size());
}

}  // namespace lacuna::io

#include "io/checkpoint/pretrained.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <optional>
#include <utility>
#include <vector>

#include "io/checkpoint/conversion.h"
#include "io/checkpoint/listed_rows.h"
#include "io/checkpoint/narrow_tensors.h"
#include "io/checkpoint/npy.h"
#include "io/checkpoint/user_data.h"
#include "io/text/text.h"
#include "io/text/text_source.h"
#include "io/text/word2vec.h"

namespace lacuna::io {
namespace {

std::filesystem::file_type kind_of_file(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::status(path, ignored).type();
}

bool names_a_file(const std::string& path) { return kind_of_file(path) > std::filesystem::file_type::none; }

/// Pairs the rows of a matrix with values that are given one by one.
class RowPairer {
 public:
  /// Fills `out` with whole rows, from row `first` on.
  using Read = std::function<void(int64_t first, std::span<float> out)>;

  RowPairer(std::string path, int64_t rows, int64_t width, Read read, const UseVector& use)
      : path_(std::move(path)), rows_(rows), width_(width), read_(std::move(read)), use_(use) {}

  void add(std::string_view value) {
    const int64_t at_once = 1 + (1 << 18) / width_, place = done_ % at_once;
    if (done_ == rows_) throw Error(values_path() + ": the file has changed while it was read");
    if (place == 0) {
      piece_.resize(std::min(at_once, rows_ - done_) * width_);
      read_(done_, piece_);
    }
    const std::span row = std::span(piece_).subspan(place * width_, width_);
    if (!std::ranges::all_of(row, [](float number) { return std::isfinite(number); }))
      throw Error(fmt::format("{}: the vector of {}, in row {}, is not finite as float32", path_, quote(value), done_));
    use_(value, row);
    ++done_;
  }

  std::string values_path() const {
    const std::filesystem::path file = path_.substr(0, path_.find_last_not_of('/') + 1);
    return std::filesystem::path(file).replace_extension(".values.txt");
  }

  /// Takes the values from the file beside the matrix. `other_way` is further advice, in case there is no such file.
  void add_listed_values(std::string_view other_way = "") {
    const std::string list = values_path();
    if (!names_a_file(list))
      throw Error(fmt::format("{}: nothing says which value each row stands for; add {} with {}, one for each row{}",
                              path_, list, counted(rows_, "line"), other_way));
    int64_t lines = 0;
    for_each_line(list, [&](std::string_view /*value*/, int64_t /*line*/) { ++lines; });
    if (lines != rows_)
      throw Error(fmt::format("{} has {}, but the matrix in {} has {}; it needs one value a line, and no header", list,
                              counted(lines, "line"), path_, counted(rows_, "row")));
    for_each_line(list, [&](std::string_view value, int64_t /*line*/) { add(value); });
  }

 private:
  std::string path_;
  int64_t rows_;
  int64_t width_;
  Read read_;
  const UseVector& use_;
  std::vector<float> piece_;
  int64_t done_ = 0;
};

void require_width(const std::string& path, int64_t own, int64_t width) {
  if (own != width)
    throw Error(
        fmt::format("{}: the file's vectors have {}, but the width {} is needed", path, counted(own, "number"), width));
}

void read_npy_vectors(const std::string& path, int64_t width, const UseVector& use) {
  const NpyMatrix matrix(path);
  require_width(path, matrix.width(), width);
  RowPairer(path, matrix.rows(), width, std::bind_front(&NpyMatrix::read, &matrix), use).add_listed_values();
}

std::string chosen_matrix(const Archive& archive, const std::optional<std::string>& wanted) {
  std::vector<std::string> matrices;
  for (const std::string& name : archive.tensor_names()) {
    if (archive.type_of(name).shape.size() == 2 && !name.starts_with(reserved_tensor_name("")))
      matrices.push_back(name);
  }
  if (matrices.empty()) archive.fail("the file holds no matrix");
  if (wanted && std::ranges::count(matrices, *wanted) == 0)
    archive.fail(fmt::format("there is no matrix {}; the file has {}", quote(*wanted), quote_list(matrices)));
  if (!wanted && matrices.size() > 1)
    archive.fail(
        fmt::format("the file has several matrices, so name one as FILE:TENSOR; it has {}", quote_list(matrices)));
  return wanted.value_or(matrices[0]);
}

/// The vocabulary that has the tensor's name or, failing that, the only one with a word for each row.
std::optional<std::string> vocabulary_for(const Archive& archive, const std::string& tensor, int64_t rows) {
  std::map<std::string, int64_t> sizes = vocabulary_sizes(archive);
  std::erase_if(sizes, [&](const auto& vocabulary) { return vocabulary.second != rows; });
  if (sizes.contains(tensor)) return tensor;
  return sizes.size() == 1 ? std::optional(sizes.begin()->first) : std::nullopt;
}

void read_tensor_vectors(const std::string& path, const std::optional<std::string>& wanted, int64_t width,
                         const UseVector& use) {
  constexpr std::string_view kExport = "write its vectors with `lacuna export --format word2vec --column NAME`";
  Archive archive(path, Archive::Accepts::A_FOREIGN_FILE);
  const std::string tensor = chosen_matrix(archive, wanted);
  if (archive.has_field(listed_tensor_key(tensor)))
    archive.fail(
        fmt::format("the rows of {} are listed by their keys, so they cannot be matched by value", quote(tensor)));
  const std::vector<int64_t> shape = type_of_values(archive, tensor).shape;
  require_width(path, shape[1], width);
  require_convertible(archive, tensor);
  archive.verify(tensor);
  const auto read = [source = converted(archive, {tensor}), width](int64_t first, std::span<float> out) {
    source(first * width * int64_t{sizeof(float)}, std::as_writable_bytes(out));
  };
  RowPairer pairer(path, shape[0], width, read, use);
  const std::optional<std::string> vocabulary = vocabulary_for(archive, tensor, shape[0]);
  if (vocabulary && !names_a_file(pairer.values_path()))
    return for_each_word(archive, *vocabulary, [&](std::string_view word) { pairer.add(word); });
  pairer.add_listed_values(
      archive.is_foreign()
          ? ""
          : fmt::format(", or save them as the vocabulary {}. If this is a trained model, {}", quote(tensor), kExport));
}

/// Both a file's name and a tensor's may have colons.
std::pair<std::string, std::optional<std::string>> file_and_tensor(const std::string& path) {
  for (size_t colon = path.find(':'); colon != std::string::npos && !names_a_file(path);
       colon = path.find(':', colon + 1)) {
    if (names_a_file(path.substr(0, colon))) return {path.substr(0, colon), path.substr(colon + 1)};
  }
  return {path, std::nullopt};
}

}  // namespace

void read_vectors(const std::string& path, int64_t width, const UseVector& use) {
  if (width < 1) throw Error(fmt::format("{}: the width of vectors must be at least 1, not {}", path, width));
  const auto [file, tensor] = file_and_tensor(path);
  std::string top(9, ' ');
  if (kind_of_file(file) == std::filesystem::file_type::regular) {
    const InputFile input(file);
    input.read_at(0, std::as_writable_bytes(std::span(top).first(std::min<uint64_t>(top.size(), input.size()))));
  }
  // A safetensors file starts with the length of its JSON, in 64 bits.
  if (kind_of_file(file) == std::filesystem::file_type::directory || top.ends_with(std::string_view("\0\0\0\0{", 5)))
    return read_tensor_vectors(file, tensor, width, use);
  if (tensor) throw Error(fmt::format("{}: it is no safetensors file, so it has no tensor {}", file, quote(*tensor)));
  if (top.starts_with(kNpyMagic)) return read_npy_vectors(file, width, use);
  for (const char* const ending : {".bin", ".bin.gz", ".npz", ".pt", ".pth"}) {
    if (file.ends_with(ending))
      throw Error(fmt::format(
          "{}: vectors cannot be read from a {} file; save them as word2vec text, .npy or safetensors", file, ending));
  }
  read_word2vec(file, width, use);
}

}  // namespace lacuna::io

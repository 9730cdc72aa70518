// `lacuna export`: a table with its keys.
#include <fmt/format.h>
#include <lacuna/models/embeddings.h>

#include <algorithm>
#include <cctype>
#include <iterator>
#include <utility>

#include "commands.h"
#include "console.h"

namespace lacuna::cli {
namespace {

/// Readers split at white space and decode UTF-8. So these are written as in a URL: white space, the `reserved`
/// characters and, in a text that is not UTF-8, every byte that is not ASCII.
std::string word2vec_word(std::string_view text, std::string_view reserved = "%") {
  const bool escapes_non_ascii = !io::is_utf8(text);
  std::string word;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    const bool is_escaped =
        byte <= ' ' || (escapes_non_ascii && !isascii(byte)) || reserved.find(letter) != reserved.npos;
    word += is_escaped ? fmt::format("%{:02X}", byte) : std::string(1, letter);
  }
  return word;
}

std::string word2vec_key(const io::Schema::Key& key, bool with_feature) {
  if (with_feature) return word2vec_word(key.feature, "%=") + '=' + word2vec_word(key.value);
  return key.value.empty() ? "%" : word2vec_word(key.value);
}

}  // namespace

void export_table(const ExportOptions& options) {
  if (!options.out.empty()) throw models::OptionError("--out is for --format onnx; a table goes to standard output");
  const models::Embeddings rows(options.model, {options.table, options.column});
  const models::ModelFile& file = rows.file();
  note_if_unfinished(file, options.model);
  const bool wants_factors = rows.are_factors(), is_tsv = options.format == "tsv";
  const int64_t width = rows.width();
  Names names(options.is_raw);
  const auto tsv_cell = [&](std::string_view text) { return names.cell(text, '\t'); };

  std::string text = is_tsv ? "feature\tvalue" : fmt::format("{} {}", rows.size(), width);
  const std::vector<std::string>& classes = file.schema().classes();
  for (int64_t i = 0; is_tsv && i < width; ++i)
    text += '\t' + (wants_factors     ? fmt::format("factor_{}", i + 1)
                    : classes.empty() ? "weight"
                                      : tsv_cell("weight_" + classes[i]));
  if (is_tsv && !wants_factors && options.column.empty()) {
    text += "\n\tbias";
    for (const float bias : rows.biases()) text += fmt::format("\t{}", bias);
  }
  text += '\n';
  constexpr int64_t kRowsAtOnce = 1024;
  for (int64_t begin = 0; begin < rows.size(); begin += kRowsAtOnce) {
    const int64_t count = std::min(kRowsAtOnce, rows.size() - begin);
    const std::vector<float> values = rows.read(begin, count);
    for (int64_t i = 0; i < count; ++i) {
      const io::Schema::Key key = rows.key(begin + i);
      text += is_tsv ? tsv_cell(key.feature) + '\t' + tsv_cell(key.value)
                     : names.word(word2vec_key(key, options.column.empty()));
      for (const float number : std::span(values).subspan(i * width, width))
        fmt::format_to(std::back_inserter(text), "{}{}", is_tsv ? '\t' : ' ', number);
      text += '\n';
    }
    print_data(std::exchange(text, {}));
  }
  print_data(text);
}

}  // namespace lacuna::cli

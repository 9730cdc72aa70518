// Opening and loading safetensors files. An input is a whole file or, if it starts with a brace, a header, a line feed
// and the data: the fuzzer would seldom get the header's length right.
#include <algorithm>

#include "tests/fuzz/model.h"
#include "tests/support/archives.h"

namespace lacuna::test {
namespace {

std::string file_bytes(std::string_view input) {
  if (!input.starts_with('{')) return std::string(input);
  const uint64_t length = std::min(input.find('\n'), input.size() - 1) + 1;
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)).append(input);
}

void load_in_every_way(const std::string& path) {
  static Model model;
  for (const io::LoadOptions& options :
       {io::LoadOptions{}, io::LoadOptions{.weights_only = true}, io::LoadOptions{.grow_tables = true},
        io::LoadOptions{.weights_only = true, .stored_as = {{"w", {.transposed = true}}}}})
    model.loads([&](Runtime& runtime) { io::load_checkpoint(runtime, path, options); });
  accepts([&] { io::load_user_data(path); });
  // A packed model's vocabularies are searched where they lie in the file.
  accepts([&] {
    const auto predictor = models::Predictor::load(path);
    const std::vector<io::Schema::Column> columns = predictor.schema().columns();
    models::Row row;
    for (const io::Schema::Column& column : columns) row.emplace_back(column.name, "1");
    predictor.predict(row);
  });
}

}  // namespace

void fuzz(std::string_view input) {
  const std::string bytes = file_bytes(input);
  const std::string path = file_of(bytes);
  io::SafetensorsHeader header;
  if (!accepts([&] { header = io::read_safetensors_header(io::InputFile(path)); })) return;
  load_in_every_way(path);

  // The fuzzer cannot work out checksums either, so the same contents are written again with the right ones.
  io::SafetensorsContents contents{.metadata = header.metadata};
  for (const auto& [name, tensor] : header.tensors) {
    require(tensor.offset <= bytes.size() && tensor.size <= bytes.size() - tensor.offset, "a tensor is in its file");
    contents.tensors[name] = {tensor.type, std::as_bytes(std::span(bytes)).subspan(tensor.offset, tensor.size)};
  }
  save_archive(path, contents);
  require(io::Archive(path).tensor_names().size() == header.tensors.size(), "what is written can be read");
  load_in_every_way(path);
}

}  // namespace lacuna::test

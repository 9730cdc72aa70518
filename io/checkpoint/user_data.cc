#include "io/checkpoint/user_data.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "io/checkpoint/archive.h"
#include "io/text/text.h"

namespace lacuna::io {
namespace {

constexpr std::string_view kOwnFields = "lacuna.";

std::string bytes_tensor(const std::string& vocabulary) { return reserved_tensor_name("user/bytes/" + vocabulary); }
std::string offsets_tensor(const std::string& vocabulary) { return reserved_tensor_name("user/offsets/" + vocabulary); }

}  // namespace

void store_user_data(const UserData& user_data, SafetensorsContents& contents) {
  for (const auto& [key, value] : user_data.metadata) {
    if (key.starts_with(kOwnFields))
      throw Error(fmt::format("the metadata key {} starts with \"{}\", which is reserved", quote(key), kOwnFields));
    contents.metadata[key] = value;
  }
  for (const auto& [name, words] : user_data.vocabularies) {
    std::string bytes;
    std::vector<int64_t> offsets{0};
    for (const std::string& word : words) offsets.push_back(std::ssize(bytes += word));
    contents.tensors[bytes_tensor(name)] = owning_tensor("U8", std::move(bytes));
    contents.tensors[offsets_tensor(name)] = owning_tensor("I64", std::move(offsets));
  }
}

UserData load_user_data(const std::string& path) {
  Archive archive(path, Archive::Accepts::A_FOREIGN_FILE);
  UserData user_data{.metadata = archive.fields()};
  std::erase_if(user_data.metadata, [](const auto& field) { return field.first.starts_with(kOwnFields); });
  const std::string prefix = bytes_tensor("");
  for (const std::string& tensor : archive.tensor_names()) {
    if (!tensor.starts_with(prefix)) continue;
    const std::string name = tensor.substr(prefix.size());
    const auto bytes = archive.read_all<char>(tensor, "U8");
    const auto offsets = archive.read_all<int64_t>(offsets_tensor(name), "I64");
    if (offsets.empty() || offsets[0] != 0 || offsets.back() != std::ssize(bytes) || !std::ranges::is_sorted(offsets))
      archive.fail(fmt::format("the file is corrupted: vocabulary {} is inconsistent", quote(name)));
    std::vector<std::string>& words = user_data.vocabularies[name];
    for (size_t i = 1; i < offsets.size(); ++i)
      words.emplace_back(bytes.begin() + offsets[i - 1], bytes.begin() + offsets[i]);
  }
  return user_data;
}

}  // namespace lacuna::io

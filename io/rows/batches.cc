#include "io/rows/batches.h"

#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include "io/parse/bags.h"
#include "io/schema/schema_file.h"

namespace lacuna::io {
namespace {

template <class From, class T>
void append_range(const From& from, int64_t first, int64_t end, std::vector<T>& to) {
  to.insert(to.end(), from.begin() + first, from.begin() + end);
}

void append_some_bags(const BagsView& from, int64_t first, int64_t end, std::vector<int64_t>& ids,
                      std::vector<int64_t>& offsets, std::vector<float>& weights) {
  const int64_t shift = std::ssize(ids) - from.offsets[first];
  for (int64_t row = first; row < end; ++row) offsets.push_back(from.offsets[row + 1] + shift);
  append_range(from.ids, from.offsets[first], from.offsets[end], ids);
  append_range(from.weights, from.offsets[first], from.offsets[end], weights);
}

/// Calls `use` with each array that has the same length for every row, from each of the batches.
template <class Use, class SomeBatch, class... Batches>
void for_each_array(const Use& use, SomeBatch& batch, const Batches&... others) {
  use(batch.ids, others.ids...);
  for (const auto array : {&Batch::numbers, &Batch::amounts, &Batch::labels, &Batch::weights})
    use(batch.*array, others.*array...);
  for (size_t i = 0; i < batch.more_labels.size(); ++i) use(batch.more_labels[i], others.more_labels[i]...);
  for (size_t i = 0; i < batch.vectors.size(); ++i) use(batch.vectors[i], others.vectors[i]...);
}

template <class Use, class SomeBatch>
void for_each_array_and_bag(const Use& use, SomeBatch& batch) {
  const auto use_all = [&](auto&... arrays) { (use(arrays), ...); };
  for_each_array(use, batch);
  use_all(batch.bag_ids, batch.bag_offsets, batch.bag_weights);
  for (auto& bags : batch.separate_bags) use_all(bags.ids, bags.offsets, bags.weights);
}

}  // namespace

void clear_rows(const Schema& schema, Batch& batch) {
  const detail::SchemaData& data = *detail::DatasetAccess::data(schema);
  batch.more_labels.resize(data.more_labels.size());
  batch.vectors.resize(data.vectors.size());
  for_each_array([](auto& array) { array.clear(); }, batch);
  clear_bags(data, batch);
}

void append_rows(const Batch& from, int64_t first, int64_t end, Batch& to) {
  const auto append = [&](auto& some, const auto& all) {
    const int64_t width = std::ssize(all) / std::ssize(from.labels);
    append_range(all, first * width, end * width, some);
  };
  for_each_array(append, to, from);
  if (from.bag_offsets.size() <= 1) return;
  append_some_bags(from.bags(), first, end, to.bag_ids, to.bag_offsets, to.bag_weights);
  for (size_t i = 0; i < to.separate_bags.size(); ++i) {
    Batch::NamedBags& bags = to.separate_bags[i];
    append_some_bags(from.separate_bags[i].bags(), first, end, bags.ids, bags.offsets, bags.weights);
  }
}

void put_rows(const Batch& batch, detail::Message& message) {
  for_each_array_and_bag([&]<class T>(const std::vector<T>& array) { message.put_list<T>(array); }, batch);
}

void take_rows(const Schema& schema, detail::Reader& message, Batch& batch) {
  clear_rows(schema, batch);
  const auto take = [&]<class T>(std::vector<T>& array) {
    const std::span<const T> values = message.take_list<T>();
    array.assign(values.begin(), values.end());
  };
  for_each_array_and_bag(take, batch);
}

void put_schema(const Schema& schema, detail::Message& message) {
  SafetensorsContents contents;
  store_schema(schema, contents);
  seal(contents);
  message.put_text(safetensors_bytes(contents));
}

Schema take_schema(detail::Reader& message) {
  const std::string_view bytes = message.take_text();
  const Descriptor memory(::memfd_create("schema", MFD_CLOEXEC));
  if (::write(memory.get(), bytes.data(), bytes.size()) != std::ssize(bytes))
    throw Error("no memory is left for a schema");
  Archive archive(fmt::format("/proc/self/fd/{}", memory.get()));
  return load_schema(archive);
}

}  // namespace lacuna::io

#include "io/parse/bags.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>

#include <algorithm>

#include "io/text/text.h"

namespace lacuna::io {

void clear_bags(const detail::SchemaData& schema, Batch& batch) {
  batch.bag_ids.clear();
  batch.bag_weights.clear();
  batch.bag_offsets.assign(1, 0);
  batch.separate_bags.resize(schema.separate_bag_count());
  for (size_t i = 0; i < batch.separate_bags.size(); ++i) {
    Batch::NamedBags& bags = batch.separate_bags[i];
    bags.name = schema.separate_bag_name(static_cast<int64_t>(i));
    bags.ids.clear();
    bags.weights.clear();
    bags.offsets.assign(1, 0);
  }
}

void append_bags(const detail::SchemaData& schema, std::span<const BagEntry> entries, std::span<const int32_t> origins,
                 int64_t first, int64_t end, Batch& batch, std::span<const int64_t> keys) {
  const auto id_of = [&](int64_t i) { return keys.empty() ? int64_t{entries[i].id} : keys[i]; };
  for (int64_t i = first; i < end; ++i) {
    batch.bag_ids.push_back(id_of(i));
    batch.bag_weights.push_back(entries[i].weight);
  }
  batch.bag_offsets.push_back(std::ssize(batch.bag_ids));
  if (!schema.has_separate_bags) return;
  for (int64_t i = first; i < end; ++i) {
    const int32_t bag = schema.format == Format::CSV ? origins[i] : schema.columns[0].position_of_field(origins[i]);
    if (bag == kUnseen) continue;
    batch.separate_bags[bag].ids.push_back(id_of(i));
    batch.separate_bags[bag].weights.push_back(entries[i].weight);
  }
  for (Batch::NamedBags& bags : batch.separate_bags) bags.offsets.push_back(std::ssize(bags.ids));
}

BagsView Batch::bags_of(std::string_view name) const {
  if (const auto found = std::ranges::find(separate_bags, name, &NamedBags::name); found != separate_bags.end())
    return found->bags();
  std::vector<std::string> names(separate_bags.size());
  std::ranges::transform(separate_bags, names.begin(), &NamedBags::name);
  throw Error(fmt::format(
      "the batch has no bags named {}; {}", quote(name),
      names.empty() ? "name the column in {.multi}, and set {.separate_bags}" : "it has " + quote_list(names)));
}

}  // namespace lacuna::io

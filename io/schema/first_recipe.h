// How a schema that was stored in format versions 1 to 3 reads its cells. Such a schema has no canonical values. It
// keeps most texts as they were written, and tries some other spellings when a vocabulary lacks one.
#pragma once

#include <cstdint>
#include <forward_list>
#include <string>
#include <string_view>

namespace lacuna::detail {
struct SchemaData;
}

namespace lacuna::io {
struct ColumnFeature;
}

namespace lacuna::io::first_recipe {

/// These two are `ColumnFeature::value_in` and `ColumnFeature::amount_in`.
[[gnu::noinline]] std::string_view value_in(const ColumnFeature& column, std::string_view text,
                                            std::forward_list<std::string>& spare);
[[gnu::noinline]] float amount_in(const ColumnFeature& column, std::string_view text);

/// Fills each column's `instants`. Call it whenever the schema's vocabularies have been loaded or have grown.
void index_instants(detail::SchemaData& schema);

/// For a text that is not among the column's values, the number of the same truth value or time, or kUnseen. If the
/// text is `from_table`, 7 and 7.0 match too.
int32_t find_other_spelling(const ColumnFeature& column, std::string_view text, bool from_table);

}  // namespace lacuna::io::first_recipe

// The users and the items of a ranking model, and the table rows that each of them is the sum of.
//
// The model has one schema. Its first column holds the users' ids, and its second the items'. The others come from
// files of features, and are named "user." or "item." and then as in the file.
#pragma once

#include <lacuna/io/dataset.h>

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/checkpoint/archive.h"
#include "io/schema/schema.h"
#include "models/ranking/histories.h"

namespace lacuna::models {

/// A side is also the position of its column of ids in the schema.
enum Side { USERS, ITEMS };
inline constexpr std::array kSides{USERS, ITEMS};
inline constexpr std::array<std::string_view, 2> kSideNames{"user", "item"};

struct Interaction {
  /// A number that looks random, and that no other pair has.
  int64_t mark() const { return static_cast<int64_t>(detail::mix(static_cast<uint64_t>(user) << 32 | item)); }

  int32_t user;
  int32_t item;
  /// At or below 0, the pair is no positive.
  float weight;
};

inline bool is_positive(const Interaction& row) { return row.weight > 0; }

/// A member is a user or an item. Each side numbers its members from 0.
class Catalog {
 public:
  /// A catalog with no members, for logs that are laid out like this one.
  Catalog(const io::Schema& log, std::string_view user_column);
  /// Reads the catalog of a saved model, whose schema is given.
  Catalog(io::Schema schema, io::Archive& archive);
  /// The new tensors borrow the catalog's memory.
  void store(io::SafetensorsContents& contents) const;

  const io::Schema& schema() const { return schema_; }
  const std::string& column(Side side) const { return data().columns[side].name; }
  const io::Vocabulary& ids(Side side) const { return sides_[side].ids; }
  int64_t size(Side side) const { return ids(side).size(); }
  /// The id as `ids` would spell it: 95.0 gives 95.
  std::string spelling(std::string_view id) const;
  bool has_features(Side side) const;

  /// Appends one bag, of the member's own row and its features' rows. A number that is no member's gives an empty bag.
  /// With a `column`, the bag has only that column's rows, numbered as in a table of its own.
  void append_bag(Side side, int64_t member, std::optional<int64_t> column, io::Batch& batch) const;

  // Schemas for reading files. The first two have no ids yet, so read with {.extend = true}.
  io::Schema log_schema(std::span<const Side> sides, bool with_weight) const;
  io::Schema features_schema(Side side) const;
  /// The two columns of ids, with every member.
  io::Schema pair_schema() const;

  /// Gives table rows to the ids of a log, or to the ids and the values of a file of features.
  void add_rows_for_log(const io::Schema& log);
  void add_rows_for_features(Side side, const io::Schema& file);
  /// Replaces the features of the members that a file lists. An id that is no member becomes one, with no row of its
  /// own. Returns notes for the user.
  std::vector<std::string> set_features(Side side, const io::Dataset& file, const std::string& name);
  /// Makes the id a user's, with no row of its own if it is new.
  void add_visitor(std::string_view id) { sides_[USERS].ids.add(id); }

  /// Each item's number of users, added up over the logs that the model was trained on.
  const std::vector<int64_t>& popularity() const { return popularity_; }
  /// Counts a log's distinct pairs. If it `is_whole`, it takes the place of the earlier logs.
  void add_log(std::span<const Interaction> pairs, bool is_whole);
  /// True if the earlier logs are a part of this one, as far as a sample of their pairs shows.
  bool has_only_pairs_of(std::span<const Interaction> pairs) const;

  /// Empty unless the model reads histories, or has been given some.
  Histories histories;

 private:
  /// One value of one of the schema's columns. Unlike its table row, this stays the same when the schema grows.
  struct Feature {
    friend bool operator==(const Feature&, const Feature&) = default;

    int32_t column;
    int32_t number;
  };
  /// Member i has the features from offsets[i] to offsets[i + 1]. A member past the last offset has none.
  struct FeatureLists {
    std::pair<int64_t, int64_t> range(int64_t member) const;
    void append(const FeatureLists& from, int64_t member);
    bool are_same(int64_t a, int64_t b) const;

    std::vector<int64_t> offsets{0};
    std::vector<Feature> features{};
    std::vector<float> weights{};
  };
  struct Members {
    io::Vocabulary ids;
    FeatureLists lists;
    /// If the file of features has no header, its number of columns.
    int64_t unnamed_columns = 0;
  };

  const detail::SchemaData& data() const;
  void set_schema(io::Schema schema);
  /// The features of each row of a file, and how many values were left out because they have no table row.
  std::pair<FeatureLists, int64_t> features_in(Side side, const io::Dataset& file) const;

  io::Schema schema_;
  std::array<Members, 2> sides_;
  std::vector<int64_t> popularity_;
  /// The lowest marks among the pairs of all the logs. Empty if the model is too old to know them.
  std::vector<int64_t> marks_;
};

void add_all(const io::Vocabulary& from, io::Vocabulary& to);
/// The position of the column of ids that has this name, in any letter case if none has it exactly.
size_t id_column(const io::Schema& schema, std::string_view name);
/// The position of the one column of ids in a file of features.
size_t id_column(const io::Schema& features);

}  // namespace lacuna::models

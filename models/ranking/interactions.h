// Logs of which user touched which item, in the numbers of a Catalog.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "models/ranking/catalog.h"

namespace lacuna::models {

/// The rows of a log that have both ids. An id that the catalog lacks gets a number of its own, at or above the
/// catalog's size.
class Log {
 public:
  /// `data` has the catalog's two columns of ids. Without that of the users, all its rows belong to the empty id.
  Log(const io::Dataset& data, const Catalog& catalog);
  /// Reads files that are laid out like the catalog's training log.
  Log(const std::vector<std::string>& paths, const Catalog& catalog, bool with_weight, int threads);

  /// The number that this log has for a user, or kUnseen if no row has that user.
  int64_t find_user(std::string_view id) const;
  /// The positive rows whose item the catalog has, by user and then by the times in `column`. The files that `data`
  /// was read from are read again for those. Equal times keep their file's order, or its reverse if its latest rows
  /// come first. An empty `column` leaves all rows in their order. `known` says how earlier logs were written, and
  /// learns how these are.
  std::vector<Histories::Event> events(const io::Dataset& data, const std::vector<std::string>& paths,
                                       const std::string& column, Histories& known, int threads);

  std::vector<Interaction> rows;
  std::vector<std::string> notes;

 private:
  void fill_in_weights();

  io::Vocabulary user_ids_;
  /// The number of each of `user_ids_`.
  std::vector<int32_t> users_;
  int64_t known_items_;
};

/// Reads files that list some users' items. Makes those users the catalog's, and replaces their histories.
Log read_histories(const std::vector<std::string>& paths, Catalog& catalog, int threads);

/// Appends the items that are not ranked for their users, which are none if the histories have repeats.
void append_own_items(const Histories& histories, std::vector<Interaction>& rows);

/// The distinct items of each user in some rows of a log.
class ItemsByUser {
 public:
  using Filter = std::function<bool(const Interaction&)>;

  ItemsByUser() = default;
  /// Takes the rows for which `keep` is true, or all if it is empty.
  explicit ItemsByUser(std::span<const Interaction> rows, const Filter& keep = {});

  /// In ascending order. Any number that is not a user's gives none.
  std::span<const int64_t> operator[](int64_t user) const;
  /// The number of the user's rows, with repeats.
  int64_t rows_of(int64_t user) const { return offsets_[user + 1] - offsets_[user]; }

 private:
  std::vector<int64_t> offsets_{0};
  /// Where each user's distinct items end.
  std::vector<int64_t> ends_;
  std::vector<int64_t> items_;
};

}  // namespace lacuna::models

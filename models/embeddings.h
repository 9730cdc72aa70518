// A model's table, with the value that each row stands for. `lacuna export` prints it.
#pragma once

#include <lacuna/models/predictor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace lacuna::models {

struct EmbeddingOptions {
  /// "factors" or "weights". By default it is the first of those that the model has. For a Network, it is a
  /// table's name, and by default the first table of `column`.
  std::string table{};
  /// If set, only this column's rows count.
  std::string column{};
};

/// The numbers are scaled so that they give predictions in the label's own unit. In a ranking model, the vector of a
/// user or an item includes its features, so that dot products are scores.
///
/// A keyed table, a model with deltas or a ranking model is loaded. Any other table is read from the file as it is
/// asked for.
class Embeddings {
 public:
  explicit Embeddings(const std::string& model_path, const EmbeddingOptions& options = {});
  explicit Embeddings(ModelFile file, const EmbeddingOptions& options = {});

  const ModelFile& file() const { return file_; }
  bool are_factors() const { return !table_ || file_.spec().is_deep() || table_.name() == "factors"; }
  int64_t size() const { return size_; }
  int64_t width() const { return width_; }

  // Positions count from 0 to `size()`.
  io::Schema::Key key(int64_t position) const { return file_.schema().key(row_at(position)); }
  /// Returns `count` rows, one after another.
  std::vector<float> read(int64_t first, int64_t count) const;
  /// The bias that goes with the weights: one number for each class, or just one.
  std::vector<float> biases() const;

 private:
  int64_t row_at(int64_t position) const {
    return table_ && table_.is_keyed() ? keys_.at(position) : first_row_ + position;
  }

  ModelFile file_;
  Model model_;
  /// Null for the users or the items of a ranking, whose vectors need be no rows of a table.
  Table table_;
  int64_t width_ = 0;
  float scale_ = 1;
  int64_t first_row_ = 0;
  int64_t first_in_table_ = 0;
  int64_t size_ = 0;
  /// These two are for a table that is loaded: its rows that are wanted, by key or by number.
  std::optional<Runtime> runtime_;
  std::vector<int64_t> keys_;
  std::optional<Predictor> ranking_;
};

}  // namespace lacuna::models

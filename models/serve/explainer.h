// Explaining any model by what it gives for mixed rows. See docs/explaining.md.
#pragma once

#include <lacuna/models/predictor.h>

#include "graph/system/per_thread.h"
#include "models/serve/mixed_rows.h"

namespace lacuna::models {

/// Each row is run in batches of its own, so no result depends on the threads.
class Explainer {
 public:
  /// It borrows its arguments, and shares `no_delta` while it runs a row. The scorer has the first output alone.
  Explainer(const Model& model, const ModelSpec& spec, const io::Schema& schema, const Scorer& scorer,
            detail::ReadWriteLock& no_delta);

  const std::vector<std::string>& columns() const { return map_.names(); }
  /// Appends the rows of an encoded block. `is_parallel` needs a caller that is inside `Threads::execute`.
  void explain(const io::ParsedBlock& block, bool is_parallel, Explanation& to);

  /// Keeps labelled rows for `importance`: all that have any weight or, if those are too many, a random sample.
  void keep(const io::ParsedBlock& block);
  int64_t rows_offered() const { return rows_offered_; }
  int64_t rows_kept() const { return std::ssize(sample_); }
  /// Needs a row at least, and a caller that is inside `Threads::execute`.
  std::vector<Importance> importance();

 private:
  struct Parts {
    /// The columns that the row has, and the part of each.
    std::vector<int32_t> columns;
    std::vector<double> values;
    /// The output with all the columns, and with none.
    double whole = 0;
    double base = 0;
    int64_t best_class = 0;
  };
  struct LabelledRow {
    EncodedRow cells;
    float label;
    float weight;
    /// A random number, which decides whether the row stays in the sample, and its place there.
    uint64_t lot;
  };

  void for_each_row(int64_t rows, bool is_parallel, const std::function<void(int64_t row, RowMixer&)>& run);
  void try_every_subset(const EncodedRow& row, RowMixer& mixer, Parts& parts) const;
  void try_some_orders(const EncodedRow& row, RowMixer& mixer, Parts& parts) const;
  /// Each mixture's amount or log odds. The first must be the blank row. The last must be the whole row, and chooses
  /// the class.
  std::vector<double> take_outputs(RowMixer& mixer, Parts& parts) const;
  /// Moves each label whose error lies far beyond the others' towards its prediction.
  void limit_far_errors();
  double loss_of(std::span<const float> outputs, float label) const;

  const Model& model_;
  const detail::SchemaData& data_;
  const Scorer& scorer_;
  detail::ReadWriteLock& no_delta_;
  const ColumnMap map_;
  const EncodedRow blank_ = map_.blank_row();
  const double scale_;
  const size_t width_ = model_.outputs[0].width();
  /// True if no three columns interact. One order and its reverse then give the exact Shapley values.
  const bool is_pairwise_;
  detail::Pool<RowMixer> mixers_;

  std::vector<LabelledRow> sample_;
  size_t sample_bytes_ = 0;
  uint64_t highest_lot_ = UINT64_MAX;
  int64_t rows_offered_ = 0;
};

/// The first few columns as a bar chart.
std::string importance_as_svg(std::span<const Importance> columns, io::Task task);

}  // namespace lacuna::models

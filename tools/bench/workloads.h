// Some typical models with their batches, through the public interface alone.
#pragma once

#include <lacuna/lacuna.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <random>
#include <span>

#include "tools/bench/benchmarks.h"

namespace lacuna::bench {

inline constexpr int kBatches = 64;

/// Declares a model's feeds and tables, and makes its batches as it goes.
class Problem {
 public:
  Problem(const StepSettings& settings, int64_t batch_size)
      : settings_(settings), batch_size_(batch_size * settings.times_batch) {}

  int64_t rows(int64_t usual) const { return usual * settings_.times_rows; }
  Table table(const std::string& name, int64_t usual_rows, int64_t width) {
    width = settings_.width.value_or(width);
    const Table::Precision precision = settings_.table_precision;
    sizes_[name] = rows(usual_rows);
    return settings_.keyed ? graph.keyed_table(name, width, init::normal(0.05), {.precision = precision})
                           : graph.table(name, rows(usual_rows), width, init::normal(0.05), {.precision = precision});
  }

  /// For a keyed table, the number of ids that its keys are drawn from.
  int64_t rows_of(const Table& table) const { return table.is_keyed() ? sizes_.at(table.name()) : table.rows(); }

  /// Drawn by a Zipf law. With several `fields`, each of an example's ids has a stretch of the table to itself.
  Ids ids(const std::string& name, const Table& table, const Shape& shape = {}, int64_t fields = 1) {
    Ids feed = graph.ids(name, shape);
    const int64_t stretch = rows_of(table) / fields;
    for (std::vector<Feed>& batch : batches) {
      std::vector<int64_t> values(batch_size_ * (shape.empty() ? 1 : shape[0].value()));
      for (int64_t i = 0; i < std::ssize(values); ++i) {
        const auto rank = static_cast<int64_t>(std::pow(stretch, std::uniform_real_distribution()(random_))) - 1;
        values[i] = rank * 2654435761 % stretch + i % fields * stretch;
      }
      batch.emplace_back(feed, std::move(values));
    }
    return feed;
  }

  Dense labels() { return floats(graph.input("labels"), 1, std::bernoulli_distribution(0.25)); }
  Dense numbers(int64_t count) {
    return floats(graph.input("numbers", {count}), count, std::normal_distribution<float>());
  }
  int64_t times_tables() const { return settings_.times_tables; }

  Graph graph;
  std::vector<std::vector<Feed>> batches{kBatches};

 private:
  template <class Distribution>
  Dense floats(Dense feed, int64_t count, Distribution distribution) {
    for (std::vector<Feed>& batch : batches) {
      std::vector<float> values(batch_size_ * count);
      std::ranges::generate(values, [&] { return distribution(random_); });
      batch.emplace_back(feed, std::move(values));
    }
    return feed;
  }

  StepSettings settings_;
  int64_t batch_size_;
  std::map<std::string, int64_t> sizes_;
  std::mt19937_64 random_{1};
};

struct Recipe {
  const char* name;
  int64_t batch_size;
  Dense (*loss)(Problem&);
};

std::span<const Recipe> recipes();

}  // namespace lacuna::bench

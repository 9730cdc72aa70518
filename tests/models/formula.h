// A model's prediction, worked out from its file's tensors as docs/file-formats.md says, with plain arithmetic.
#pragma once

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>
#include <sstream>
#include <string>
#include <vector>

#include "io/checkpoint/archive.h"

namespace lacuna::test {

/// For models of delimited text.
class Formula {
 public:
  explicit Formula(const std::string& path) : file_(path), hash_rows_(file_.count_field("lacuna.hash_rows")) {}

  double predict(const std::map<std::string, std::string>& cells) {
    singles_.clear();
    listed_.clear();
    first_row_ = feature_ = 0;
    std::vector<int32_t> numbers;
    for (int64_t i = 0; i < file_.count_field("lacuna.columns"); ++i)
      numbers.push_back(add_column("columns/" + std::to_string(i), cells));
    for (int64_t i = 0; i < file_.count_field("lacuna.crosses"); ++i) {
      const std::string cross = "__lacuna__/crosses/" + std::to_string(i);
      const auto columns = file_.read_all<int32_t>(cross + "/columns", "I32");
      const std::array pair{numbers[columns[0]], numbers[columns[1]]};
      const auto seen = file_.read_all<int32_t>(cross + "/pairs", "I32");
      std::vector<std::string> pairs;
      for (size_t k = 0; k < seen.size(); k += 2) pairs.push_back(bytes_of({seen[k], seen[k + 1]}));
      singles_.push_back({row_of(std::ranges::min(pair) < 0 ? -1 : number_of(bytes_of(pair), pairs)), 1});
      end_feature(std::ssize(pairs));
    }
    find_strangers();
    const double output = linear_and_pairs() + (file_.has_tensor("output/bias") ? layers() : 0);
    return file_.field("lacuna.task") == "binary" ? 1 / (1 + std::exp(-output))
                                                  : output * std::stod(file_.field("lacuna.scale"));
  }

 private:
  using Vector = std::vector<double>;
  /// The row is -1 for a value that the model does not have.
  struct Term {
    int64_t row;
    double weight;
    /// If it is not -1, the term also reads this row of the unknown weights or factors.
    int64_t slot = -1;
  };

  static std::string bytes_of(std::array<int32_t, 2> pair) { return {reinterpret_cast<char*>(&pair), sizeof pair}; }
  std::vector<float> floats(const std::string& name) { return file_.read_all<float>(name, "F32"); }
  std::string text(const std::string& name) {
    const auto bytes = file_.read_all<char>("__lacuna__/" + name, "U8");
    return {bytes.begin(), bytes.end()};
  }

  int32_t number_of(const std::string& value, const std::vector<std::string>& values) const {
    if (hash_rows_ > 0) return static_cast<uint32_t>(XXH3_64bits(value.data(), value.size())) >> 1;
    const auto found = std::ranges::find(values, value);
    return found == values.end() ? -1 : found - values.begin();
  }

  int64_t row_of(int32_t number) const {
    if (number < 0) return -1;
    if (hash_rows_ == 0) return first_row_ + number;
    uint64_t x = (feature_ << 32) + number;
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
    x = (x ^ x >> 27) * 0x94D049BB133111EB;
    return (x ^ x >> 31) % hash_rows_;
  }

  void end_feature(int64_t rows) {
    first_row_ += rows;
    ++feature_;
  }

  /// Returns the number of the cell's value, if the column is single-valued.
  int32_t add_column(const std::string& column, const std::map<std::string, std::string>& cells) {
    const std::string fields = "lacuna.columns." + std::to_string(feature_);
    const std::string& cell = cells.at(text(column + "/name"));
    int32_t number = -1;
    const std::string encoding = file_.field(fields + ".encoding");
    if (encoding == "buckets" || encoding == "whole_number_buckets") {
      const auto edges = file_.read_all<double>("__lacuna__/" + column + "/edges", "F64");
      const int64_t missing_rows = file_.count_field(fields + ".missing_row");
      if (!cell.empty() && std::isalpha(cell[0]) == 0) {
        number = std::ranges::count_if(edges, [&](double edge) { return edge <= std::stof(cell); });
      } else if (missing_rows > 0) {
        number = edges.size() + 1;
      }
      singles_.push_back({row_of(number), 1});
      end_feature(std::ssize(edges) + 1 + missing_rows);
      return number;
    }
    const std::string bytes = text(column + "/bytes");
    const auto offsets = file_.read_all<int64_t>("__lacuna__/" + column + "/offsets", "I64");
    std::vector<std::string> values;
    for (size_t k = 1; k < offsets.size(); ++k)
      values.push_back(bytes.substr(offsets[k - 1], offsets[k] - offsets[k - 1]));
    if (encoding == "multi" || encoding == "list") {
      const double weight = 1 / static_cast<double>(1 + std::ranges::count(cell, '|'));
      std::istringstream list(cell);
      for (std::string item; std::getline(list, item, '|');)
        listed_.push_back({row_of(number_of(item, values)), weight});
    } else {
      number = number_of(cell, values);
      singles_.push_back({row_of(number), 1});
    }
    end_feature(std::ssize(values));
    return number;
  }

  Vector weighted_row(const std::string& table, Term term) {
    const std::vector<float> all = floats(table);
    Vector row(file_.type_of(table).shape[1]);
    for (size_t i = 0; term.row >= 0 && i < row.size(); ++i) row[i] = term.weight * all[term.row * row.size() + i];
    for (size_t i = 0; term.slot >= 0 && i < row.size(); ++i)
      row[i] += floats("unknown/" + table)[term.slot * row.size() + i];
    return row;
  }

  void find_strangers() {
    if (!file_.has_tensor("unknown/weights")) return;
    for (int64_t slot = 0; slot < std::ssize(singles_); ++slot) {
      if (weighted_row("weights", singles_[slot])[0] == 0) singles_[slot].slot = slot;
    }
    double of_lists = 0;
    for (const Term& term : listed_) of_lists += weighted_row("weights", term)[0];
    if (of_lists == 0 && !listed_.empty() && file_.type_of("unknown/weights").shape[0] > std::ssize(singles_))
      listed_.push_back({-1, 0, std::ssize(singles_)});
  }

  double linear_and_pairs() {
    double output = floats("bias")[0];
    std::vector<Vector> earlier;
    for (const std::vector<Term>& terms : {singles_, listed_}) {
      for (const Term& term : terms) {
        output += weighted_row("weights", term)[0];
        if (!file_.has_tensor("factors")) continue;
        const Vector own = weighted_row("factors", term);
        for (const Vector& other : earlier) output += std::inner_product(own.begin(), own.end(), other.begin(), 0.0);
        earlier.push_back(own);
      }
    }
    return output;
  }

  double layers() {
    Vector x;
    for (const Term& term : singles_) std::ranges::copy(weighted_row("factors", term), std::back_inserter(x));
    Vector bag = weighted_row("factors", {-1, 0});
    for (const Term& term : listed_)
      std::ranges::transform(bag, weighted_row("factors", term), bag.begin(), std::plus());
    x.insert(x.end(), bag.begin(), bag.end());
    for (const std::string layer : {"hidden_1", "hidden_2", "output"}) {
      const std::vector<float> weights = floats(layer + "/weights");
      const std::vector<float> bias = floats(layer + "/bias");
      Vector y(bias.begin(), bias.end());
      for (size_t i = 0; i < weights.size(); ++i) y[i % y.size()] += x[i / y.size()] * weights[i];
      for (double& unit : y) unit = layer == "output" ? unit : std::max(unit, 0.0);
      x = y;
    }
    return x[0];
  }

  io::Archive file_;
  int64_t hash_rows_;
  uint64_t feature_ = 0;
  int64_t first_row_ = 0;
  std::vector<Term> singles_;
  std::vector<Term> listed_;
};

}  // namespace lacuna::test

#include "io/parse/row_sieve.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>

#include <algorithm>
#include <cmath>

namespace lacuna::io {
namespace {

bool is_within(std::span<const float> numbers, float limit) {
  return std::ranges::none_of(numbers, [&](float number) { return std::abs(number) > limit; });
}

}  // namespace

bool RowSieve::passes(const ParsedBlock& block) {
  const auto has_several_rows = [&](std::string_view row) { return is_several_rows(block.text, row); };
  numbers_.resize(block.numbers.size());
  if (block.error || block.text.text.find('\0') != std::string::npos || !is_within(block.weights, limits_.weight) ||
      (layout_.schema.task == Task::REGRESSION && !is_within(block.labels[0].values, limits_.label)) ||
      (block.csv && std::ranges::any_of(block.csv->suspect_rows, has_several_rows)))
    return false;
  for (size_t i = 0; i < limits_.more_labels.size(); ++i) {
    if (!is_within(block.labels[i + 1].values, limits_.more_labels[i])) return false;
  }
  for (size_t i = 0; i < numbers_.size(); ++i) {
    if (numbers_[i].has_comma() ? block.numbers[i].has_point() : block.numbers[i].has_comma()) return false;
  }
  return true;
}

void RowSieve::sift(ParsedBlock& block) {
  numbers_.resize(block.numbers.size());
  if (layout_.is_table()) return sift_table(block);
  sift_text(block.text);
  block.parse(layout_);
}

void RowSieve::sift_text(TextBlock& block) {
  std::string kept;
  std::string_view rest = block.text;
  int64_t line = block.first_line;
  const auto take = [&](size_t bytes, const std::optional<std::string>& fault) {
    const int64_t lines = line_ends_in(rest.substr(0, bytes));
    if (fault) block.bad_rows.push_back({line, *fault});
    // A bad row leaves blank lines, so the others keep their numbers. The space parts a CR from the LF.
    fault ? kept.append(1, ' ').append(std::max<int64_t>(1, lines), '\n') : kept.append(rest.substr(0, bytes));
    line += lines;
    rest.remove_prefix(bytes);
  };
  // Until no more than this is left, each line is a row by itself.
  for (size_t after_split = rest.size(); !rest.empty();) {
    if (const EmptyLines empty(rest, ""); empty.bytes > 0) {
      take(empty.bytes, std::nullopt);
      continue;
    }
    const size_t first_line = FirstRow(rest, 0, 0, true).bytes;
    const std::string_view row =
        rest.substr(0, rest.size() > after_split ? first_line : FirstRow(rest, layout_.delimiter(), 0, true).bytes);
    const std::optional<std::string> fault = fault_of(block, row, line);
    if (row.size() > first_line && (fault || !row_.csv->suspect_rows.empty())) {
      if (is_several_rows(block, row)) {
        after_split = rest.size() - row.size();
        take(first_line, block.place(line) + ": a quote is left open, and whole rows follow it");
        continue;
      }
      // That test has used `row_`.
      fault_of(block, row, line);
    }
    fault ? follow_labels() : accept(row_);
    take(row.size(), fault);
  }
  block.text = std::move(kept);
  std::ranges::sort(block.bad_rows, {}, &BadRow::line);
}

void RowSieve::sift_table(ParsedBlock& block) {
  std::vector<TableSlice> kept;
  std::vector<int64_t> lines;
  row_.text = {.path = block.text.path, .first_line = block.text.first_line, .is_table = true};
  for (const TableSlice& slice : block.table.slices) {
    bool follows_good_row = false;
    for (int64_t i = slice.first; i < slice.first + slice.count; ++i, ++row_.text.first_line) {
      row_.table = {block.table.types, {{i, 1, slice.columns}}};
      const std::optional<std::string> fault = fault_of_row();
      fault ? follow_labels() : accept(row_);
      if (fault) {
        block.text.bad_rows.push_back({row_.text.first_line, *fault});
      } else {
        if (!follows_good_row) kept.push_back({i, 0, slice.columns});
        ++kept.back().count;
        lines.push_back(row_.text.first_line);
      }
      follows_good_row = !fault;
    }
  }
  block.table.slices = std::move(kept);
  block.parse(layout_);
  if (!block.error) block.lines = std::move(lines);
}

std::optional<std::string> RowSieve::fault_of(const TextBlock& file, std::string_view text, int64_t line,
                                              bool may_be_new) {
  if (text.find('\0') != std::string_view::npos) return file.place(line) + ": the row has a zero byte";
  row_.text.path = file.path;
  row_.text.text = text;
  row_.text.first_line = line;
  return fault_of_row(may_be_new);
}

std::optional<std::string> RowSieve::fault_of_row(bool may_be_new) try {
  row_.parse(layout_);
  if (row_.error) std::rethrow_exception(row_.error);
  if (row_.size() == 0) return std::nullopt;
  if (const std::span label = row_.labels[0].values;
      !is_within(label, limits_.label) && is_within(label, limits_.first_label))
    make_room_for(std::abs(label[0]));
  check_numbers();
  for (size_t label = 0; label < layout_.labels.size(); ++label) check_label(label, may_be_new);
  return std::nullopt;
} catch (const Error& error) {
  return error.what();
}

void RowSieve::check_label(size_t label, bool may_be_new) {
  constexpr size_t kMostRemembered = 10'000;
  const LabelColumn& column = layout_.labels[label];
  if (column.task == Task::REGRESSION || classes_[label].contains(row_.labels[label].texts[0])) return;
  const Cell cell{row_.text, row_.lines[0], column.name, row_.labels[label].texts[0]};
  if (!column.may_be_missing) require_label(cell);
  if (check_class_) check_class_(label, cell, may_be_new);
  if (classes_[label].size() < kMostRemembered) classes_[label].emplace(cell.text);
}

void RowSieve::check_numbers() const {
  const auto fail = [&](const std::string& column, std::string_view problem) {
    row_.text.fail(row_.lines[0], (column.empty() ? "" : "column " + quote(column) + ": ").append(problem));
  };
  const auto check_size = [&](std::span<const float> number, float limit, const std::string& column, const char* what) {
    if (!is_within(number, limit))
      fail(column, fmt::format("the {} {} is too far beyond those of the first rows; the limit is {:.3g}", what,
                               number[0], limit));
  };
  check_size(row_.labels[0].values, limits_.label, layout_.labels[0].name, "label");
  for (size_t i = 0; i < limits_.more_labels.size(); ++i)
    check_size(row_.labels[i + 1].values, limits_.more_labels[i], layout_.labels[i + 1].name, "label");
  check_size(row_.weights, limits_.weight, layout_.schema.weight, "weight");
  for (size_t i = 0; i < numbers_.size(); ++i) {
    if (numbers_[i].has_comma() && row_.numbers[i].has_point())
      fail(layout_.name_of_numbers(i), "the number has a decimal point, but earlier ones have a decimal comma");
    if (!row_.numbers[i].has_comma()) continue;
    // A stream cannot wait for a later number to show what a comma means.
    NumberReader so_far = row_.numbers[i];
    so_far.append(numbers_[i]);
    so_far.finish(row_.text.path, layout_.name_of_numbers(i), layout_.delimiter());
  }
}

bool RowSieve::is_several_rows(const TextBlock& file, std::string_view text) {
  if (!check_class_) return false;
  std::string first(take_line(text));
  std::erase(first, '"');
  int64_t lead = fault_of(file, first, 1, false) ? -1 : 1;
  while (!text.empty()) lead += fault_of(file, take_line(text), 1, false) ? -1 : row_.size();
  return lead > 0;
}

void RowSieve::follow_labels() {
  constexpr size_t kLongestRun = 16;
  const std::vector<float>& label = row_.labels[0].values;
  if (layout_.schema.task != Task::REGRESSION || is_within(label, limits_.label)) return;
  huge_labels_.push_back(std::abs(label[0]));
  if (huge_labels_.size() == kLongestRun) make_room_for(std::ranges::min(huge_labels_));
}

void RowSieve::make_room_for(float label) {
  constexpr float kRoom = 1e4, kLargestLimit = 1e18;
  limits_.label = std::max(limits_.label, std::min(kLargestLimit, kRoom * label));
  huge_labels_.clear();
}

void RowSieve::accept(const ParsedBlock& rows) {
  if (rows.size() > 0) {
    huge_labels_.clear();
    limits_.first_label = 0;
  }
  for (size_t i = 0; i < numbers_.size(); ++i) numbers_[i].append(rows.numbers[i]);
}

}  // namespace lacuna::io

#include "models/serve/explainer.h"

#include <fmt/format.h>
#include <lacuna/io/interrupt.h>
#include <lacuna/io/plain_text.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <shared_mutex>

#include "graph/random.h"
#include "graph/system/float_mode.h"
#include "graph/system/threads.h"
#include "models/network/amounts.h"
#include "models/network/spreads.h"
#include "models/serve/scoring.h"

namespace lacuna::models {
namespace {

/// A row with so few columns is run with every subset of them. A wider one is run about as often, or more.
constexpr size_t kMostExactColumns = 8;
constexpr size_t kFewestOrders = 8;
/// Every row gets a part for every index, whether it has that index or not.
constexpr size_t kMostExplainedIndices = 1024;
constexpr size_t kMostSampleBytes = 64 << 20, kFewestSampledRows = 1000;
/// Few rows are shuffled again and again, until the model has run about so many times.
constexpr int64_t kEnoughMixtures = 1 << 18;

/// A name as the text of an SVG element, cut short. XML forbids control characters, U+FFFE and U+FFFF.
std::string bar_name(std::string_view name) {
  constexpr int kMostLetters = 28;
  const bool is_valid = io::is_utf8(name) && name.find("\xEF\xBF\xBE") == std::string_view::npos &&
                        name.find("\xEF\xBF\xBF") == std::string_view::npos;
  std::string text;
  int letters = 0;
  for (const unsigned char byte : io::as_plain_text(name, io::TextPlace::MESSAGE)) {
    if (!(is_valid && byte >> 6 == 2) && ++letters > kMostLetters) return text + "...";
    const bool is_escaped = byte == '<' || byte == '>' || byte == '&' || (byte > 127 && !is_valid);
    text += is_escaped ? fmt::format("&#{};", int{byte}) : std::string(1, static_cast<char>(byte));
  }
  return text;
}

}  // namespace

Explainer::Explainer(const Model& model, const ModelSpec& spec, const io::Schema& schema, const Scorer& scorer,
                     detail::ReadWriteLock& no_delta)
    : model_(model),
      data_(*detail::DatasetAccess::data(schema)),
      scorer_(scorer),
      no_delta_(no_delta),
      map_(schema),
      scale_(data_.task == io::Task::REGRESSION ? spec.scale : 1),
      // All of a row's lists share one row for strangers, through which they interact.
      is_pairwise_(!spec.has_factors() && !spec.is_deep() && width_ == 1 && !spec.has_floor &&
                   !has_log_link(spec.loss) && std::ranges::count_if(data_.columns, &io::ColumnFeature::is_bag) < 3) {}

void Explainer::for_each_row(int64_t rows, bool is_parallel, const std::function<void(int64_t, RowMixer&)>& run) {
  const auto run_row = [&](int64_t row) {
    io::InterruptCheck::run();
    const detail::FloatMode mode;
    const std::shared_lock lock(no_delta_);
    run(row, *mixers_.borrow(map_, model_, scorer_));
  };
  if (is_parallel) return detail::parallel_for(rows, run_row, true);
  for (int64_t row = 0; row < rows; ++row) run_row(row);
}

std::vector<double> Explainer::take_outputs(RowMixer& mixer, Parts& parts) const {
  const std::vector<float> outputs = mixer.take_outputs();
  const std::span whole = std::span(outputs).last(width_);
  parts.best_class = std::ranges::max_element(whole) - whole.begin();
  std::vector<double> values(outputs.size() / width_);
  for (size_t i = 0; i < values.size(); ++i) {
    const std::span own = std::span(outputs).subspan(i * width_, width_);
    values[i] = width_ == 1 ? own[0] * scale_ : own[parts.best_class] - log_of_total(own, parts.best_class);
  }
  parts.base = values.front();
  parts.whole = values.back();
  return values;
}

void Explainer::try_every_subset(const EncodedRow& row, RowMixer& mixer, Parts& parts) const {
  const size_t count = parts.columns.size(), subsets = size_t{1} << count;
  for (size_t subset = 0; subset < subsets; ++subset) {
    for (size_t i = 0; i < count; ++i) mixer.is_own[parts.columns[i]] = subset >> i & 1;
    mixer.add(row, blank_);
  }
  const std::vector<double> outputs = take_outputs(mixer, parts);
  // By a subset's size, the share of all orders in which a column comes right after that subset.
  std::array<double, kMostExactColumns> shares{1 / static_cast<double>(std::max<size_t>(1, count))};
  for (size_t size = 1; size < count; ++size)
    shares[size] = shares[size - 1] * static_cast<double>(size) / static_cast<double>(count - size);
  for (size_t i = 0; i < count; ++i) {
    for (size_t subset = 0, bit = size_t{1} << i; subset < subsets; ++subset) {
      if ((subset & bit) == 0)
        parts.values[i] += shares[std::popcount(subset)] * (outputs[subset | bit] - outputs[subset]);
    }
  }
}

void Explainer::try_some_orders(const EncodedRow& row, RowMixer& mixer, Parts& parts) const {
  const size_t count = parts.columns.size();
  const size_t orders = is_pairwise_ ? 2 : std::max(kFewestOrders, (size_t{1} << kMostExactColumns) / count / 2 * 2);
  std::vector<size_t> order(count), steps;
  std::iota(order.begin(), order.end(), 0);
  for (size_t round = 0; round < orders; ++round) {
    // Every second order is the reverse of the one before, which makes the parts of pairs exact.
    if (round % 2 == 1) std::reverse(order.begin(), order.end());
    for (size_t i = 1; round % 2 == 0 && i < count; ++i)
      std::swap(order[i], order[detail::mix(detail::mix(round + 1) + i) % (i + 1)]);
    for (const int32_t column : parts.columns) mixer.is_own[column] = 0;
    if (round == 0) mixer.add(row, blank_);
    for (const size_t next : order) {
      mixer.is_own[parts.columns[next]] = 1;
      mixer.add(row, blank_);
    }
    steps.insert(steps.end(), order.begin(), order.end());
  }
  const std::vector<double> outputs = take_outputs(mixer, parts);
  for (size_t i = 0; i < steps.size(); ++i)
    parts.values[steps[i]] += (outputs[i + 1] - outputs[i % count == 0 ? 0 : i]) / static_cast<double>(orders);
}

void Explainer::explain(const io::ParsedBlock& block, bool is_parallel, Explanation& to) {
  if (data_.format != io::Format::CSV && columns().size() > kMostExplainedIndices) {
    throw OptionError(fmt::format(
        "the model has {} indices, and a prediction is split among at most {}; their importance can still be measured",
        columns().size(), kMostExplainedIndices));
  }
  const std::vector<EncodedRow> rows = map_.rows_of(block);
  std::vector<Parts> all(rows.size());
  for_each_row(block.size(), is_parallel, [&](int64_t row, RowMixer& mixer) {
    Parts& parts = all[row];
    parts.columns = map_.columns_of(rows[row], blank_);
    parts.values.resize(parts.columns.size());
    const bool has_few = parts.columns.size() <= (is_pairwise_ ? 2 : kMostExactColumns);
    has_few ? try_every_subset(rows[row], mixer, parts) : try_some_orders(rows[row], mixer, parts);
  });
  for (const Parts& parts : all) {
    to.predictions.push_back(data_.task == io::Task::REGRESSION ? parts.whole : 1 / (1 + std::exp(-parts.whole)));
    if (data_.task == io::Task::MULTICLASS) to.classes.push_back(parts.best_class);
    to.bases.push_back(parts.base);
    const auto added = to.parts.insert(to.parts.end(), columns().size(), 0);
    for (size_t i = 0; i < parts.columns.size(); ++i) added[parts.columns[i]] = parts.values[i];
  }
}

void Explainer::keep(const io::ParsedBlock& block) {
  std::vector<EncodedRow> rows = map_.rows_of(block);
  for (size_t i = 0; i < rows.size(); ++i) {
    const float weight = block.weights.empty() ? 1 : block.weights[i];
    if (weight == 0) continue;
    const uint64_t lot = detail::mix(++rows_offered_);
    if (lot > highest_lot_) continue;
    sample_bytes_ += rows[i].bytes();
    sample_.push_back({std::move(rows[i]), block.labels[0].values[i], weight, lot});
    if (sample_bytes_ <= kMostSampleBytes || sample_.size() < kFewestSampledRows) continue;
    highest_lot_ -= highest_lot_ / 4;
    std::erase_if(sample_, [&](const LabelledRow& row) { return row.lot > highest_lot_; });
    sample_bytes_ = 0;
    for (const LabelledRow& row : sample_) sample_bytes_ += row.cells.bytes();
  }
}

double Explainer::loss_of(std::span<const float> outputs, float label) const {
  if (data_.task == io::Task::REGRESSION) return std::pow(outputs[0] * scale_ - label, 2);
  if (width_ > 1) return log_of_total(outputs) - outputs[static_cast<size_t>(label)];
  return log_of_total(std::array{0.0F, outputs[0]}) - double{label} * outputs[0];
}

// A squared error changes in proportion to the error itself, so the noise of one such row would drown all the others.
void Explainer::limit_far_errors() {
  std::vector<float> errors(sample_.size());
  for_each_row(rows_kept(), true, [&](int64_t position, RowMixer& mixer) {
    const LabelledRow& row = sample_[position];
    for (const int32_t column : map_.columns_of(row.cells, blank_)) mixer.is_own[column] = 1;
    mixer.add(row.cells, blank_);
    errors[position] = static_cast<float>(row.label - mixer.take_outputs()[0] * scale_);
  });
  const LabelRange range(errors);
  for (size_t i = 0; i < errors.size(); ++i)
    sample_[i].label -= errors[i] - std::clamp(errors[i], range.low, range.high);
}

// Hiding a column would not do. Every column holds some of a model's bias, so even a constant one would seem to matter.
std::vector<Importance> Explainer::importance() {
  if (data_.task == io::Task::REGRESSION) limit_far_errors();
  // The rows lie on a circle in a random order, each on an arc as long as its weight. A row takes its cells from the
  // one that is some way further round.
  std::ranges::sort(sample_, {}, &LabelledRow::lot);
  std::vector<double> ends;
  double total_weight = 0, total_loss = 0;
  for (const LabelledRow& row : sample_) ends.push_back(total_weight += row.weight);
  const int64_t rounds =
      std::max<int64_t>(1, std::min(rows_kept() - 1, kEnoughMixtures / rows_kept() / std::ssize(columns())));
  std::vector<double> increases(columns().size());
  for (int64_t round = 1; round <= rounds; ++round) {
    const double way = total_weight * static_cast<double>(round) / static_cast<double>(rounds + 1);
    std::vector<Parts> losses(sample_.size());
    for_each_row(rows_kept(), true, [&](int64_t position, RowMixer& mixer) {
      const LabelledRow& row = sample_[position];
      const double place = std::fmod(ends[position] - row.weight / 2 + way, total_weight);
      const EncodedRow& other = sample_[std::ranges::lower_bound(ends, place) - ends.begin()].cells;
      Parts& loss = losses[position];
      loss.columns = map_.columns_of(row.cells, other);
      for (const int32_t column : loss.columns) mixer.is_own[column] = 1;
      mixer.add(row.cells, other);
      for (const int32_t column : loss.columns) {
        mixer.is_own[column] = 0;
        mixer.add(row.cells, other);
        mixer.is_own[column] = 1;
      }
      const std::vector<float> outputs = mixer.take_outputs();
      const double share = row.weight / total_weight / static_cast<double>(rounds);
      const auto loss_at = [&](size_t i) {
        return share * loss_of(std::span(outputs).subspan(i * width_, width_), row.label);
      };
      loss.whole = loss_at(0);
      loss.values.resize(loss.columns.size());
      for (size_t i = 0; i < loss.values.size(); ++i) loss.values[i] = loss_at(i + 1) - loss.whole;
    });
    for (const Parts& loss : losses) {
      total_loss += loss.whole;
      for (size_t i = 0; i < loss.columns.size(); ++i) increases[loss.columns[i]] += loss.values[i];
    }
  }
  std::vector<Importance> all(increases.size());
  for (size_t i = 0; i < all.size(); ++i) {
    const bool is_rmse = data_.task == io::Task::REGRESSION;
    all[i] = {columns()[i],
              is_rmse ? std::sqrt(std::max(0.0, total_loss + increases[i])) - std::sqrt(total_loss) : increases[i]};
  }
  std::ranges::stable_sort(all, std::greater(), &Importance::loss_increase);
  return all;
}

std::string importance_as_svg(std::span<const Importance> columns, io::Task task) {
  constexpr size_t kMostBars = 40, kTop = 40, kStep = 22;
  constexpr double kLeft = 260, kWidth = 390;
  const size_t bars = std::min(columns.size(), kMostBars);
  const double lowest = std::min(0.0, columns[bars - 1].loss_increase);
  const double span = std::max(columns[0].loss_increase, 1e-30) - lowest;
  const auto pixel = [&](double value) { return kLeft + kWidth * (value - lowest) / span; };
  // `io::output_at` knows Lacuna's pictures by the end of this first line.
  std::string svg = fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="730" height="{}" font-family="Helvetica, Arial, sans-serif" font-size="13">
<rect width="100%" height="100%" fill="white"/>
<text x="{}" y="24" font-weight="bold">Rise in {} when a column is shuffled{}</text>
)",
      kTop + kStep * bars + 12, kLeft, task == io::Task::REGRESSION ? "RMSE" : "log loss",
      bars < columns.size() ? fmt::format(" (top {} of {})", bars, columns.size()) : "");
  for (size_t i = 0; i < bars; ++i) {
    const double value = columns[i].loss_increase;
    const double left = pixel(std::min(0.0, value)), right = pixel(std::max(0.0, value));
    svg += fmt::format(
        R"svg(<g transform="translate(0 {})"><text x="{}" y="13" text-anchor="end">{}</text>)svg"
        R"(<rect x="{:.1f}" width="{:.1f}" height="16" fill="{}"/><text x="{:.1f}" y="13">{:.3g}</text></g>)"
        "\n",
        kTop + kStep * i, kLeft - 8, bar_name(columns[i].column), left, right - left, value < 0 ? "#d55e00" : "#0072b2",
        right + 6, value);
  }
  return svg + "</svg>\n";
}

}  // namespace lacuna::models

#include <fmt/format.h>
#include <lacuna/graph/error.h>
#include <lacuna/io/dataset.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "graph/random.h"
#include "graph/system/buffer.h"

namespace lacuna::io {
namespace {

constexpr int64_t kRowsInBlock = 1024;
constexpr int64_t kBlocksInWindow = 256;

/// Fisher and Yates's. The order that std::shuffle gives differs between standard libraries.
void shuffle_numbers(std::vector<int64_t>& numbers, const detail::RandomStream& random) {
  for (int64_t last = std::ssize(numbers) - 1; last > 0; --last)
    std::swap(numbers[last], numbers[random.bits(last) % (last + 1)]);
}

}  // namespace

Epoch::Epoch(int64_t rows, EpochOptions options) : row_count_(rows), options_(std::move(options)) {
  if (rows < 0 || options_.batch_size < 1)
    throw Error(fmt::format("an Epoch needs a batch_size of at least 1 and 0 rows or more, not {} and {}",
                            options_.batch_size, rows));
  options_.batch_size = std::min(options_.batch_size, std::max<int64_t>(rows, 1));
  blocks_.resize(detail::ceil_div(rows, kRowsInBlock));
  std::iota(blocks_.begin(), blocks_.end(), 0);
  if (options_.shuffle) shuffle_numbers(blocks_, {options_.seed, "blocks", options_.epoch});
  // A batch never spans two windows, so a window holds several.
  windows_ = detail::ceil_div(std::ssize(blocks_),
                              std::max(kBlocksInWindow, 8 * detail::ceil_div(options_.batch_size, kRowsInBlock)));
  for (int64_t batch = 0; batch < options_.first_batch && next(); ++batch) {
  }
}

void Epoch::fill_window() {
  window_.clear();
  const int64_t blocks = std::ssize(blocks_);
  for (int64_t i = windows_done_ * blocks / windows_; i < (windows_done_ + 1) * blocks / windows_; ++i) {
    for (int64_t row = blocks_[i] * kRowsInBlock; row < std::min(row_count_, (blocks_[i] + 1) * kRowsInBlock); ++row) {
      if (!options_.keep || options_.keep(row)) window_.push_back(row);
    }
  }
  if (options_.shuffle) shuffle_numbers(window_, {options_.seed + detail::mix(windows_done_), "epoch", options_.epoch});
  ++windows_done_;
  batches_done_ = 0;
}

bool Epoch::next() {
  const auto batches = [this] { return detail::ceil_div(std::ssize(window_), options_.batch_size); };
  while (batches_done_ == batches()) {
    if (windows_done_ == windows_) return false;
    fill_window();
  }
  begin_ = batches_done_ * std::ssize(window_) / batches();
  end_ = ++batches_done_ * std::ssize(window_) / batches();
  return true;
}

}  // namespace lacuna::io

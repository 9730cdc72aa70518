// Making messages from a fuzzer's input. Random bytes would seldom get past a message's first count or digest.
#pragma once

#include <lacuna/lacuna.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <limits>
#include <map>

#include "distributed/transport/transport.h"
#include "graph/system/message.h"

namespace lacuna::test {

using detail::Message;
using detail::Tag;

/// The input as a series of choices, which are all zero once it runs out.
class Choices {
 public:
  explicit Choices(std::string_view input) : rest_(input) {}

  /// `limit` is at most 256.
  int below(int64_t limit) {
    if (rest_.empty()) return 0;
    const auto byte = static_cast<uint8_t>(rest_.front());
    rest_.remove_prefix(1);
    return static_cast<int>(byte % limit);
  }

  SlicesTensor rows(int64_t width, int64_t id_limit) {
    SlicesTensor slices;
    slices.indices.resize(below(6));
    for (int64_t& id : slices.indices) id = id_limit - 1 - below(std::min<int64_t>(id_limit, 256));
    slices.values = {{std::ssize(slices.indices), width}, std::vector<float>(slices.indices.size() * width, 1)};
    return slices;
  }

  /// The result has no room to spare, so that the sanitizer sees a read past its end.
  std::vector<std::byte> damaged(const Message& message) {
    constexpr int64_t kMost = std::numeric_limits<int64_t>::max();
    constexpr std::array<int64_t, 8> kExtremes{0, -1, -kMost - 1, kMost, INT32_MAX, 1L << 31, 1L << 40, 1L << 62};
    std::vector<std::byte> bytes(message.bytes().begin(), message.bytes().end());
    for (int edit = below(5); edit != 0; edit = below(5)) {
      has_damaged = true;
      const size_t at = below(256);
      if (edit == 1) bytes.resize(at);
      if (edit == 2) bytes.push_back(static_cast<std::byte>(at));
      if (edit == 3 && at < bytes.size()) bytes[at] = static_cast<std::byte>(below(256));
      if (edit == 4 && (at + 1) * 8 <= bytes.size()) std::memcpy(&bytes[at * 8], &kExtremes[below(8)], 8);
    }
    return {bytes.begin(), bytes.end()};
  }

  bool has_damaged = false;

 private:
  std::string_view rest_;
};

/// Delivers the messages that it was given, and drops what is sent. Waiting for more throws.
class Playback final : public detail::Transport {
 public:
  Playback(int rank, int size) : rank_(rank), size_(size) {}

  /// A late message comes only once the receiver has waited.
  void add(int from, Tag tag, bool is_late, std::vector<std::byte> bytes) {
    waiting_[tag].push_back({from, is_late, std::move(bytes)});
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  bool outlives_ranks() const override { return true; }
  bool may_run_in_background() const override { return false; }
  Request send(int /*to*/, Tag /*tag*/, std::span<const std::byte> /*bytes*/) override { return 0; }
  std::optional<Arrival> probe(int from, Tag tag) override {
    const auto& queue = waiting_[tag];
    if (queue.empty() || queue.front().is_late) return std::nullopt;
    if (from != detail::kAnyRank && from != queue.front().from) return std::nullopt;
    return Arrival{queue.front().from, std::ssize(queue.front().bytes)};
  }
  Request receive(int /*from*/, Tag tag, std::span<std::byte> bytes) override {
    std::ranges::copy(waiting_[tag].front().bytes, bytes.begin());
    waiting_[tag].pop_front();
    return 0;
  }
  bool finished(Request& /*request*/) override { return true; }
  void idle(detail::Clock::duration /*idle_time*/) override {
    for (auto& [tag, queue] : waiting_) {
      if (!queue.empty() && std::exchange(queue.front().is_late, false)) return;
    }
    throw Error("nothing more will come");
  }
  void abandon(std::shared_ptr<void> /*buffers*/) override {}

 private:
  struct Sent {
    int from = 0;
    bool is_late = false;
    std::vector<std::byte> bytes;
  };

  int rank_;
  int size_;
  std::map<Tag, std::deque<Sent>> waiting_;
};

}  // namespace lacuna::test

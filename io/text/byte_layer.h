// One step on the way from a file to its text. A .tar.gz file has three: the file, gzip and tar.
#pragma once

#include <lacuna/graph/error.h>

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lacuna::io {

/// Thrown at damage inside compressed or archived data. It may show long after its place, as at a checksum, so the
/// bytes that were handed out before may be wrong.
class DamagedDataError : public Error {
 public:
  using Error::Error;
};

/// A layer holds the bytes that its reader has looked at and not yet used. So the reader can tell a format from its
/// first bytes, and can see what follows the format's end.
class ByteLayer {
 public:
  explicit ByteLayer(std::string path) : path_(std::move(path)) {}
  ByteLayer(const ByteLayer&) = delete;
  ByteLayer& operator=(const ByteLayer&) = delete;
  virtual ~ByteLayer() = default;

  const std::string& path() const { return path_; }
  /// These three are as in ByteSource.
  size_t read_some(std::span<char> out);
  bool is_at_end() const { return has_ended_ && held().empty(); }
  bool is_ready() const { return has_ended_ || !held().empty() || can_produce(); }

  /// The view lasts until the layer next reads.
  std::string_view held() const { return {buffer_.data() + begin_, end_ - begin_}; }
  /// Reads once more, which may add nothing. Returns false if there is nothing more to read.
  bool hold_more();
  /// Returns the next `count` bytes, or all that are left, and goes on holding them.
  std::string_view peek(size_t count);
  /// Drops bytes that are held.
  void skip(size_t count) { begin_ += count; }
  /// Drops the zero bytes and line ends at the front of those held. Writers add them after a format's end.
  void skip_padding();
  /// Reads past all padding. Returns false if nothing follows it.
  bool goes_on_after_padding();
  /// Throws if any padding so far had zeros. Before more data, they may be a hole that a crash has left.
  void refuse_hole() const;

 protected:
  /// Fills part of `out`, which may be no part, and returns its length. Returns nothing at the end.
  virtual std::optional<size_t> produce(std::span<char> out) = 0;
  /// Whether `produce` would return without waiting.
  virtual bool can_produce() const = 0;

 private:
  size_t read_new(std::span<char> out);

  std::string path_;
  std::vector<char> buffer_;
  size_t begin_ = 0;
  size_t end_ = 0;
  bool has_ended_ = false;
  bool has_skipped_zeros_ = false;
};

}  // namespace lacuna::io

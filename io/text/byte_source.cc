#include "io/text/byte_source.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <lacuna/graph/error.h>
#include <poll.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <new>
#include <system_error>
#include <utility>

namespace lacuna::io {
namespace {

/// Parquet's magic number, and the first byte of a page or of the footer.
constexpr std::string_view kParquetTop = "PAR1\x15";

}  // namespace

bool is_parquet_file(const std::string& path) {
  if (std::error_code unknown; !std::filesystem::is_regular_file(path, unknown)) return false;
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string top(kParquetTop.size(), ' ');
  return file && ::pread(file.get(), top.data(), top.size(), 0) > 0 && top == kParquetTop;
}

void ByteSource::EndInflating::operator()(z_stream_s* stream) const {
  inflateEnd(stream);
  delete stream;
}

ByteSource::ByteSource(std::string path, ByteRange range, const std::atomic<bool>* stop)
    : path_(std::move(path)),
      stop_(stop),
      // Opening a named pipe would otherwise wait for its writer.
      file_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | (stop != nullptr ? O_NONBLOCK : 0))),
      bytes_left_(range.end - range.begin),
      buffer_(64 << 10) {
  if (!file_ || (range.begin > 0 && ::lseek(file_.get(), range.begin, SEEK_SET) < 0))
    throw Error(fmt::format("{}: cannot open: {}", path_, std::generic_category().message(errno)));
  if (range.begin > 0) return;
  if (starts_member()) {
    stream_.reset(new z_stream{});
    // Adding 16 asks for gzip's wrapper.
    if (inflateInit2(stream_.get(), MAX_WBITS + 16) != Z_OK) throw std::bad_alloc();
  }
  look_at_top();
}

void ByteSource::look_at_top() {
  const auto read_any = [this](std::span<char> out) {
    size_t count = 0;
    while (count == 0 && (!is_at_end_ || !top_.empty())) count = read_outer(out);
    return count;
  };
  std::array<char, 512> top{};
  // Text is of no use before its first line end, so waiting for one delays nothing.
  size_t length = 0;
  for (size_t count = 1; count > 0 && length < top.size() &&
                         std::string_view(top.data(), length).find_first_of("\r\n") == std::string_view::npos;
       length += count)
    count = read_any(std::span(top).subspan(length));
  top_.assign(top.data(), length);
  if (top_.starts_with(kParquetTop))
    throw Error(path_ + ": Parquet cannot be read from a pipe or a compressed file; give the Parquet file itself");
  if (is_packed(top_)) unpacker_ = std::make_unique<Unpacker>(path_, read_any);
}

void ByteSource::wait_for_input() const {
  constexpr int kMilliseconds = 50;
  pollfd waiting{.fd = file_.get(), .events = POLLIN, .revents = 0};
  do {
    if (*stop_) throw Error(path_ + ": reading was stopped");
  } while (::poll(&waiting, 1, kMilliseconds) <= 0);
}

size_t ByteSource::read_file(std::span<char> out) {
  ssize_t count = -1;
  while (count < 0) {
    if (stop_ != nullptr) wait_for_input();
    count = ::read(file_.get(), out.data(), std::min(std::ssize(out), bytes_left_));
    if (count < 0 && errno != EINTR && errno != EAGAIN)
      throw Error(fmt::format("{}: {} (cannot read)", path_, std::generic_category().message(errno)));
  }
  bytes_left_ -= count;
  return count;
}

bool ByteSource::starts_member() {
  if (input_.empty()) input_ = std::span(buffer_).first(read_file(buffer_));
  if (input_.empty() || input_[0] != '\x1f') return false;
  if (input_.size() == 1) {
    buffer_[0] = input_[0];
    input_ = std::span(buffer_).first(1 + read_file(std::span(buffer_).subspan(1)));
  }
  return input_.size() > 1 && input_[1] == '\x8b';
}

size_t ByteSource::read_some(std::span<char> out) {
  if (!unpacker_) return read_outer(out);
  const size_t count = unpacker_->read(out);
  is_unpacked_ = count == 0;
  return count;
}

size_t ByteSource::read_outer(std::span<char> out) {
  if (!top_.empty()) {
    const size_t count = top_.copy(out.data(), out.size());
    top_.erase(0, count);
    return count;
  }
  if (is_at_end_) return 0;
  if (stream_) return inflate_some(out);
  const size_t buffered = std::min(input_.size(), out.size());
  std::ranges::copy(input_.first(buffered), out.begin());
  input_ = input_.subspan(buffered);
  const size_t count = buffered > 0 ? buffered : read_file(out);
  is_at_end_ = count == 0;
  return count;
}

size_t ByteSource::inflate_some(std::span<char> out) {
  if (std::exchange(is_between_members_, false)) {
    // As gzip does, it ignores whatever follows the last member.
    is_at_end_ = !starts_member();
    if (is_at_end_) return 0;
    inflateReset(stream_.get());
  } else if (input_.empty() && !may_have_output_) {
    input_ = std::span(buffer_).first(read_file(buffer_));
    if (input_.empty()) throw Error(path_ + ": the gzip file is truncated");
  }
  stream_->next_in = reinterpret_cast<Bytef*>(input_.data());
  stream_->avail_in = input_.size();
  stream_->next_out = reinterpret_cast<Bytef*>(out.data());
  stream_->avail_out = out.size();
  const int status = inflate(stream_.get(), Z_NO_FLUSH);
  if (status == Z_MEM_ERROR) throw std::bad_alloc();
  if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
    throw Error(fmt::format("{}: {} (the gzip file is damaged)", path_, stream_->msg != nullptr ? stream_->msg : ""));
  input_ = input_.last(stream_->avail_in);
  is_between_members_ = status == Z_STREAM_END;
  may_have_output_ = !is_between_members_ && stream_->avail_out == 0;
  return out.size() - stream_->avail_out;
}

bool ByteSource::is_ready() const {
  pollfd waiting{.fd = file_.get(), .events = POLLIN, .revents = 0};
  return unpacker_ || !top_.empty() || is_at_end_ || !input_.empty() || may_have_output_ || ::poll(&waiting, 1, 0) > 0;
}

}  // namespace lacuna::io

#include "io/text/byte_source.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <lacuna/graph/error.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <system_error>
#include <utility>

namespace lacuna::io {
namespace {

/// Parquet's magic number, and the first byte of a page or of the footer.
constexpr std::string_view kParquetTop = "PAR1\x15";

class FileLayer final : public ByteLayer {
 public:
  FileLayer(std::string file_path, ByteRange range, const std::atomic<bool>* stop)
      : ByteLayer(std::move(file_path)),
        stop_(stop),
        // Opening a named pipe would otherwise wait for its writer.
        file_(::open(path().c_str(), O_RDONLY | O_CLOEXEC | (stop != nullptr ? O_NONBLOCK : 0))),
        bytes_left_(range.end - range.begin) {
    if (!file_ || (range.begin > 0 && ::lseek(file_.get(), range.begin, SEEK_SET) < 0))
      throw Error(fmt::format("{}: cannot open: {}", path(), std::generic_category().message(errno)));
  }

 protected:
  std::optional<size_t> produce(std::span<char> out) override {
    ssize_t count = -1;
    while (count < 0) {
      if (stop_ != nullptr) wait_for_input();
      count = ::read(file_.get(), out.data(), std::min(std::ssize(out), bytes_left_));
      if (count < 0 && errno != EINTR && errno != EAGAIN)
        throw Error(fmt::format("{}: {} (cannot read)", path(), std::generic_category().message(errno)));
    }
    if (count == 0) return std::nullopt;
    bytes_left_ -= count;
    return count;
  }

  bool can_produce() const override { return has_input_within(0); }

 private:
  bool has_input_within(int milliseconds) const {
    pollfd waiting{.fd = file_.get(), .events = POLLIN, .revents = 0};
    return ::poll(&waiting, 1, milliseconds) > 0;
  }

  void wait_for_input() const {
    constexpr int kMilliseconds = 50;
    do {
      if (*stop_) throw Error(path() + ": reading was stopped");
    } while (!has_input_within(kMilliseconds));
  }

  const std::atomic<bool>* stop_;
  Descriptor file_;
  int64_t bytes_left_;
};

}  // namespace

bool is_parquet_file(const std::string& path) {
  if (std::error_code unknown; !std::filesystem::is_regular_file(path, unknown)) return false;
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string top(kParquetTop.size(), ' ');
  return file && ::pread(file.get(), top.data(), top.size(), 0) > 0 && top == kParquetTop;
}

ByteSource::ByteSource(std::string path, ByteRange range, const std::atomic<bool>* stop)
    : bytes_(std::make_unique<FileLayer>(std::move(path), range, stop)) {
  if (range.begin > 0) return;
  bytes_ = unpack(std::move(bytes_));
  if (bytes_->held().starts_with(kParquetTop))
    throw Error(bytes_->path() +
                ": Parquet cannot be read from a pipe or a compressed file; give the Parquet file itself");
}

}  // namespace lacuna::io

#include "io/text/gzip.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>
#include <zlib.h>

#include <new>

namespace lacuna::io {
namespace {

class GzipLayer final : public ByteLayer {
 public:
  explicit GzipLayer(std::unique_ptr<ByteLayer> input) : ByteLayer(input->path()), input_(std::move(input)) {
    // Adding 16 asks for gzip's wrapper.
    if (inflateInit2(&stream_, MAX_WBITS + 16) != Z_OK) throw std::bad_alloc();
  }
  ~GzipLayer() override { inflateEnd(&stream_); }

 protected:
  std::optional<size_t> produce(std::span<char> out) override {
    if (!may_have_output_ && input_->held().empty() && !input_->hold_more()) {
      if (is_between_members_) return std::nullopt;
      throw Error(path() + ": the gzip file is truncated");
    }
    if (is_between_members_) {
      input_->skip_padding();
      if (input_->held().empty()) return 0;
      inflateReset(&stream_);
    }
    const std::string_view packed = input_->held();
    stream_.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(packed.data()));
    stream_.avail_in = packed.size();
    stream_.next_out = reinterpret_cast<Bytef*>(out.data());
    stream_.avail_out = out.size();
    const int status = inflate(&stream_, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR) fail(status);
    input_->skip(packed.size() - stream_.avail_in);
    is_between_members_ = status == Z_STREAM_END;
    may_have_output_ = !is_between_members_ && stream_.avail_out == 0;
    return out.size() - stream_.avail_out;
  }

  bool can_produce() const override { return may_have_output_ || input_->is_ready(); }

 private:
  [[noreturn]] void fail(int status) const {
    if (status == Z_MEM_ERROR) throw std::bad_alloc();
    const bool lacks_magic_number = stream_.total_in <= 2;
    const char* const cause = lacks_magic_number ? "other bytes follow the compressed data" : stream_.msg;
    throw Error(fmt::format("{}: {} (the gzip file is damaged)", path(), cause != nullptr ? cause : ""));
  }

  std::unique_ptr<ByteLayer> input_;
  z_stream stream_{};
  bool is_between_members_ = false;
  /// The last call filled its output, so zlib may hold more.
  bool may_have_output_ = false;
};

}  // namespace

std::unique_ptr<ByteLayer> open_gzip(std::unique_ptr<ByteLayer> input) {
  return std::make_unique<GzipLayer>(std::move(input));
}

}  // namespace lacuna::io

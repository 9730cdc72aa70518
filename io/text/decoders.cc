#include "io/text/decoders.h"

#include <bzlib.h>
#include <fmt/format.h>
#include <lacuna/graph/error.h>
#include <lzma.h>
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#include <new>

namespace lacuna::io {
namespace {

class Decoder : public ByteLayer {
 public:
  Decoder(std::unique_ptr<ByteLayer> input, const char* format)
      : ByteLayer(input->path()), input_(std::move(input)), format_(format) {}

 protected:
  static constexpr const char* kOtherBytes = "other bytes follow the compressed data";
  static constexpr const char* kBadData = "invalid data or a wrong checksum";

  /// What one call of a library has left of its input and of its output.
  struct Progress {
    size_t unread;
    size_t unfilled;
    bool ends_member;
    /// Null, or what is wrong with the input from there on.
    const char* damage;
  };

  /// zlib, libbz2 and liblzma give these fields the same names.
  template <class Stream>
  static Stream* aimed(Stream& stream, std::string_view packed, std::span<char> out) {
    stream.next_in = reinterpret_cast<decltype(stream.next_in)>(const_cast<char*>(packed.data()));
    stream.avail_in = packed.size();
    stream.next_out = reinterpret_cast<decltype(stream.next_out)>(out.data());
    stream.avail_out = out.size();
    return &stream;
  }

  std::optional<size_t> produce(std::span<char> out) final {
    if (damage_ != nullptr) report_damage();
    if (!may_have_output_ && input_->held().empty() && !input_->hold_more()) {
      if (is_between_members_) return std::nullopt;
      throw Error(fmt::format("{}: the {} file is truncated", path(), format_));
    }
    if (is_between_members_) input_->skip_padding();
    if (!may_have_output_ && input_->held().empty()) return 0;
    if (is_between_members_) {
      input_->refuse_hole();
      start_member();
    }
    const Progress progress = decode(input_->held(), out);
    input_->skip(input_->held().size() - progress.unread);
    is_between_members_ = progress.ends_member;
    may_have_output_ = !progress.ends_member && progress.unfilled == 0;
    damage_ = progress.damage;
    return out.size() - progress.unfilled;
  }

  bool can_produce() const final { return may_have_output_ || damage_ != nullptr || input_->is_ready(); }

 private:
  /// A new decoder is ready for its first member without this.
  virtual void start_member() = 0;
  /// Goes on until the input is used up, the output is full, or the member ends.
  virtual Progress decode(std::string_view packed, std::span<char> out) = 0;

  [[noreturn]] void report_damage() const {
    const std::string message = fmt::format("{}: {} (the {} file is damaged)", path(), damage_, format_);
    // Other bytes come only after members that were whole.
    if (std::string_view(damage_) == kOtherBytes) throw Error(message);
    throw DamagedDataError(message);
  }

  std::unique_ptr<ByteLayer> input_;
  const char* format_;
  /// False at first, because an lzma file may start with a byte that looks like padding.
  bool is_between_members_ = false;
  /// The last call filled its output, so the library may hold more.
  bool may_have_output_ = false;
  /// It is thrown once the text before it has been handed out.
  const char* damage_ = nullptr;
};

class Gzip final : public Decoder {
 public:
  explicit Gzip(std::unique_ptr<ByteLayer> input) : Decoder(std::move(input), "gzip") {
    // Adding 16 asks for gzip's wrapper.
    if (inflateInit2(&stream_, MAX_WBITS + 16) != Z_OK) throw std::bad_alloc();
  }
  ~Gzip() override { inflateEnd(&stream_); }

 private:
  void start_member() override { inflateReset(&stream_); }

  Progress decode(std::string_view packed, std::span<char> out) override {
    const int status = inflate(aimed(stream_, packed, out), Z_NO_FLUSH);
    if (status == Z_MEM_ERROR) throw std::bad_alloc();
    return {stream_.avail_in, stream_.avail_out, status == Z_STREAM_END, damage_of(status)};
  }

  const char* damage_of(int status) const {
    if (status == Z_OK || status == Z_STREAM_END || status == Z_BUF_ERROR) return nullptr;
    // The magic number has two bytes.
    if (stream_.total_in <= 2) return kOtherBytes;
    return stream_.msg != nullptr ? stream_.msg : kBadData;
  }

  z_stream stream_{};
};

class Bzip2 final : public Decoder {
 public:
  explicit Bzip2(std::unique_ptr<ByteLayer> input) : Decoder(std::move(input), "bzip2") { start_member(); }
  ~Bzip2() override { BZ2_bzDecompressEnd(&stream_); }

 private:
  void start_member() override {
    BZ2_bzDecompressEnd(&stream_);
    if (BZ2_bzDecompressInit(&stream_, /*verbosity=*/0, /*small=*/0) != BZ_OK) throw std::bad_alloc();
  }

  Progress decode(std::string_view packed, std::span<char> out) override {
    const int status = BZ2_bzDecompress(aimed(stream_, packed, out));
    if (status == BZ_MEM_ERROR) throw std::bad_alloc();
    return {stream_.avail_in, stream_.avail_out, status == BZ_STREAM_END, damage_of(status)};
  }

  static const char* damage_of(int status) {
    if (status == BZ_OK || status == BZ_STREAM_END) return nullptr;
    return status == BZ_DATA_ERROR_MAGIC ? kOtherBytes : kBadData;
  }

  bz_stream stream_{};
};

class XzOrLzma final : public Decoder {
 public:
  /// liblzma's own detection refuses some dictionary sizes that the LZMA SDK writes. So it is not asked about a first
  /// member that `is_lzma`.
  XzOrLzma(std::unique_ptr<ByteLayer> input, bool is_lzma) : Decoder(std::move(input), "xz or lzma") {
    if (!is_lzma) {
      start_member();
    } else if (lzma_alone_decoder(&stream_, /*memlimit=*/UINT64_MAX) != LZMA_OK) {
      throw std::bad_alloc();
    }
  }
  ~XzOrLzma() override { lzma_end(&stream_); }

 private:
  void start_member() override {
    if (lzma_auto_decoder(&stream_, /*memlimit=*/UINT64_MAX, /*flags=*/0) != LZMA_OK) throw std::bad_alloc();
  }

  Progress decode(std::string_view packed, std::span<char> out) override {
    const lzma_ret status = lzma_code(aimed(stream_, packed, out), LZMA_RUN);
    if (status == LZMA_MEM_ERROR) throw std::bad_alloc();
    return {stream_.avail_in, stream_.avail_out, status == LZMA_STREAM_END, damage_of(status)};
  }

  static const char* damage_of(lzma_ret status) {
    if (status == LZMA_OK || status == LZMA_STREAM_END || status == LZMA_BUF_ERROR) return nullptr;
    return status == LZMA_FORMAT_ERROR ? kOtherBytes : kBadData;
  }

  lzma_stream stream_{};
};

class Zstd final : public Decoder {
 public:
  explicit Zstd(std::unique_ptr<ByteLayer> input) : Decoder(std::move(input), "zstd") {
    if (stream_ == nullptr) throw std::bad_alloc();
    // By default, the library refuses the windows of `zstd --long=28` and above.
    ZSTD_DCtx_setParameter(stream_, ZSTD_d_windowLogMax, ZSTD_dParam_getBounds(ZSTD_d_windowLogMax).upperBound);
  }
  ~Zstd() override { ZSTD_freeDStream(stream_); }

 private:
  /// The library is ready for the next frame by itself.
  void start_member() override {}

  Progress decode(std::string_view packed, std::span<char> out) override {
    // A call that fails does not say how much it has written. So one call only reads, and the next only writes.
    ZSTD_inBuffer from{packed.data(), packed.size(), 0}, no_input{from.src, 0, 0};
    ZSTD_outBuffer to{out.data(), out.size(), 0}, no_output{to.dst, 0, 0};
    size_t result = 0;
    const auto is_in_frame = [&] { return result != 0 && ZSTD_isError(result) == 0; };
    do {
      result = ZSTD_decompressStream(stream_, &no_output, &from);
      if (is_in_frame()) result = ZSTD_decompressStream(stream_, &to, &no_input);
    } while (is_in_frame() && from.pos < from.size && to.pos < to.size);
    const ZSTD_ErrorCode error = ZSTD_getErrorCode(result);
    if (error == ZSTD_error_memory_allocation) throw std::bad_alloc();
    return {from.size - from.pos, to.size - to.pos, result == 0, damage_of(error)};
  }

  static const char* damage_of(ZSTD_ErrorCode error) {
    if (error == ZSTD_error_no_error) return nullptr;
    return error == ZSTD_error_prefix_unknown ? kOtherBytes : ZSTD_getErrorString(error);
  }

  ZSTD_DStream* stream_ = ZSTD_createDStream();
};

}  // namespace

std::unique_ptr<ByteLayer> open_gzip(std::unique_ptr<ByteLayer> input) {
  return std::make_unique<Gzip>(std::move(input));
}

std::unique_ptr<ByteLayer> open_bzip2(std::unique_ptr<ByteLayer> input) {
  return std::make_unique<Bzip2>(std::move(input));
}

std::unique_ptr<ByteLayer> open_xz(std::unique_ptr<ByteLayer> input) {
  return std::make_unique<XzOrLzma>(std::move(input), /*is_lzma=*/false);
}

std::unique_ptr<ByteLayer> open_lzma(std::unique_ptr<ByteLayer> input) {
  return std::make_unique<XzOrLzma>(std::move(input), /*is_lzma=*/true);
}

std::unique_ptr<ByteLayer> open_zstd(std::unique_ptr<ByteLayer> input) {
  return std::make_unique<Zstd>(std::move(input));
}

}  // namespace lacuna::io

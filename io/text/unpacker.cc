#include "io/text/unpacker.h"

#include <archive.h>
#include <archive_entry.h>
#include <fmt/format.h>
#include <lacuna/graph/error.h>

#include <algorithm>
#include <array>
#include <clocale>
#include <exception>
#include <filesystem>
#include <new>

#include "io/text/decoders.h"
#include "io/text/folders.h"
#include "io/text/text.h"

namespace lacuna::io {
namespace {

/// A tar header, which is the most that any format needs to be recognised.
constexpr size_t kFormatBytes = 512;

using ArchiveReader = std::unique_ptr<archive, int (*)(archive*)>;
/// Enables a filter or a format in a reader.
using Support = int (*)(archive*);

struct Compression {
  Support support;
  /// Null if libarchive decodes the format too, and does not only recognise it.
  std::unique_ptr<ByteLayer> (*open)(std::unique_ptr<ByteLayer>) = nullptr;
};

/// libarchive's other filters run an outside program, or could mistake text for their format.
constexpr std::array<Compression, 6> kCompressions{{{archive_read_support_filter_bzip2, open_bzip2},
                                                    {archive_read_support_filter_xz, open_xz},
                                                    {archive_read_support_filter_lzma, open_lzma},
                                                    {archive_read_support_filter_zstd, open_zstd},
                                                    {archive_read_support_filter_lz4},
                                                    {archive_read_support_filter_compress}}};

int support_archives(archive* reader) {
  return std::min(archive_read_support_format_tar(reader), archive_read_support_format_zip_streamable(reader));
}

int support_any_bytes(archive* reader) {
  return std::min(archive_read_support_format_raw(reader), archive_read_support_format_empty(reader));
}

/// Returns null if libarchive was built without a library that it needs, since it would then run a program instead.
ArchiveReader reader_with(std::initializer_list<Support> supports) {
  ArchiveReader reader(archive_read_new(), archive_read_free);
  if (!reader) throw std::bad_alloc();
  if (!std::ranges::all_of(supports, [&](Support support) { return support(reader.get()) == ARCHIVE_OK; }))
    reader.reset();
  return reader;
}

/// libarchive is asked about a copy of the first bytes. Given a pipe, it would wait for more than a row of text.
bool is_zip_or_tar(std::string_view top) {
  top = top.substr(0, kFormatBytes);
  // libarchive would take a text that starts with PK00 for zip, and a run of zero bytes for tar. A zip file has a 3 in
  // its magic number, and a tar file has a zero byte after its first name.
  if (top.starts_with('\0') || top.find_first_of(std::string_view("\0\3", 2)) == std::string_view::npos) return false;
  const ArchiveReader reader = reader_with({support_archives});
  return reader && archive_read_open_memory(reader.get(), top.data(), top.size()) == ARCHIVE_OK;
}

/// Returns null if the bytes are not compressed in any of `kCompressions`.
const Compression* compression_of(std::string_view top) {
  // No magic number holds a line end, but libarchive wants to see some bytes after the number.
  std::string padded(top.substr(0, kFormatBytes));
  padded.resize(kFormatBytes, '\n');
  const auto found = std::ranges::find_if(kCompressions, [&](const Compression& compression) {
    const ArchiveReader reader = reader_with({compression.support, support_any_bytes});
    // Opening fails only if the filter has accepted the bytes, and cannot decode so few.
    return reader && (archive_read_open_memory(reader.get(), padded.data(), padded.size()) != ARCHIVE_OK ||
                      archive_filter_count(reader.get()) > 1);
  });
  return found != kCompressions.end() ? &*found : nullptr;
}

/// A layer that libarchive decodes. libarchive may stop before the end of its input, and does not say so. Therefore the
/// input goes on holding each byte until libarchive has used it, and what is left can be checked.
class LibarchiveLayer : public ByteLayer {
 public:
  explicit LibarchiveLayer(std::unique_ptr<ByteLayer> input) : ByteLayer(input->path()), input_(std::move(input)) {}

 protected:
  std::optional<size_t> produce(std::span<char> out) final {
    if (block_.empty() && !read_block() && !go_on()) return std::nullopt;
    const size_t count = block_.copy(out.data(), out.size());
    block_.remove_prefix(count);
    return count;
  }

  /// libarchive cannot tell.
  bool can_produce() const final { return true; }

  /// Called at the end of an entry's data. Returns false if the layer ends there.
  virtual bool go_on() = 0;

  void open(std::initializer_list<Support> supports) {
    reader_ = reader_with(supports);
    lent_ = used_ = 0;
    if (archive_read_open(reader(), this, nullptr, lend, nullptr) != ARCHIVE_OK) fail();
  }

  /// Returns null after the last entry.
  archive_entry* next_entry() {
    // libarchive spells names in the thread's locale. It drops a name that it cannot spell, with a warning.
    static auto* const utf8 = ::newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
    auto* const outer = ::uselocale(utf8);
    archive_entry* entry = nullptr;
    const int status = archive_read_next_header(reader(), &entry);
    ::uselocale(outer);
    if (status != ARCHIVE_OK && status != ARCHIVE_WARN && status != ARCHIVE_EOF) fail();
    has_data_ = status != ARCHIVE_EOF;
    offset_ = 0;
    return has_data_ ? entry : nullptr;
  }

  /// The input from where libarchive has stopped. Nothing more may be read through the reader.
  ByteLayer& rest() {
    if (failure_) std::rethrow_exception(failure_);
    drop_used_input();
    return *input_;
  }

  archive* reader() const { return reader_.get(); }

  /// By default, the cause is libarchive's.
  template <class Failure = Error>
  [[noreturn]] void fail(const char* cause = nullptr) const {
    if (failure_) std::rethrow_exception(failure_);
    if (cause == nullptr) cause = archive_error_string(reader());
    throw Failure(fmt::format("{}: cannot be unpacked: {}", path(), cause != nullptr ? trim(cause) : "it is damaged"));
  }

 private:
  /// libarchive's callback. A failure passes for the end of the input, so that libarchive hands out what it has
  /// decoded.
  static la_ssize_t lend(archive* /*reader*/, void* layer, const void** bytes) {
    LibarchiveLayer& self = *static_cast<LibarchiveLayer*>(layer);
    if (self.failure_) return 0;
    try {
      self.drop_used_input();
      self.input_->peek(self.lent_ + 1);
    } catch (...) {
      self.failure_ = std::current_exception();
      return 0;
    }
    const std::string_view fresh = self.input_->held().substr(self.lent_);
    self.lent_ += fresh.size();
    *bytes = fresh.data();
    return std::ssize(fresh);
  }

  void drop_used_input() {
    const int64_t count = std::max<int64_t>(0, archive_filter_bytes(reader(), -1) - used_);
    input_->skip(count);
    lent_ -= count;
    used_ += count;
  }

  /// Returns false at the end of the entry. `archive_read_data` would lose the blocks that come just before an error.
  bool read_block() {
    if (!has_data_) return false;
    const void* bytes = nullptr;
    size_t size = 0;
    la_int64_t offset = 0;
    const int status = archive_read_data_block(reader(), &bytes, &size, &offset);
    if (status == ARCHIVE_EOF) return false;
    // A wrong checksum in a zip file is only a warning.
    if (status != ARCHIVE_OK) fail<DamagedDataError>();
    if (size > 0 && offset != offset_) fail("its file has holes, and so is not plain text");
    block_ = {static_cast<const char*>(bytes), size};
    offset_ += std::ssize(block_);
    return true;
  }

  std::unique_ptr<ByteLayer> input_;
  ArchiveReader reader_{nullptr, archive_read_free};
  /// How many of the bytes that the input holds have been given to the reader.
  size_t lent_ = 0;
  /// How many bytes the input has dropped since the reader was opened.
  int64_t used_ = 0;
  /// What the input threw. An exception must not pass through libarchive.
  std::exception_ptr failure_;
  bool has_data_ = false;
  /// Decoded bytes that have not been handed out, and the place in the entry at which they end.
  std::string_view block_;
  int64_t offset_ = 0;
};

/// The contents of compressed streams that follow one another.
class Decompressor final : public LibarchiveLayer {
 public:
  Decompressor(std::unique_ptr<ByteLayer> input, Support compression)
      : LibarchiveLayer(std::move(input)), compression_(compression) {
    start();
  }

 protected:
  /// libarchive stops after an empty lz4 frame, and at stray bytes after any frame.
  bool go_on() override {
    // The lz4 filter notes an error, and does not return it, if a skippable frame is truncated.
    if (archive_errno(reader()) != 0) fail();
    if (!rest().goes_on_after_padding()) return false;
    rest().refuse_hole();
    start();
    return true;
  }

 private:
  void start() {
    open({compression_, support_any_bytes});
    // The input counts as a filter too. Nothing would show where the inner one of two filters had stopped.
    const int filters = archive_filter_count(reader()) - 1;
    if (filters == 0) fail("it is truncated, or other bytes follow the compressed data");
    if (filters > 1) fail("it was compressed twice in the same way; undo one of the two");
    next_entry();
  }

  Support compression_;
};

/// Reads past the directory at the end of a zip file, and returns whether it is whole and lists so many entries.
bool has_zip_directory(ByteLayer& bytes, int64_t entries) {
  constexpr size_t kEntryBytes = 46, kEndBytes = 22;
  const auto length_at = [&](size_t at) { return as_word(bytes.held().substr(at, 2)); };
  const auto skip = [&](size_t count) { bytes.skip(bytes.peek(count).size()); };
  while (bytes.peek(kEndBytes).size() == kEndBytes) {
    if (bytes.held().starts_with("PK\5\6")) {
      skip(kEndBytes + length_at(20));
      return entries == 0;
    }
    const bool is_entry = bytes.held().starts_with("PK\1\2") && bytes.peek(kEntryBytes).size() == kEntryBytes;
    if (is_entry) --entries;
    // An entry ends with a name, extra fields and a comment.
    skip(is_entry ? kEntryBytes + length_at(28) + length_at(30) + length_at(32) : 1);
  }
  return false;
}

/// The one file in a zip or tar archive.
class ArchivedFile final : public LibarchiveLayer {
 public:
  explicit ArchivedFile(std::unique_ptr<ByteLayer> input) : LibarchiveLayer(std::move(input)) {
    open({support_archives});
    if (!next_file()) throw Error(path() + ": the archive has no file, apart from any whose names start with . or _");
    if (name_.ends_with(".xml") || name_ == "mimetype")
      throw Error(path() + ": this looks like a spreadsheet or XML; save it as UTF-8 CSV");
  }

 protected:
  bool go_on() override {
    if (const std::string first = name_; next_file())
      throw Error(fmt::format(
          "{}: the archive has more than one file, such as {} and {}; unpack it, and name those that you want", path(),
          quote(first), quote(name_)));
    // libarchive passes over a zip entry whose header is damaged, and accepts a tar file that lacks its end mark.
    const bool is_whole = archive_format(reader()) == ARCHIVE_FORMAT_ZIP
                              ? has_zip_directory(rest(), entries_)
                              : archive_filter_bytes(reader(), 0) > archive_read_header_position(reader());
    if (!is_whole) fail("it is truncated or damaged");
    if (rest().goes_on_after_padding()) fail("other bytes follow the archive's end; were several files joined?");
    return false;
  }

 private:
  /// Moves to the next file that is not hidden. Returns false if there is none.
  bool next_file() {
    while (archive_entry* const entry = next_entry()) {
      ++entries_;
      name_ = archive_entry_pathname(entry) != nullptr ? archive_entry_pathname(entry) : "";
      const std::filesystem::path parts = std::filesystem::path(name_).lexically_normal();
      const auto is_marker = [](const std::filesystem::path& part) {
        return part != ".." && is_marker_name(part.native());
      };
      if (archive_entry_filetype(entry) == AE_IFREG && std::none_of(parts.begin(), parts.end(), is_marker)) return true;
    }
    return false;
  }

  std::string name_;
  int64_t entries_ = 0;
};

/// Reads until the format is clear. Text is of no use before its first line end, so waiting for one delays nothing.
std::string_view top_of(ByteLayer& bytes) {
  const auto is_enough = [](std::string_view top) {
    return top.size() >= kFormatBytes || top.find_first_of("\r\n") < top.find('\0') || is_packed(top);
  };
  while (!is_enough(bytes.held()) && bytes.hold_more()) {
  }
  return bytes.held();
}

}  // namespace

bool is_packed(std::string_view top) { return is_gzip(top) || is_zip_or_tar(top) || compression_of(top) != nullptr; }

std::unique_ptr<ByteLayer> unpack(std::unique_ptr<ByteLayer> bytes) {
  // A file can be made to hold itself.
  constexpr int kMostLayers = 8;
  for (int layers = 0; layers <= kMostLayers; ++layers) {
    const std::string_view top = top_of(*bytes);
    if (is_gzip(top)) {
      bytes = open_gzip(std::move(bytes));
    } else if (is_zip_or_tar(top)) {
      bytes = std::make_unique<ArchivedFile>(std::move(bytes));
    } else if (const Compression* const compression = compression_of(top)) {
      bytes = compression->open != nullptr ? compression->open(std::move(bytes))
                                           : std::make_unique<Decompressor>(std::move(bytes), compression->support);
    } else {
      return bytes;
    }
  }
  throw Error(fmt::format("{}: cannot be unpacked: it was packed more than {} times", bytes->path(), kMostLayers));
}

}  // namespace lacuna::io

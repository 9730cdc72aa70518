#include "io/text/unpacker.h"

#include <archive.h>
#include <archive_entry.h>
#include <fmt/format.h>
#include <lacuna/graph/error.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <new>
#include <utility>

#include "io/text/folders.h"
#include "io/text/text.h"

namespace lacuna::io {

bool is_packed(std::string_view top) {
  using std::operator""sv;
  // zip, xz, lzma, zstd, parallel zstd, lz4 and compress.
  constexpr std::array kStarts{"PK\3\4"sv,
                               "\xFD"
                               "7zXZ"sv,
                               "]\0\0"sv,
                               "\x28\xB5\x2F\xFD"sv,
                               "P*M\x18"sv,
                               "\4\x22\x4D\x18"sv,
                               "\x1F\x9D"sv};
  const auto has_at = [&](size_t offset, std::string_view mark) {
    return top.size() > offset && top.substr(offset).starts_with(mark);
  };
  const bool is_bzip2 = has_at(0, "BZh") && (has_at(4, "1AY&SY") || has_at(4, "\x17rE8P"));
  const bool is_tar = has_at(257, "ustar") && top.find('\0') < 257;
  return is_bzip2 || is_tar || std::ranges::any_of(kStarts, [&](std::string_view start) { return has_at(0, start); });
}

void Unpacker::Free::operator()(archive* reader) const { archive_read_free(reader); }

Unpacker::Unpacker(std::string path, Read read_packed)
    : path_(std::move(path)), read_packed_(std::move(read_packed)), buffer_(64 << 10), reader_(archive_read_new()) {
  if (!reader_) throw std::bad_alloc();
  // The filters are listed because some of the others run an outside program.
  for (const auto support :
       {archive_read_support_filter_bzip2, archive_read_support_filter_xz, archive_read_support_filter_lzma,
        archive_read_support_filter_zstd, archive_read_support_filter_lz4, archive_read_support_filter_compress,
        archive_read_support_format_zip_streamable, archive_read_support_format_tar, archive_read_support_format_raw,
        archive_read_support_format_empty})
    support(reader_.get());
  const auto read = [](archive* /*reader*/, void* unpacker, const void** bytes) -> la_ssize_t {
    Unpacker& self = *static_cast<Unpacker*>(unpacker);
    try {
      *bytes = self.buffer_.data();
      return static_cast<la_ssize_t>(self.read_packed_(self.buffer_));
    } catch (...) {
      self.failure_ = std::current_exception();
      return ARCHIVE_FATAL;
    }
  };
  if (archive_read_open(reader_.get(), this, nullptr, read, nullptr) != ARCHIVE_OK) fail();
  has_member_ = next_member();
  if (!has_member_ && !member_.empty())
    throw Error(path_ + ": the archive has only folders, and names that start with . or _");
  if (member_.ends_with(".xml") || member_ == "mimetype")
    throw Error(path_ + ": this looks like a spreadsheet or XML; save it as UTF-8 CSV");
}

bool Unpacker::next_member() {
  for (archive_entry* entry = nullptr;;) {
    const int status = archive_read_next_header(reader_.get(), &entry);
    if (status == ARCHIVE_EOF) return false;
    // A name that the locale cannot spell is only a warning.
    if (status < ARCHIVE_WARN) fail();
    member_ = archive_entry_pathname(entry) != nullptr ? archive_entry_pathname(entry) : "";
    const std::filesystem::path parts = std::filesystem::path(member_).lexically_normal();
    const auto is_marker = [](const std::filesystem::path& part) {
      return part != ".." && is_marker_name(part.native());
    };
    if (archive_entry_filetype(entry) == AE_IFREG && std::none_of(parts.begin(), parts.end(), is_marker)) return true;
  }
}

size_t Unpacker::read(std::span<char> out) {
  if (!has_member_) return 0;
  const la_ssize_t count = archive_read_data(reader_.get(), out.data(), out.size());
  if (count < 0) fail();
  if (count > 0) return count;
  has_member_ = false;
  if (const std::string first = member_; next_member())
    throw Error(fmt::format(
        "{}: the archive has more than one file, such as {} and {}; unpack it, and name those that you want", path_,
        quote(first), quote(member_)));
  return 0;
}

void Unpacker::fail() const {
  if (failure_) std::rethrow_exception(failure_);
  const char* const cause = archive_error_string(reader_.get());
  throw Error(fmt::format("{}: cannot be unpacked: {}", path_, cause != nullptr ? trim(cause) : "it is damaged"));
}

}  // namespace lacuna::io

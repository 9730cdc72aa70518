// Compressed files and archives, made in memory.
#pragma once

#include <archive.h>
#include <archive_entry.h>
#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace lacuna::test {

/// Names and contents.
using Members = std::vector<std::pair<std::string, std::string>>;

/// `filter` may be null. Nothing pads the result.
inline std::string packed_by_libarchive(const char* format, const char* filter, const Members& members,
                                        const char* options = "") {
  std::string bytes;
  const auto append = [](archive* /*writer*/, void* all, const void* more, size_t size) {
    static_cast<std::string*>(all)->append(static_cast<const char*>(more), size);
    return static_cast<la_ssize_t>(size);
  };
  const std::unique_ptr<archive, int (*)(archive*)> writer(archive_write_new(), archive_write_free);
  EXPECT_EQ(archive_write_set_format_by_name(writer.get(), format), ARCHIVE_OK);
  if (filter != nullptr) {
    EXPECT_EQ(archive_write_add_filter_by_name(writer.get(), filter), ARCHIVE_OK);
  }
  EXPECT_EQ(archive_write_set_options(writer.get(), options), ARCHIVE_OK);
  archive_write_set_bytes_in_last_block(writer.get(), 1);
  EXPECT_EQ(archive_write_open(writer.get(), &bytes, nullptr, append, nullptr), ARCHIVE_OK);
  for (const auto& [name, text] : members) {
    const std::unique_ptr<archive_entry, void (*)(archive_entry*)> entry(archive_entry_new(), archive_entry_free);
    archive_entry_set_pathname(entry.get(), name.c_str());
    archive_entry_set_filetype(entry.get(), name.ends_with('/') ? AE_IFDIR : AE_IFREG);
    archive_entry_set_size(entry.get(), std::ssize(text));
    EXPECT_EQ(archive_write_header(writer.get(), entry.get()), ARCHIVE_OK);
    archive_write_data(writer.get(), text.data(), text.size());
  }
  EXPECT_EQ(archive_write_close(writer.get()), ARCHIVE_OK);
  return bytes;
}

inline std::string compressed(const char* filter, const std::string& bytes, const char* options = "") {
  return packed_by_libarchive("raw", filter, {{"t", bytes}}, options);
}

inline std::string tar_of(const std::string& bytes) { return packed_by_libarchive("ustar", nullptr, {{"t", bytes}}); }

}  // namespace lacuna::test

// Compressed files, archives, folders of parts, and options about a file's shape.
#include <archive.h>
#include <archive_entry.h>

#include "tests/io/datasets.h"

namespace lacuna::test {
namespace {

using Unpacking = InScratchFolder;
using Members = std::vector<std::pair<std::string, std::string>>;

void write_archive(const std::string& path, const char* format, const char* filter, const Members& members) {
  const std::unique_ptr<archive, int (*)(archive*)> writer(archive_write_new(), archive_write_free);
  ASSERT_EQ(archive_write_set_format_by_name(writer.get(), format), ARCHIVE_OK);
  if (filter != nullptr) {
    ASSERT_EQ(archive_write_add_filter_by_name(writer.get(), filter), ARCHIVE_OK);
  }
  ASSERT_EQ(archive_write_open_filename(writer.get(), path.c_str()), ARCHIVE_OK);
  for (const auto& [name, text] : members) {
    const std::unique_ptr<archive_entry, void (*)(archive_entry*)> entry(archive_entry_new(), archive_entry_free);
    archive_entry_set_pathname(entry.get(), name.c_str());
    archive_entry_set_filetype(entry.get(), name.ends_with('/') ? AE_IFDIR : AE_IFREG);
    archive_entry_set_size(entry.get(), std::ssize(text));
    ASSERT_EQ(archive_write_header(writer.get(), entry.get()), ARCHIVE_OK);
    archive_write_data(writer.get(), text.data(), text.size());
  }
}

std::string many_rows() {
  std::string text = "y,x\n";
  for (int row = 0; row < 30'000; ++row)
    text += std::to_string(row % 2) + ",v" + std::to_string(row * 7919 % 1009) + '\n';
  return text;
}

io::Dataset dataset_in(const std::string& path) { return {{path}, {.label = "y"}}; }

TEST_F(Unpacking, GivesThePlainFilesRowsOrSaysThatItIsDamaged) {
  const std::string text = many_rows();
  const Ints ids = all_of(dataset_of(text)).ids;
  for (const auto& [format, filter] : std::vector<std::pair<const char*, const char*>>{{"raw", "bzip2"},
                                                                                       {"raw", "xz"},
                                                                                       {"raw", "zstd"},
                                                                                       {"raw", "lz4"},
                                                                                       {"zip", nullptr},
                                                                                       {"ustar", "gzip"},
                                                                                       {"pax", "xz"},
                                                                                       {"ustar", nullptr}}) {
    SCOPED_TRACE(std::string(format) + (filter != nullptr ? filter : ""));
    write_archive("packed", format, filter,
                  format == std::string("raw") ? Members{{"t.csv", text}}
                                               : Members{{"d/", ""}, {"__MACOSX/t.csv", "x"}, {"d/t.csv", text}});
    EXPECT_TRUE(all_of(dataset_in("packed")).ids == ids);
    std::filesystem::resize_file("packed", std::filesystem::file_size("packed") / 2);
    EXPECT_THAT(error_of([] { dataset_in("packed"); }),
                testing::AnyOf(HasSubstr("packed: cannot be unpacked"), HasSubstr("truncated")));
  }
}

TEST_F(Unpacking, RefusesWhatItCannotTakeAsOneTable) {
  write_archive("two.zip", "zip", nullptr, {{"train.csv", "y,x\n0,a\n1,b\n"}, {"test.csv", "y,x\n0,a\n"}});
  EXPECT_ERROR(dataset_in("two.zip"), "more than one file, such as \"train.csv\" and \"test.csv\"");
  write_archive("book.xlsx", "zip", nullptr, {{"[Content_Types].xml", "<"}});
  EXPECT_ERROR(dataset_in("book.xlsx"), "looks like a spreadsheet");
  EXPECT_ERROR(dataset_of("PAR1\x15\x04"),
               LACUNA_READS_PARQUET ? "t.csv: cannot be read as Parquet" : "-DLACUNA_WITH_PARQUET=ON");
  EXPECT_EQ(dataset_of("BZh,y\na,0\nb,1\n").size(), 2);
}

TEST_F(Unpacking, ReadsAFolderOfPartsInOrder) {
  std::filesystem::create_directories("parts/day=2");
  std::filesystem::create_directories("parts/_temporary");
  EXPECT_ERROR(dataset_in("parts"), "parts: the folder has no file with any text");
  for (const auto& [name, text] : Members{{"part-1", "x,y\nc,1\n"},
                                          {"part-0", "y,x\n0,b\n"},
                                          {"day=2/part-0", "y,x\n1,a\n"},
                                          {"part-2", ""},
                                          {"_SUCCESS", "done"},
                                          {".part-0.crc", "crc"},
                                          {"_temporary/part-0", "y,x\n1,d\n"}})
    write_file("parts/" + name, text);
  write_archive("parts/part-3.gz", "raw", "gzip", {{"part-3", ""}});
  const io::Dataset data = dataset_in("parts");
  EXPECT_THAT(all_of(data).labels, ElementsAre(1, 0, 1));
  EXPECT_EQ(key_of(data, 0) + key_of(data, 1) + key_of(data, 2), "x=ax=bx=c");
}

TEST_F(Unpacking, AFileReadsTheSameWithItsOwnSchemaWhateverItsTitle) {
  const std::string text = "a\1title\n0\ta\tb\n1\tc\td\n";
  const io::Dataset data = dataset_of(text, {.label = "1", .header = false});
  EXPECT_EQ(all_of(read_like(data, text, {})).ids, all_of(data).ids);
}

TEST_F(Unpacking, AModelKeepsItsDelimiterAndItsPadding) {
  const std::string text = "0~a\n1~b~c\n";
  EXPECT_ERROR(dataset_of(text, {.label = "2", .header = false}), "name it with {.delimiter}");
  EXPECT_ERROR(dataset_of(text, {.label = "1", .header = false, .delimiter = "~"}), "the row has 3 cells");
  EXPECT_ERROR(dataset_of("y,x,z\n0,a\n"), "{.pad_rows}");
  const io::Dataset data = dataset_of(text, {.label = "1", .header = false, .delimiter = "~", .pad_rows = true});
  EXPECT_THAT(all_of(data).ids, ElementsAre(0, 2, 1, 3));
  io::save_checkpoint(Runtime(Graph()), data.schema(), "model");
  EXPECT_ERROR(read_like(data, "b~c\n"), "may lack the label");
  EXPECT_EQ(read_like(data, "1\n0\n1~b~c\n").size(), 3);
  EXPECT_EQ(dataset_of("1\n0\n1\tb\tc\n", {.label = "1", .header = false, .pad_rows = true}).schema().ids_per_example(),
            2);
  for (const char* const later : {"1~b\n", "1,b\n"}) {
    write_file("u.csv", later);
    EXPECT_THAT(all_of(io::Dataset({"u.csv"}, io::load_schema("model"))).ids, ElementsAre(1, 2)) << later;
  }
}

}  // namespace
}  // namespace lacuna::test

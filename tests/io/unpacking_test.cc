// Compressed files, archives, folders of parts, and options about a file's shape.
#include "tests/io/datasets.h"
#include "tests/io/packing.h"

namespace lacuna::test {
namespace {

using Unpacking = InScratchFolder;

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
    write_file("packed", packed_by_libarchive(format, filter,
                                              format == std::string("raw")
                                                  ? Members{{"t.csv", text}}
                                                  : Members{{"d/", ""}, {"__MACOSX/t.csv", "x"}, {"d/t.csv", text}}));
    EXPECT_TRUE(all_of(dataset_in("packed")).ids == ids);
    std::filesystem::resize_file("packed", std::filesystem::file_size("packed") / 2);
    EXPECT_THAT(error_of([] { dataset_in("packed"); }),
                testing::AnyOf(HasSubstr("packed: cannot be unpacked"), HasSubstr("truncated")));
  }
}

TEST_F(Unpacking, RefusesWhatItCannotTakeAsOneTable) {
  write_file("two.zip",
             packed_by_libarchive("zip", nullptr, {{"train.csv", "y,x\n0,a\n1,b\n"}, {"test.csv", "y,x\n0,a\n"}}));
  EXPECT_ERROR(dataset_in("two.zip"), "more than one file, such as \"train.csv\" and \"test.csv\"");
  write_file("book.xlsx", packed_by_libarchive("zip", nullptr, {{"[Content_Types].xml", "<"}}));
  EXPECT_ERROR(dataset_in("book.xlsx"), "looks like a spreadsheet");
  EXPECT_ERROR(dataset_of("PAR1\x15\x04"),
               LACUNA_READS_PARQUET ? "t.csv: cannot be read as Parquet" : "-DLACUNA_WITH_PARQUET=ON");
  EXPECT_ERROR(dataset_of(tar_of("y,x\n0,a\n") + tar_of("1,b\n")), "other bytes follow the archive's end");
  EXPECT_ERROR(dataset_of(compressed("gzip", "y,x\n0,a\n") + "1,b\n"), "other bytes follow the compressed data");
  for (const char* const filter : {"gzip", "bzip2", "xz", "lzma", "zstd", "lz4"})
    EXPECT_ERROR(dataset_of(compressed(filter, "y,x\n0,a\n") + "1,a row of plain text\n"),
                 "other bytes follow the compressed data");
  EXPECT_ERROR(dataset_of(compressed("lz4", compressed("lz4", "y,x\n0,a\n"))), "compressed twice");
  std::string layers = "y,x\n0,a\n1,b\n";
  for (int i = 0; i < 9; ++i) layers = compressed("gzip", layers);
  EXPECT_ERROR(dataset_of(layers), "packed more than 8 times");
  EXPECT_ERROR(dataset_of(std::string(1024, '\0')), "a zero byte");
}

TEST_F(Unpacking, TextThatStartsLikeAnArchiveIsText) {
  for (const std::string name :
       {"BZh", "BZh9", "PK", "PK00", "]", "#mtree", "begin 644 x", "LZIP", "070707", "!<arch>"})
    EXPECT_EQ(dataset_of(name + ",y\na,0\nb,1\n").size(), 2) << name;
}

TEST_F(Unpacking, NamesNeedNotBeAscii) {
  // Python's zipfile wrote this, and marked the names as UTF-8. It has données/, données/a.csv and données/._a.csv.
  EXPECT_EQ(dataset_in(LACUNA_IO_FIXTURES "/accents.zip").size(), 2);
  EXPECT_EQ(dataset_of(packed_by_libarchive("ustar", nullptr,
                                            {{"donn\xE9"
                                              "es/",
                                              ""},
                                             {"donn\xE9"
                                              "es/a.csv",
                                              "y,x\n0,a\n1,b\n"}}))
                .size(),
            2);
}

TEST_F(Unpacking, ReadsAFolderOfPartsInOrder) {
  std::filesystem::create_directories("parts/day=2");
  std::filesystem::create_directories("parts/_temporary");
  std::filesystem::create_directories("parts/_day=1");
  EXPECT_ERROR(dataset_in("parts"), "parts: the folder has no file with any text");
  for (const auto& [name, text] : Members{{"part-1", "x,y\nc,1\n"},
                                          {"part-0", "y,x\n0,b\n"},
                                          {"day=2/part-0", "y,x\n1,a\n"},
                                          {"_day=1/part-0", "y,x\n0,e\n"},
                                          {"part-4._COPYING_", "y,x\n1,f\n"},
                                          {"part-2", ""},
                                          {"_SUCCESS", "done"},
                                          {".part-0.crc", "crc"},
                                          {"_temporary/part-0", "y,x\n1,d\n"}})
    write_file("parts/" + name, text);
  write_file("parts/part-3.gz", packed_by_libarchive("raw", "gzip", {{"part-3", ""}}));
  const io::Dataset data = dataset_in("parts");
  EXPECT_THAT(all_of(data).labels, ElementsAre(0, 1, 0, 1));
  EXPECT_EQ(key_of(data, 0) + key_of(data, 1) + key_of(data, 2) + key_of(data, 3), "x=ex=ax=bx=c");
}

TEST_F(Unpacking, AFileReadsTheSameWithItsOwnSchemaWhateverItsTitle) {
  const std::string text = "a\1title\n0\ta\tb\n1\tc\td\n";
  const io::Dataset data = dataset_of(text, {.label = "1", .header = false});
  EXPECT_EQ(all_of(read_like(data, text, {})).ids, all_of(data).ids);
}

TEST_F(Unpacking, ATitleMayStandOverAnIndexAndOneName) {
  const std::string text = "Items\n,item,\n0,a,\n1,b,\n";
  write_file("t.csv", text);
  const io::Dataset data({"t.csv"}, {.task = io::Task::NONE});
  EXPECT_THAT(all_of(read_like(data, text)).ids, ElementsAre(0, 1));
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

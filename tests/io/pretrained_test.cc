// Vectors that another program has trained.
#include "io/checkpoint/pretrained.h"

#include "tests/io/arrow_tables.h"
#include "tests/io/packing.h"
#include "tests/io/scratch.h"

namespace lacuna::test {
namespace {

using Pretrained = InScratchFolder;
using NamedRows = std::vector<std::pair<std::string, std::vector<float>>>;

NamedRows three_vectors() { return {{"a", {0.5, -2}}, {"b c", {3, 1024}}, {"7", {-0.25, 0}}}; }

NamedRows vectors_in(const std::string& path, int64_t width = 2) {
  NamedRows rows;
  io::read_vectors(path, width, [&](std::string_view value, std::span<const float> row) {
    rows.emplace_back(value, std::vector(row.begin(), row.end()));
  });
  return rows;
}

NamedRows vectors_of(const std::string& bytes, int64_t width = 2) {
  write_file("v.any", bytes);
  return vectors_in("v.any", width);
}

std::string npy_of(const std::string& type, const std::string& shape, const std::string& data, bool by_column = false) {
  const std::string header =
      "{'descr': '" + type + "', 'fortran_order': " + (by_column ? "True" : "False") + ", 'shape': " + shape + ", }\n";
  return std::string("\x93NUMPY\1") + '\0' + static_cast<char>(header.size()) + '\0' + header + data;
}

TEST_F(Pretrained, TextMayHaveACountLineOrBeCompressed) {
  const std::string glove = "a 0.5 -2\nb c 3 1.024e3\n7 -.25 0";
  EXPECT_EQ(vectors_of(glove), three_vectors());
  EXPECT_EQ(vectors_of("3 2\r\na 0.5 -2 \r\nb%20c\t3\t1024 \r\n7 -0.25 0 \r\n\r\n"), three_vectors());
  EXPECT_EQ(vectors_of(packed_by_libarchive("raw", "gzip", {{"v", glove}})), three_vectors());
  EXPECT_EQ(vectors_of("7 2\n8 3\n", 1), (NamedRows{{"7", {2}}, {"8", {3}}}));
  EXPECT_EQ(vectors_of("1 1\n8 3\n", 1), (NamedRows{{"8", {3}}}));
}

TEST_F(Pretrained, OnlyWordsThatExportCouldHaveWrittenAreDecoded) {
  for (const auto& [word, value] : std::map<std::string, std::string>{{"%", ""},
                                                                      {"5%25", "5%"},
                                                                      {"%2520", "%20"},
                                                                      {"%3D1+5", "=1+5"},
                                                                      {"caf%E9%0A", "caf\xE9\n"},
                                                                      {"%C2%85", "\xC2\x85"}})
    EXPECT_EQ(vectors_of("1 2\n" + word + " 1 2\n")[0].first, value);
  for (const std::string word : {"100%", "%2", "%41", "%2f", "caf%C3%A9", "a\xC2\xA0", "\"a"})
    EXPECT_EQ(vectors_of("1 2\n" + word + " 1 2\n")[0].first, word);
  EXPECT_EQ(vectors_of("% 1 2\n")[0].first, "%");
}

TEST_F(Pretrained, BadTextIsRefused) {
  EXPECT_ERROR(vectors_of("1 3\na 1 2 3\n"), "v.any:1: the file's vectors have 3 numbers, but the width 2 is needed");
  EXPECT_ERROR(vectors_of("a 1 2 3\n"), "v.any:1: the line has a word and 3 numbers, but the width 2 is needed");
  EXPECT_ERROR(vectors_of("a 1 2\n\nb 1\n"), "v.any:3: the line has a word and 1 number,");
  EXPECT_ERROR(vectors_of("2 2\na 1 2\n"), "the first line says 2 vectors, but the file has 1");
  for (const std::string number : {"nan", "1e39", "x", "1,5"})
    EXPECT_ERROR(vectors_of("a 1 " + number), "is not a finite number");
  EXPECT_ERROR(vectors_of("\n"), "the file is empty");
  EXPECT_ERROR(vectors_in("absent.txt"), "absent.txt");
  EXPECT_ERROR(vectors_in("v.any:table"), "is no safetensors file");
  write_file("news.bin", "1 2\na ????????");
  EXPECT_ERROR(vectors_in("news.bin"), "cannot be read from a .bin file");
}

TEST_F(Pretrained, NumPysFilesTakeTheirValuesFromAFileBesideThem) {
  const auto fixture = [](const std::string& name) { return read_file(LACUNA_IO_FIXTURES "/npy/" + name + ".npy"); };
  EXPECT_ERROR(vectors_of(fixture("f4")), "add v.values.txt with 3 lines");
  write_file("v.values.txt", "a\nb c\n7\n");
  for (const char* name : {"f2", "f4", "f8", "fortran", "version2"})
    EXPECT_EQ(vectors_of(fixture(name)), three_vectors()) << name;
  EXPECT_ERROR(vectors_of(fixture("f4"), 3), "have 2 numbers, but the width 3 is needed");
  const std::string whole = fixture("f4");
  for (size_t size = 6; size < whole.size(); ++size) EXPECT_THROW(vectors_of(whole.substr(0, size)), Error) << size;
  write_file("v.values.txt", "id\na\nb c\n7\n");
  EXPECT_ERROR(vectors_of(whole), "v.values.txt has 4 lines, but the matrix in v.any has 3 rows");
}

TEST_F(Pretrained, OtherArraysAreRefused) {
  write_file("v.values.txt", "a\n");
  const std::string pair = buffer_of<float>({1, 2});
  EXPECT_ERROR(vectors_of(npy_of("<i4", "(1, 2)", pair)), "the array's type is \"<i4\"");
  EXPECT_ERROR(vectors_of(npy_of(">f4", "(1, 2)", pair)), "the array's type is \">f4\"");
  EXPECT_ERROR(vectors_of(npy_of("<f4", "(2,)", pair)), "the array's shape is \"(2,)\"");
  EXPECT_ERROR(vectors_of(npy_of("<f4", "(2305843009213693953, 2)", pair)), "truncated or corrupted");
  EXPECT_ERROR(vectors_of(npy_of("<f8", "(1, 2)", buffer_of<double>({1, 1e300}))), "\"a\", in row 0, is not finite");
}

TEST_F(Pretrained, ALargeMatrixIsReadInPieces) {
  constexpr int kRows = 700, kWidth = 1000;
  std::vector<float> by_row(size_t{kRows} * kWidth), by_column(by_row.size());
  NamedRows expected;
  std::vector<std::string> words;
  std::ofstream values("v.values.txt");
  for (int row = 0; row < kRows; ++row) {
    values << words.emplace_back(std::to_string(row) + std::string(500, 'w')) << '\n';
    std::vector<float>& own = expected.emplace_back(words.back(), std::vector<float>(kWidth)).second;
    for (int i = 0; i < kWidth; ++i)
      own[i] = by_row[row * kWidth + i] = by_column[i * kRows + row] = static_cast<float>(row * kWidth + i);
  }
  values.close();
  EXPECT_TRUE(vectors_of(npy_of("<f4", "(700, 1000)", buffer_of(by_row)), kWidth) == expected);
  EXPECT_TRUE(vectors_of(npy_of("<f4", "(700, 1000)", buffer_of(by_column), true), kWidth) == expected);

  Graph graph;
  const Parameter items = graph.parameter("items", {kRows, kWidth}, init::zeros());
  Runtime runtime(graph);
  runtime.write(items, by_row);
  io::save_checkpoint(runtime, "saved", {.vocabularies = {{"other", {"x"}}, {"words", words}}});
  EXPECT_TRUE(vectors_in("saved", kWidth) == expected);
}

TEST_F(Pretrained, ASafetensorsMatrixIsTheOnlyOneOrIsNamed) {
  const std::string first = R"({"emb:0":{"dtype":"F32","shape":[3,2],"data_offsets":[0,24]},)";
  const std::string data = buffer_of<float>({0.5, -2, 3, 1024, -0.25, 0}) + buffer_of<uint16_t>({0x3F80, 0xC000, 0});
  const auto with_second = [&](const std::string& shape) {
    return framed(first + R"("b":{"dtype":"BF16","shape":)" + shape + R"(,"data_offsets":[24,30]}})", data);
  };
  EXPECT_ERROR(vectors_of(with_second("[3]")), "add v.values.txt with 3 lines");
  write_file("v.values.txt", "a\r\nb c\r\n7");
  EXPECT_EQ(vectors_of(with_second("[3]")), three_vectors());
  EXPECT_ERROR(vectors_of(with_second("[3,1]")), "name one as FILE:TENSOR; it has \"b\", \"emb:0\"");
  EXPECT_EQ(vectors_in("v.any:emb:0"), three_vectors());
  EXPECT_EQ(vectors_in("v.any:b", 1), (NamedRows{{"a", {1}}, {"b c", {-2}}, {"7", {0}}}));
  EXPECT_ERROR(vectors_in("v.any:b"), "have 1 number, but the width 2 is needed");
  EXPECT_ERROR(vectors_in("v.any:c"), "there is no matrix \"c\"");
}

TEST_F(Pretrained, AVocabularyIsNeverGuessedAmongSeveral) {
  Graph graph;
  graph.table("items", 2, 2, init::zeros());
  const Runtime runtime(graph);
  io::save_checkpoint(runtime, "saved", {.vocabularies = {{"a", {"p", "q"}}, {"b", {"r", "s"}}}});
  EXPECT_ERROR(vectors_in("saved"), "or save them as the vocabulary \"items\"");
  io::save_checkpoint(runtime, "saved", {.vocabularies = {{"a", {"p", "q"}}, {"items", {"", "s"}}}});
  EXPECT_EQ(vectors_in("saved"), (NamedRows{{"", {0, 0}}, {"s", {0, 0}}}));
}

}  // namespace
}  // namespace lacuna::test

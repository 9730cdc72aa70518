#include <lacuna/lacuna.h>

#include <cmath>
#include <string>
#include <vector>

#include "tests/end_to_end/command.h"
#include "tests/support/archives.h"

namespace lacuna::test {
namespace {

using Predict = InScratchFolder;

void train_on_two_categories() {
  write_file("train.csv", "y,x\n1,a\n0,b\n");
  succeed("train train.csv --label y --out model");
}

TEST_F(Predict, LeavesOutAndCountsAValueThatTrainingNeverSaw) {
  train_on_two_categories();
  write_file("new.csv", "x\na\nc\nb\n");
  const std::vector<double> known = predictions("model", "train.csv");
  ASSERT_THAT(known, ElementsAre(::testing::Gt(0.6), ::testing::Lt(0.4)));
  EXPECT_THAT(predictions("model", "new.csv"), ElementsAre(known[0], ::testing::DoubleNear(0.5, 0.1), known[1]));
  EXPECT_THAT(succeed("predict model new.csv").err, HasSubstr("1 value not seen in training: 1 in \"x\""));
}

TEST_F(Predict, ExplainPrintsPartsAndImportance) {
  write_file("train.csv", "y,=1+2,base\n1,a,s\n0,b,s\n");
  succeed("train train.csv --label y --out model");
  const std::string parts = succeed("explain model - < train.csv").out;
  EXPECT_THAT(parts, ::testing::MatchesRegex("prediction,base_,'=1\\+2,base\n(0\\.[0-9]+(,[-+.e0-9]+){3}\n){2}"));
  for (int run = 0; run < 2; ++run) {
    EXPECT_THAT(succeed("explain model train.csv --importance --picture bars.svg").out,
                ::testing::MatchesRegex("column,log_loss_increase\n'=1\\+2,[.0-9]+\nbase,0\n"));
  }
  EXPECT_THAT(read_file("bars.svg"), HasSubstr(">=1+2</text>"));
  write_file("mine.svg", "<svg/>");
  write_file("new.csv", "=1+2,base\na,s\n");
  expect_refusal("explain model train.csv --importance --picture mine.svg", 1, "mine.svg would overwrite");
  expect_refusal("explain model train.csv --importance --picture bars.png", 2, "must end in .svg");
  expect_refusal("explain model train.csv --picture bars.svg", 2, "--importance");
  expect_refusal("explain model new.csv --importance", 1, "there is no column \"y\"");
}

TEST_F(Predict, MatchesColumnsByNameInAnyDialect) {
  write_file("train.csv", "y,a,b\n1,p,0.5\n0,q,1.5\n1,q,0.5\n");
  succeed("train train.csv --label y --cross --out model");
  write_file("other.csv",
             "\xEF\xBB\xBF"
             "b;extra;a\r\n0,5;1;p\r\n\r\n1,5;2;q\r\n0,5;3;q\r\n;;");
  EXPECT_EQ(predictions("model", "other.csv"), predictions("model", "train.csv"));
  EXPECT_THAT(succeed("predict model other.csv").err, HasSubstr("skipped 1 row"));
  write_file("none.csv", "a,b\n");
  EXPECT_EQ(succeed("predict model none.csv").out, "prediction\n");
}

TEST_F(Predict, RefusesWhatItCannotReadOrWrite) {
  train_on_two_categories();
  write_file("cut", read_file("model").substr(0, read_file("model").size() - 1));
  write_file("narrow.csv", "z\na\n");
  io::save_checkpoint(Runtime(Graph()), "checkpoint");
  expect_refusal("predict cut train.csv", 1, "cut: the file is truncated");
  expect_refusal("predict train.csv model", 1, "train.csv: not a safetensors file");
  expect_refusal("predict checkpoint train.csv", 1, "not a model made by `lacuna train`");
  expect_refusal("predict model narrow.csv", 1, "narrow.csv:1: there is no column \"x\"");
  expect_refusal("predict model train.csv >&-", 1, "cannot write to standard output");
}

// Version 1 must open for ever, so the fixture is never made again. It came from
//   lacuna train picnics.csv --label went --model fm --dim 2 --cross --epochs 3 --out version_1.safetensors
// and the numbers from its tensors, by NumPy.
TEST_F(Predict, ModelOfFormatVersionOneStillGivesItsNumbers) {
  EXPECT_THAT(
      predictions(LACUNA_FIXTURES "/version_1.safetensors", LACUNA_FIXTURES "/new_picnics.csv"),
      ::testing::Pointwise(::testing::DoubleNear(1e-6), {0.7569120, 0.1873083, 0.4817043, 0.4080174, 0.3455111}));
}

template <class Element>
io::TensorBytes tensor_of(const std::string& dtype, std::vector<int64_t> shape, const std::vector<Element>& elements) {
  return {{dtype, std::move(shape)}, std::as_bytes(std::span(elements))};
}

// The file is put together from docs/file-formats.md, not by `lacuna train`.
TEST_F(Predict, FactorizationMachineFollowsItsFormula) {
  const std::vector<float> bias{0.5};
  const std::vector<float> weights{1, 2};
  const std::vector<float> factors{1, 2, 3, 4};
  const std::vector<std::vector<char>> names{{'a'}, {'b'}};
  const std::vector<char> value{'1'};
  const std::vector<int64_t> offsets{0, 1};
  io::SafetensorsContents file{.metadata = {{"lacuna.model", "fm"},
                                            {"lacuna.task", "binary"},
                                            {"lacuna.dim", "2"},
                                            {"lacuna.step", "0"},
                                            {"lacuna.columns", "2"},
                                            {"lacuna.crosses", "0"},
                                            {"a later field", "is ignored"}},
                               .tensors = {{"bias", tensor_of("F32", {}, bias)},
                                           {"weights", tensor_of("F32", {2, 1}, weights)},
                                           {"factors", tensor_of("F32", {2, 2}, factors)}}};
  for (size_t i = 0; i < names.size(); ++i) {
    const std::string column = "__lacuna__/columns/" + std::to_string(i);
    file.metadata["lacuna.columns." + std::to_string(i) + ".encoding"] = "vocabulary";
    file.tensors[column + "/name"] = tensor_of("U8", {1}, names[i]);
    file.tensors[column + "/bytes"] = tensor_of("U8", {1}, value);
    file.tensors[column + "/offsets"] = tensor_of("I64", {2}, offsets);
  }
  save_archive("model", file);
  write_file("x.csv", "a,b\n1,1\n1,unseen\n");
  const std::vector<double> p = predictions("model", "x.csv");
  ASSERT_EQ(p.size(), 2);
  EXPECT_NEAR(std::log(p[0] / (1 - p[0])), 0.5 + 1 + 2 + (1 * 3 + 2 * 4), 0.002);
  EXPECT_NEAR(std::log(p[1] / (1 - p[1])), 0.5 + 1, 1e-6);

  EXPECT_EQ(succeed("export model").out, "feature\tvalue\tfactor_1\tfactor_2\na\t1\t1\t2\nb\t1\t3\t4\n");
  EXPECT_EQ(succeed("export model --table weights").out, "feature\tvalue\tweight\n\tbias\t0.5\na\t1\t1\nb\t1\t2\n");
  EXPECT_EQ(succeed("export model --format word2vec").out, "2 2\na=1 1 2\nb=1 3 4\n");
  EXPECT_EQ(succeed("export model --format word2vec --column b").out, "1 2\n1 3 4\n");
  expect_refusal("export model --column c", 1, R"(no column "c"; it has "a", "b")");

  file.metadata["lacuna.task"] = "regression";
  save_archive("model", file);
  EXPECT_THAT(predictions("model", "x.csv"), ElementsAre(14.5, 1.5));

  file.metadata["lacuna.task"] = "survival";
  save_archive("model", file);
  expect_refusal("predict model x.csv", 1, "lacuna.task is \"survival\", which needs a newer Lacuna");
}

TEST_F(Predict, ExportedWeightsGiveTheToolsPredictionOnSparseRows) {
  write_file("t.svm", "100 1:1 2:0.5\n900 2:2 7:1\n400 1:-1\n");
  succeed("train t.svm --task regression --model fm --dim 1 --out model");
  const auto last_cells = [](const std::string& table) {
    std::istringstream lines(succeed("export model --table " + table).out);
    std::vector<double> numbers;
    std::string line;
    for (std::getline(lines, line); std::getline(lines, line);)
      numbers.push_back(std::stod(line.substr(line.rfind('\t'))));
    return numbers;
  };
  const std::vector<double> w = last_cells("weights");
  const std::vector<double> v = last_cells("factors");
  write_file("new.svm", "1:2 02:3 9:1\n");
  EXPECT_THAT(predictions("model", "new.svm"),
              ElementsAre(testing::DoubleNear(w[0] + 2 * w[1] + 3 * w[2] + 2 * v[0] * 3 * v[1], 0.01)));
}

TEST_F(Predict, ADeepModelExportsAColumnsFactorsOrTheTableThatIsNamed) {
  std::string text = "y,user,item\n";
  for (int row = 0; row < 200; ++row) text += fmt::format("{},u{},i{}\n", row % 2, row % 41, row % 43);
  write_file("t.csv", text);
  succeed("train t.csv --label y --model deep --epochs 1 --out model");
  const std::string usual = succeed("export model --column item").out;
  EXPECT_EQ(succeed("export model --column item --table embed/item/factors_16").out, usual);
  EXPECT_NE(succeed("export model --column item --table embed/item/table_16").out, usual);
  expect_refusal("export model --table rows", 2, R"("embed/user/factors_16")");
}

TEST_F(Predict, ExportedKeysStayOneCellOrOneWord) {
  write_file("t.csv", "y,x\n1,\"a\tb \"\"5%\"\"\"\n0,\n");
  succeed("train t.csv --label y --out model");
  EXPECT_THAT(succeed("export model").out, HasSubstr("\nx\t\"a\tb \"\"5%\"\"\"\t"));
  EXPECT_THAT(succeed("export model --column x --format word2vec").out,
              AllOf(HasSubstr("\na%09b%20\"5%25\" "), HasSubstr("\n% ")));
}

TEST_F(Predict, ExportedKeysAreDistinctAndWord2vecTextIsUtf8) {
  write_file("t.csv", "y,a,b\n1,x*y,z\n0,x,y*z\n1,caf\xE9,caf\xC3\xA9\n0,\xED\xA0\x80,\xF4\x90\x80\x80\n");
  succeed("train t.csv --label y --cross --out model");
  EXPECT_THAT(succeed("export model").out, AllOf(HasSubstr("a*b\tx\\*y*z\t"), HasSubstr("a*b\tx*y\\*z\t")));
  EXPECT_THAT(succeed("export model --format word2vec").out,
              AllOf(HasSubstr("\na=caf%E9 "), HasSubstr("\nb=caf\xC3\xA9 "), HasSubstr("\na*b=caf%E9*caf%C3%A9 "),
                    HasSubstr("\na=%ED%A0%80 "), HasSubstr("\nb=%F4%90%80%80 ")));

  write_file("t.csv", "y,a,b,a*b,a=x\n1,x=y,z,x=y*z,y\n0,p,q,r,s\n");
  succeed("train t.csv --label y --cross --out model");
  std::istringstream lines(succeed("export model --format word2vec").out);
  std::set<std::string> words;
  for (std::string line; std::getline(lines, line);)
    EXPECT_TRUE(words.insert(line.substr(0, line.find(' '))).second) << line;
  EXPECT_EQ(words.size(), 1 + 2 * (4 + 6));
}

TEST_F(Predict, MatchesAColumnInAnotherLetterCaseUnlessThatIsAmbiguous) {
  train_on_two_categories();
  write_file("upper.csv", "Y,X\n1,a\n0,b\n");
  succeed("train upper.csv --label y --out upper");
  EXPECT_EQ(predictions("upper", "train.csv"), predictions("model", "upper.csv"));
  write_file("both.csv", "y,x,X\n1,a,p\n0,b,q\n");
  succeed("train both.csv --label y --out both");
  expect_refusal("predict both train.csv", 1, "one column cannot stand for both");
}

TEST_F(Predict, AnEmptyRowNeverShiftsThePredictionsAfterIt) {
  write_file("train.csv", "y,c\n1,a\n0,b\n");
  succeed("train train.csv --label y --out model");
  write_file("cells.csv", "c,other\na,1\n,\nb,2\n");
  expect_refusal("predict model cells.csv", 1, "cells.csv:3: an empty row");
  write_file("line.csv", "c\r\na\r\n\r\nb\r\n");
  expect_refusal("predict model line.csv", 1, "line.csv:3: an empty row");
  for (const char* harmless : {"c,other\na,1\n\nb,2\n,\n", "c\r\na\r\nb\r\n\r\n"}) {
    write_file("fine.csv", harmless);
    EXPECT_EQ(predictions("model", "fine.csv").size(), 2);
  }
}

TEST_F(Predict, StrayQuotesThatSwallowRowsAreReported) {
  write_file("train.tsv", "y\tc\n1\t\"big\n0\tb\n1\tdisk 5\"\n0\tb\n");
  EXPECT_THAT(succeed("train train.tsv --label y").err,
              HasSubstr("train.tsv:2: a quoted cell holds what look like whole rows"));
}

}  // namespace
}  // namespace lacuna::test

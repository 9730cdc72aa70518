// Ids that a spreadsheet or a terminal would act on.
#include "tests/end_to_end/command.h"

namespace lacuna::test {
namespace {

std::string as_cell(const std::string& text) { return io::as_plain_text(text, io::TextPlace::CELL); }

TEST(PlainText, AFormulaGetsAnApostrophe) {
  for (const std::string text :
       {"=1+5", "=x", "+1+5", "-2+3", "-2-3", "-6/3", "--2", "-B2", "+$A$1:B2", "-1e3*2", "-TRUE+1", "@SUM(A1)",
        "-cmd|' /C calc'!A0", "  =1+5", "\xC2\xA0=1", "- 2 - 3", "-2\n+3", "-SUM(1;2)"})
    EXPECT_EQ(as_cell(text), '\'' + text);
  EXPECT_EQ(as_cell("\t=1+5"), "'\t'=1+5");
  EXPECT_EQ(as_cell("a;=1+5"), "a;'=1+5");
}

TEST(PlainText, OrdinaryIdsAndNumbersStayAsTheyAre) {
  for (const std::string text : {"",
                                 "-",
                                 "--",
                                 "@",
                                 "-x7Qa",
                                 "-x7-Q_a",
                                 "@name",
                                 "@tom99",
                                 "@scope/name",
                                 "-2",
                                 "-2.5e-07",
                                 "-1e+20",
                                 "-inf",
                                 "+1",
                                 "-1,5",
                                 "-5%",
                                 "+15551234567",
                                 "a=b",
                                 "1+5",
                                 "a;-2",
                                 "[-3,-1e+20)",
                                 "a\tb\nc",
                                 "caf\xC3\xA9",
                                 "caf\xE9",
                                 "\xE2\x80\x9B",
                                 "\xC4\x9B",
                                 "\xF0\x9F\x98\x80"})
    EXPECT_EQ(as_cell(text), text);
}

TEST(PlainText, ControlCharactersAreSpeltOut) {
  EXPECT_EQ(as_cell("\x1b[2J\a\x7f"), R"(\x1b[2J\x07\x7f)");
  EXPECT_EQ(as_cell("\r=1+5"), R"(\x0d=1+5)");
  EXPECT_EQ(as_cell(std::string("a\0z", 3)), R"(a\x00z)");
  EXPECT_EQ(as_cell("\xC2\x9Bm \x9Bm"), R"(\xc2\x9bm \x9bm)");
  // An overlong form of escape is no UTF-8.
  EXPECT_EQ(as_cell("\xC0\x9B"), "\xC0\\x9b");
  EXPECT_EQ(io::as_plain_text("=1\x1b", io::TextPlace::MESSAGE), R"(=1\x1b)");
  EXPECT_EQ(io::as_plain_text("=1\xC2\x9B", io::TextPlace::WORD), "%3D1%C2%9B");
}

class HarmfulIds : public InScratchFolder {
 protected:
  /// The output is escaped, with one note, unless it is raw.
  static void expect_output(const std::string& arguments, const std::vector<std::string>& escaped,
                            const std::string& raw) {
    const Outcome plain = succeed(arguments);
    for (const std::string& part : escaped) EXPECT_THAT(plain.out, HasSubstr(part)) << arguments;
    EXPECT_THAT(plain.out + plain.err, Not(HasSubstr("\x1b"))) << arguments;
    EXPECT_EQ(occurrences(plain.err, "--raw"), 1) << arguments;
    const Outcome unchanged = succeed(arguments + " --raw");
    EXPECT_THAT(unchanged.out, HasSubstr(raw)) << arguments;
    EXPECT_THAT(unchanged.err, Not(HasSubstr("--raw"))) << arguments;
  }
};

TEST_F(HarmfulIds, StayTextInRecommendationsAndVectors) {
  write_file("log.csv", "user,item\n=1+5,-x7Qa\n@name,\x1b[2J\n@name,\"=A1,2\"\n");
  succeed("train log.csv --task ranking --user user --item item --dim 2 --epochs 1 --out model");
  expect_output("recommend model", {"\n'=1+5,\\x1b[2J,", "\n@name,-x7Qa,", ",\"'=A1,2\","}, "\n=1+5,\x1b[2J,");
  expect_output("export model --column user", {"\nuser\t'=1+5\t", "\nuser\t@name\t"}, "\nuser\t=1+5\t");
  expect_output("export model --column user --format word2vec", {"\n%3D1+5 ", "\n@name "}, "\n=1+5 ");
  EXPECT_THAT(succeed("recommend model --users 'a\xC2\x9B'").err, Not(HasSubstr("\x9B")));
}

TEST_F(HarmfulIds, StayTextAsClassesAndColumns) {
  write_file("t.csv", "y,@SUM(A1),\x1b[1m\n=1+5,a,p\n-2,b,q\n\x1b[2J,c,r\n");
  const Outcome trained = succeed("train t.csv --label y --task multiclass --epochs 1 --out model");
  const Outcome measured = succeed("eval model t.csv");
  EXPECT_THAT(trained.out + trained.err + measured.out + measured.err, Not(HasSubstr("\x1b")));
  expect_output("predict model t.csv", {",'=1+5", ",-2", ",\\x1b[2J"}, ",=1+5");
  expect_output("export model", {"\n'@SUM(A1)\ta\t", "\n\\x1b[1m\tp\t", "\tweight_\\x1b[2J"}, "\n@SUM(A1)\ta\t");
  EXPECT_THAT(expect_refusal("predict model '\x1b[2J.csv'", 1, "\\x1b[2J.csv").err, Not(HasSubstr("\x1b")));
}

}  // namespace
}  // namespace lacuna::test

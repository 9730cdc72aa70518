// Programs that were written against a release, on the files that it saved, print what they printed with it.
#include "io/text/text.h"
#include "tests/end_to_end/command.h"

namespace lacuna::test {
namespace {

/// Word by word, with numbers equal to rounding.
void expect_same_words(const std::string& printed, const std::string& recorded) {
  std::istringstream actual(printed), expected(recorded);
  std::string word;
  ASSERT_NE(recorded, "");
  for (std::string wanted; expected >> wanted;) {
    ASSERT_TRUE(actual >> word) << "it ends before " << wanted;
    const std::optional<double> number = io::parse<double>(wanted);
    const bool is_close =
        number && std::abs(io::parse<double>(word).value_or(kNan) - *number) <= 1e-4 * std::max(1.0, std::abs(*number));
    ASSERT_TRUE(word == wanted || is_close) << word << " is not " << wanted << ", before byte " << expected.tellg();
  }
  EXPECT_FALSE(actual >> word) << "it goes on with " << word;
}

// NOLINTNEXTLINE(misc-multiple-inheritance): this is how GoogleTest gives a fixture a parameter.
class Released : public InScratchFolder, public testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override {
    InScratchFolder::SetUp();
    for (const char* const folder : {"data", "stored"}) std::filesystem::copy(source_ + folder, folder);
  }

  void expect_as_recorded(const std::string& name, const std::string& command) const {
    const std::string commands = std::filesystem::path(LACUNA_COMMAND).parent_path();
    const Outcome outcome = run_program("env", "PATH='" + commands + "':\"$PATH\" " + command);
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    expect_same_words(outcome.out, read_file(source_ + "printed/" + name + ".txt"));
  }

  const std::string source_ = LACUNA_RELEASES "/" + GetParam() + "/";
  const std::string built_ = LACUNA_RELEASED_PROGRAMS "/" + GetParam() + "/";
};

TEST_P(Released, OpsAndStepsGiveTheSameValues) { expect_as_recorded("graphs", "'" + built_ + "graphs'"); }

TEST_P(Released, AProgramKeepsItsOwnNames) { expect_as_recorded("own_names", "'" + built_ + "own_names'"); }

TEST_P(Released, CheckpointsPredictAndResume) { expect_as_recorded("checkpoints", "'" + built_ + "checkpoints'"); }

TEST_P(Released, ModelsPredictAndResumeAndFlagsAreTaken) {
  expect_as_recorded("commands", "'" + source_ + "commands'");
}

TEST_P(Released, RanksTrainTheSameModel) {
  expect_as_recorded("ranks", LACUNA_MPIRUN " --mca btl self,vader -np 3 '" + built_ + "ranks'");
}

INSTANTIATE_TEST_SUITE_P(Compatibility, Released, testing::Values("0.1.0"));

}  // namespace
}  // namespace lacuna::test

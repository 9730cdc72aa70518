// Runs each example, and checks what it says it has learned.
#include <cstdio>
#include <filesystem>

#include "tests/support/support.h"

namespace lacuna::test {
namespace {

std::string output_of_example(const std::string& name) {
  std::filesystem::current_path(LACUNA_EXAMPLES);
  FILE* pipe = popen(("./" + name).c_str(), "r");
  std::string output;
  for (int letter = 0; (letter = std::fgetc(pipe)) != EOF;) output += static_cast<char>(letter);
  EXPECT_EQ(pclose(pipe), 0) << output;
  return output;
}

/// The number after `label` at the start of a line.
double figure(const std::string& output, const std::string& label) {
  const size_t at = output.find("\n" + label + " ");
  return at == std::string::npos ? kNan : std::stod(output.substr(at + label.size() + 2));
}

TEST(Examples, MatrixFactorisationNearsTheNoiseAndRecommendsWhatTheUserLikes) {
  const std::string output = output_of_example("matrix_factorisation");
  EXPECT_LT(figure(output, "rmse"), 0.15) << output;
  EXPECT_GE(figure(output, "precision@10"), 0.7) << output;
}

TEST(Examples, TheTwoTowerRetrieverFindsTheNextItem) {
  const std::string output = output_of_example("two_tower");
  EXPECT_GT(figure(output, "recall@10"), 0.9) << output;
}

TEST(Examples, TheCustomOpFitsALineThroughOutliers) {
  const std::string output = output_of_example("custom_op");
  EXPECT_THAT(output, HasSubstr("gradient check passed"));
  EXPECT_NEAR(figure(output, "slope"), 3, 0.1) << output;
  EXPECT_NEAR(figure(output, "intercept"), 1, 0.1) << output;
}

}  // namespace
}  // namespace lacuna::test

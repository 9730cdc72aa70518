#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "tests/end_to_end/mpirun.h"

namespace lacuna::test {
namespace {

using StreamCommand = Mpirun;

TEST_F(StreamCommand, LearnsFromAPipeUnderARowLimitWithNoTemporaryFile) {
  const Outcome outcome =
      run_program("sh", "-c \"'" LACUNA_CLICK_LOG "' --drift 5000 40000 | TMPDIR=absent '" LACUNA_COMMAND
                        "' train - --stream --label clicked --max-rows 3000 --out model --report report\"");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.err, HasSubstr("  32768 rows: log loss"));
  EXPECT_THAT(outcome.out, HasSubstr("progressive: 40000 rows, log loss"));
  const auto report = nlohmann::json::parse(read_file("report"));
  EXPECT_EQ(report["keys"], 3000);
  EXPECT_EQ(report["progressive"]["examples"], 40000);
  EXPECT_EQ(occurrences(succeed("export model").out, "\n"), 2 + 3000);
  EXPECT_EQ(occurrences(succeed("export model --column device").out, "\ndevice\t#"), 4);
}

TEST_F(StreamCommand, ExportedWeightsAddUpToThePrediction) {
  write_file("rows.csv", "y,a,x\n1,p,0.5\n0,p,2.5\n1,p,0.5\n1,p,2.5\n");
  succeed("train rows.csv --stream --label y --batch-size 1 --checkpoint-every 3 --deltas --out model");
  std::istringstream lines(succeed("export model").out);
  std::map<std::string, double> weights;
  std::string line;
  for (std::getline(lines, line); std::getline(lines, line);)
    weights[line.substr(0, line.rfind('\t'))] = std::stod(line.substr(line.rfind('\t')));
  ASSERT_EQ(weights.size(), 4);
  const double logit = weights.at("\tbias") + weights.at("a\t#1e20e5191d449b87") + weights.at("x\t[2.5,inf)");
  succeed("pack model --out packed");
  EXPECT_NEAR(predictions("packed", "rows.csv")[1], 1 / (1 + std::exp(-logit)), 1e-6);
  EXPECT_THAT(succeed("graph model").out, HasSubstr("resolve_keys"));
}

TEST_F(StreamCommand, NamesTheFlagsThatItRefuses) {
  write_file("rows.csv", "y,a\n1,p\n0,q\n");
  expect_refusal("train rows.csv --label y --stream --optimizer adam", 2, "--optimizer adam cannot go with --stream");
  expect_refusal("train rows.csv --label y --forget-after 5", 2, "--forget-after needs --stream");
  expect_refusal("train rows.csv --stream", 2, "--label");
  EXPECT_THAT(launch(" -np 2 '" LACUNA_COMMAND "' train rows.csv rows.csv --label y --stream").err,
              HasSubstr("is given one of its files twice"));
}

}  // namespace
}  // namespace lacuna::test

// `lacuna pack` and `lacuna eval`. tests/models has the tests of the library functions behind them.
#include <cmath>
#include <nlohmann/json.hpp>
#include <string>

#include "io/checkpoint/safetensors.h"
#include "tests/end_to_end/command.h"

namespace lacuna::test {
namespace {

class Serving : public InScratchFolder {
 protected:
  void SetUp() override {
    InScratchFolder::SetUp();
    write_file("train.csv", "y,x,z\n1,a,p\n0,b,p\n");
    succeed("train train.csv --label y --model fm --dim 2 --cross --out model");
  }
};

TEST_F(Serving, EveryCommandButResumeTakesAPackedModel) {
  EXPECT_EQ(succeed("pack model --out packed").out, "");
  for (const auto& [command, rest] : {std::pair{"predict", "train.csv"},
                                      {"eval", "train.csv"},
                                      {"export", ""},
                                      {"export", "--table weights"},
                                      {"graph", "--stage forward"}}) {
    EXPECT_EQ(succeed(command + std::string(" packed ") + rest).out,
              succeed(command + std::string(" model ") + rest).out);
  }
  expect_refusal("train train.csv --resume packed", 1, "packed: it is packed for serving");
  expect_refusal("pack model --out model", 2, "would overwrite the model");
  expect_refusal("pack train.csv --out other", 1, "train.csv: not a safetensors file");
}

TEST_F(Serving, GraphReadsNoWeights) {
  succeed("pack model --out packed");
  for (const std::string path : {"model", "packed"}) {
    std::string bytes = read_file(path);
    for (const auto& [name, tensor] : io::read_safetensors_header(io::InputFile(path)).tensors) {
      if (!name.starts_with("__lacuna__/")) bytes[tensor.offset] ^= 1;
    }
    write_file("damaged", bytes);
    EXPECT_EQ(succeed("graph damaged").out, succeed("graph " + path).out);
    for (const char* command : {"predict damaged train.csv", "eval damaged train.csv", "export damaged"})
      expect_refusal(command, 1, "fails its checksum");
  }
}

TEST_F(Serving, EvalPrintsAndReportsTheScoresWithinGroups) {
  // The model ranks a above b. So u has its one pair right, v has a wrong pair and a tie, and w has no pair.
  write_file("new.csv", "user,z,x,y\nu,p,a,1\nv,p,a,0\nu,p,b,0\nv,p,b,1\nv,p,b,0\nw,p,a,1\n");
  EXPECT_THAT(succeed("eval model new.csv --group user --report report").out,
              AllOf(HasSubstr("test: 6 rows, AUC 0.6667"), HasSubstr("AUC within groups 0.5500 (2 of 3 groups")));
  const auto report = nlohmann::json::parse(read_file("report"));
  EXPECT_EQ(report.at("status"), "ok");
  const nlohmann::json& scores = report.at("test");
  const std::vector<double> p = predictions("model", "train.csv");
  EXPECT_NEAR(scores.at("log_loss"), -std::log(p[0] * p[0] * (1 - p[0]) * p[1] * (1 - p[1]) * (1 - p[1])) / 6, 1e-4);
  EXPECT_NEAR(scores.at("auc"), 6.0 / 9, 1e-9);
  EXPECT_NEAR(scores.at("group_auc"), (2 * 1 + 3 * 0.25) / 5, 1e-9);
  EXPECT_EQ(scores.at("groups"), 3);
  EXPECT_EQ(scores.at("groups_with_both_classes"), 2);
}

TEST_F(Serving, AReportReplacesNeitherDataNorAModel) {
  write_file("day_1.csv", "y,x\n1,a\n0,b\n");
  write_file("day_2.csv", "y,x\n1,a\n0,b\n");
  for (const std::string out : {"--out one --report run.txt", "--out two --report run.txt"})
    succeed("train day_1.csv --label y " + out);
  expect_refusal("eval one --report day_1.csv day_2.csv", 2, "looks like a data file");
  expect_refusal("train --label y --trace day_1.csv day_2.csv", 2, "looks like a data file");
  expect_refusal("eval one day_1.csv --report two", 2, "would overwrite a model");
  EXPECT_THAT(expect_refusal("eval one day_1.csv --group z", 1, "no column").err, Not(HasSubstr("--no-header")));
}

TEST_F(Serving, AFailedEvalLeavesNoReportOfSuccess) {
  for (const auto& [flag, status, cause] : {std::tuple{"--group user", 1, "there is no column \"user\""},
                                            {"--threads 0", 2, "--threads"},
                                            {">&-", 1, "cannot write to standard output"}}) {
    succeed("eval model train.csv --report report");
    const Outcome outcome = expect_refusal(std::string("eval model train.csv --report report ") + flag, status, cause);
    EXPECT_EQ(occurrences(outcome.err, "lacuna: "), 1);
    EXPECT_EQ(nlohmann::json::parse(read_file("report")).at("status"), "failed");
  }
  expect_refusal("eval model train.csv --report model", 2, "--report model would overwrite the model");
}

TEST_F(Serving, MessagesNameFlagsAndNotTheLibrarysOptions) {
  write_file("amounts.csv", "y,x\n1.5,0.5\n2.5,1.5\n");
  write_file("text.csv", "y,x\n1,cheap\n");
  EXPECT_THAT(succeed("train amounts.csv --label y --task regression").err, HasSubstr("use --out to keep it"));
  succeed("train amounts.csv --label y --task regression --out regression");
  expect_refusal("train train.csv --label y --dim 2", 2, "--dim needs --model fm, deepfm, deep or sasrec");
  expect_refusal("train train.csv --label y --checkpoint-every 2", 2, "--checkpoint-every needs --out");
  expect_refusal("eval regression amounts.csv --group x", 2, "--group measures the AUC");
  expect_refusal("predict regression text.csv", 1, "with this column in --categorical");
  expect_refusal("eval regression text.csv --report report", 1, "with this column in --categorical");
  EXPECT_THAT(read_file("report"), HasSubstr("with this column in --categorical"));
}

}  // namespace
}  // namespace lacuna::test

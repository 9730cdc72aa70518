// A fixture that runs the lacuna command under a real mpirun.
#pragma once

#include <nlohmann/json.hpp>

#include "tests/end_to_end/command.h"

namespace lacuna::test {

class Mpirun : public InScratchFolder {
 protected:
  void SetUp() override {
    InScratchFolder::SetUp();
    write_file("train.csv", run_program(LACUNA_CLICK_LOG, "1001 1").out);
    write_file("test.csv", run_program(LACUNA_CLICK_LOG, "333 2").out);
  }

  static std::string ranks(int count, const std::string& arguments) {
    return " -np " + std::to_string(count) + " '" LACUNA_COMMAND "' train --label clicked " + arguments;
  }
  static Outcome launch(const std::string& programs) {
    return run_program("env", LACUNA_MPIRUN " --mca btl self,vader" + programs);
  }
  static nlohmann::json report(const std::string& path = "report") { return nlohmann::json::parse(read_file(path)); }

  static void expect_failure(const Outcome& outcome, const std::string& cause) {
    EXPECT_NE(outcome.status, 0);
    EXPECT_THAT(outcome.err, HasSubstr(cause));
    EXPECT_EQ(report()["status"], "failed");
    EXPECT_THAT(report()["error"].get<std::string>(), HasSubstr(cause));
    EXPECT_FALSE(std::filesystem::exists("model"));
  }
};

}  // namespace lacuna::test

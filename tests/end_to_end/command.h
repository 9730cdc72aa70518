// Runs the built programs as a user would, in the current folder.
#pragma once

#include <sys/wait.h>

#include <cstdlib>
#include <sstream>
#include <string>
#include <vector>

#include "tests/io/scratch.h"

namespace lacuna::test {

struct Outcome {
  int status = 0;
  std::string out;
  std::string err;
};

/// `arguments` is read by the shell, and may redirect the output.
inline Outcome run_program(const std::string& program, const std::string& arguments) {
  // NOLINTNEXTLINE(bugprone-command-processor): the test writes the whole command.
  const int status = std::system(("'" + program + "' >stdout 2>stderr " + arguments).c_str());
  Outcome outcome{WIFEXITED(status) ? WEXITSTATUS(status) : -1, read_file("stdout"), read_file("stderr")};
  std::filesystem::remove("stdout");
  std::filesystem::remove("stderr");
  return outcome;
}

inline Outcome run_lacuna(const std::string& arguments) { return run_program(LACUNA_COMMAND, arguments); }

inline Outcome succeed(const std::string& arguments) {
  Outcome outcome = run_lacuna(arguments);
  EXPECT_EQ(outcome.status, 0) << arguments << '\n' << outcome.err;
  return outcome;
}

inline Outcome expect_refusal(const std::string& arguments, int status, const std::string& cause) {
  Outcome outcome = run_lacuna(arguments);
  EXPECT_EQ(outcome.status, status) << arguments;
  EXPECT_THAT(outcome.err, HasSubstr(cause)) << arguments;
  EXPECT_EQ(outcome.out, "") << arguments;
  return outcome;
}

inline std::vector<double> predictions(const std::string& model, const std::string& data) {
  std::istringstream lines(succeed("predict '" + model + "' '" + data + "'").out);
  std::string line;
  std::getline(lines, line);
  EXPECT_EQ(line, "prediction");
  std::vector<double> numbers;
  while (std::getline(lines, line)) numbers.push_back(std::stod(line));
  return numbers;
}

}  // namespace lacuna::test

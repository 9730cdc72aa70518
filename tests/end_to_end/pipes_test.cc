// `lacuna predict` with input that arrives little by little.
#include <sys/ioctl.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <sstream>
#include <string>
#include <thread>
#include <utility>

#include "tests/end_to_end/command.h"

namespace lacuna::test {
namespace {

/// Runs the command with a pipe for its input. What it prints goes to the files "out" and "err".
class PipedCommand {
 public:
  explicit PipedCommand(const std::string& arguments) {
    write_file("out", "");
    write_file("err", "");
    // NOLINTNEXTLINE(bugprone-command-processor): the test writes the whole command.
    pipe_ = ::popen(("exec '" LACUNA_COMMAND "' " + arguments + " >out 2>err").c_str(), "w");
    old_handler_ = std::signal(SIGPIPE, SIG_IGN);
  }
  PipedCommand(const PipedCommand&) = delete;
  PipedCommand& operator=(const PipedCommand&) = delete;
  ~PipedCommand() {
    if (pipe_ != nullptr) finish();
    std::signal(SIGPIPE, old_handler_);
  }

  /// Sends each byte only when the command has read the one before, so that the text is split at every place.
  void trickle(const std::string& bytes) {
    for (const char byte : bytes) {
      ASSERT_EQ(::write(::fileno(pipe_), &byte, 1), 1) << read_file("err");
      int unread = 0;
      ASSERT_TRUE(soon([&] { return ::ioctl(::fileno(pipe_), FIONREAD, &unread) == 0 && unread == 0; }));
    }
  }
  /// Whether the file comes to hold the text while the pipe is still open.
  static bool prints(const std::string& path, const std::string& text) {
    return soon([&] { return read_file(path).find(text) != std::string::npos; });
  }
  /// Ends the input, and returns the exit status.
  int finish() {
    const int status = ::pclose(std::exchange(pipe_, nullptr));
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

 private:
  template <class Condition>
  static bool soon(const Condition& holds) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
    while (!holds() && std::chrono::steady_clock::now() < deadline)
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    return holds();
  }

  FILE* pipe_ = nullptr;
  void (*old_handler_)(int) = nullptr;
};

class Pipes : public InScratchFolder {
 protected:
  void SetUp() override {
    InScratchFolder::SetUp();
    write_file("train.csv", "y,x,price\n1,a,0.5\n0,\"b\r\nc\",1.5\n");
    succeed("train train.csv --label y --out model");
    both = succeed("predict model train.csv").out;
    first = both.substr(0, both.rfind('\n', both.size() - 2) + 1);
  }

  /// The command must answer each part, which ends with one row of train.csv, before it gets more.
  void expect_prompt_answers(const std::string& part_1, const std::string& part_2) const {
    for (const std::string threads : {"1", "3"}) {
      PipedCommand command("predict model - --threads " + threads);
      command.trickle(part_1);
      EXPECT_TRUE(command.prints("out", first)) << read_file("err");
      command.trickle(part_2);
      EXPECT_TRUE(command.prints("out", both)) << read_file("err");
      EXPECT_EQ(command.finish(), 0) << read_file("err");
      EXPECT_EQ(read_file("out"), both);
    }
  }

  static std::string gzipped(const std::string& text) {
    write_file("member", text);
    return run_program("gzip", "<member").out;
  }

  /// What is printed for the first row of train.csv, and for both.
  std::string first;
  std::string both;
};

TEST_F(Pipes, EachRowIsAnsweredBeforeTheNextIsSent) { expect_prompt_answers("x,price\na,0.5\n", "\"b\r\nc\",1.5\n"); }

TEST_F(Pipes, ACrlfThatIsSplitIsOneLineEnd) {
  expect_prompt_answers("\xEF\xBB\xBFx,price\r\na,0.5\r", "\n\"b\r\nc\",1.5\r\n");

  // With one column, a blank line would be refused as a gap.
  succeed("train train.csv --label y --columns x --out narrow");
  PipedCommand command("predict narrow -");
  command.trickle("x\r\na\r\na\r\n");
  EXPECT_EQ(command.finish(), 0) << read_file("err");
  EXPECT_EQ(occurrences(read_file("out"), "\n"), 3);
}

TEST_F(Pipes, ATitleAboveTheHeaderIsSkipped) {
  expect_prompt_answers("Sales\r\n\r\nMay\r\nx;price\r\na;0,5\r\n", "\"b\r\nc\";1,5\r\n");
  EXPECT_THAT(read_file("err"), HasSubstr("skipped 2 lines above line 4 as a title"));
}

TEST_F(Pipes, AQuotedNameInTheHeaderMayHoldALineEnd) {
  expect_prompt_answers("x,\"long\nname\",price\na,,0.5\n", "\"b\r\nc\",,1.5\n");
}

TEST_F(Pipes, EachMemberOfAGzipStreamIsAnswered) {
  const std::string part_1 = gzipped("x,pri") + gzipped("") + gzipped("ce\na,0.5\n");
  const std::string part_2 = gzipped("\"b\r\nc\",1.5\n");
  expect_prompt_answers(part_1, part_2);
  write_file("whole.gz", part_1 + part_2);
  EXPECT_EQ(succeed("predict model whole.gz").out, both);
}

TEST_F(Pipes, ABadRowEndsTheCommandAtOnceAndTheAnswersBeforeItStay) {
  PipedCommand command("predict model -");
  command.trickle("x,price\r\na,0.5\r\n");
  EXPECT_TRUE(command.prints("out", first));
  command.trickle("a,cheap\n");
  EXPECT_TRUE(command.prints("err", R"(/dev/stdin:3: column "price": "cheap")")) << read_file("err");
  EXPECT_EQ(command.finish(), 1);
  EXPECT_EQ(read_file("out"), first);
}

TEST_F(Pipes, ANumberWhoseCommaIsInDoubtGetsNoAnswerUntilThatIsSettled) {
  for (const auto& [last_row, status, lines] : {std::tuple{"a\t0,5\n", 0, 3}, {"", 1, 0}}) {
    PipedCommand command("predict model -");
    command.trickle(std::string("x\tprice\na\t1,234\n") + last_row);
    EXPECT_EQ(command.finish(), status);
    EXPECT_EQ(occurrences(read_file("out"), "\n"), lines);
  }
}

TEST_F(Pipes, ALongInputGivesTheSameOutputOnAnyThreadsAndThroughAPipe) {
  std::string text = "x,price,padding\r\n";
  std::string expected = "prediction\n";
  const std::string answers = both.substr(expected.size());
  for (int i = 0; i < 15'000; ++i) {
    text += "a,0.5," + std::string(i % 97, '-') + "\r\n\"b\r\nc\",1.5,\r\n";
    expected += answers;
  }
  write_file("long.csv", text);
  for (const std::string threads : {"1", "4"}) {
    EXPECT_TRUE(succeed("predict model long.csv --threads " + threads).out == expected);
    for (const std::string writer : {"dd bs=4093 status=none", "gzip -1"}) {
      std::ostringstream script;
      script << writer << " <long.csv | '" LACUNA_COMMAND "' predict model - --threads " << threads;
      write_file("script", script.str());
      EXPECT_TRUE(run_program("sh", "script").out == expected) << writer;
    }
  }
}

}  // namespace
}  // namespace lacuna::test

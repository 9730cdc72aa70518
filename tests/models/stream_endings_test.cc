// Streams with bad rows, and streams that end before their input does.
#include <fmt/format.h>
#include <lacuna/models/training.h>
#include <sys/ioctl.h>
#include <unistd.h>
#include <zlib.h>

#include <array>
#include <stdexcept>
#include <utility>

#include "tests/io/arrow_tables.h"
#include "tests/io/scratch.h"

namespace lacuna::test {
namespace {

/// A pipe whose writer stays open. It holds 64 KiB.
class OpenPipe {
 public:
  OpenPipe() { EXPECT_EQ(::pipe(ends_.data()), 0); }
  OpenPipe(const OpenPipe&) = delete;
  OpenPipe& operator=(const OpenPipe&) = delete;
  ~OpenPipe() {
    ::close(ends_[0]);
    close();
  }

  std::string path() const { return "/dev/fd/" + std::to_string(ends_[0]); }
  void write(const std::string& text) const { EXPECT_EQ(::write(ends_[1], text.data(), text.size()), text.size()); }
  void close() { ::close(std::exchange(ends_[1], -1)); }
  bool is_empty() const {
    int unread = 0;
    return ::ioctl(ends_[0], FIONREAD, &unread) == 0 && unread == 0;
  }

 private:
  std::array<int, 2> ends_{};
};

class StreamEndings : public InScratchFolder {
 protected:
  using Reason = std::optional<std::string>;
  static constexpr const char* kHeader = "y,w,x,a\n";

  /// The rows [first, end).
  static std::string rows(int first, int end) {
    std::string text;
    for (int i = first; i < end; ++i)
      text += fmt::format("{},{},{}.5,k{}\n", i % 3 == 0 ? 1 : 0, 1 + i % 2, i % 7, i % 11);
    return text;
  }
  static std::string times(int count, const std::string& text) {
    std::string all;
    for (int i = 0; i < count; ++i) all += text;
    return all;
  }

  static models::TrainOptions on_path(const std::string& path) {
    return {.data = {path}, .schema = {.label = "y", .weight = "w"}, .batch_size = 100, .out = "model", .stream = true};
  }
  static models::TrainOptions on(const std::string& text) {
    write_file("log", text);
    return on_path("log");
  }
  static models::TrainOptions resuming(const std::string& text) {
    write_file("log", text);
    return {.data = {"log"}, .out = "model", .resume = "model"};
  }

  models::Report train(const models::TrainOptions& options, const std::function<Reason()>& stop_reason = {}) {
    said.clear();
    return models::train(options, {.on_message = [&](const models::Message& message) { said += message.text + '\n'; },
                                   .stop_reason = stop_reason});
  }
  /// The model's bytes. Its file is removed.
  static std::string taken_model() {
    std::string bytes = read_file("model");
    EXPECT_TRUE(std::filesystem::remove("model"));
    return bytes;
  }
  /// With the bad row on line `line`, the text must give the model that it gives without.
  void expect_skipped(models::TrainOptions options, const std::string& before, const std::string& bad,
                      const std::string& after, int line, const std::string& cause) {
    write_file("log", before + after);
    train(options);
    const std::string clean = taken_model();
    write_file("log", before + bad + after);
    EXPECT_EQ(train(options).bad_rows, 1) << bad;
    EXPECT_THAT(said, AllOf(HasSubstr(fmt::format("skipped a bad row: log:{}: ", line)), HasSubstr(cause)));
    EXPECT_TRUE(taken_model() == clean) << bad;
  }

  std::string said;
};

TEST_F(StreamEndings, EachKindOfBadRowIsNamedAndLeavesNoTraceInTheModel) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"1,1,2.5\n", "has 3 cells"},
      {",1,2.5,k\n", "every row needs one"},
      {"maybe,1,2.5,k\n", "a label that training has not seen"},
      {"1,-1,2.5,k\n", "is not a weight"},
      {"1,1e25,2.5,k\n", "the weight 1e+25 is too far beyond"},
      {"1,1,cheap,k\n", "is not a plain number"},
      {"1,1,\"1,234\",k\n", "has a comma"},
      {std::string("1,1,2.5,\0\n", 10), "a zero byte"},
      {"1,1,2.5,\"k\n", "a quote is left open"},
      {"1,1,2.5,\"k\"k\n", "text follows the quote"},
      {"maybe,1,2.5,\"one\r\ntwo\nthree\"\n", "a label that training has not seen"}};
  for (const auto& [bad, cause] : cases)
    expect_skipped(on(""), kHeader + rows(0, 150), bad, rows(150, 300), 152, cause);
}

TEST_F(StreamEndings, BadRowsAfterTheFirstRowsAreSkippedOnAnyThreads) {
  models::TrainOptions options = on("");
  options.batch_size = 2'000;
  options.threads = 6;
  expect_skipped(options, kHeader + rows(0, 22'000), ",1,2.5,k\r\n", rows(0, 300), 22'002, "every row needs one");
}

TEST_F(StreamEndings, AHugeLabelIsABadRowAndSetsNoScale) {
  models::TrainOptions options = on("");
  options.schema = {.label = "x", .task = io::Task::REGRESSION};
  for (const std::string label : {"1e25", "-1e7"})
    expect_skipped(options, kHeader + rows(0, 150), "1,1," + label + ",k\n", rows(150, 300), 152, "is too far beyond");
  train(options);
  EXPECT_EQ(train(resuming(kHeader + rows(1, 9) + "1,1,1e25,k\n1,1,500,k\n")).bad_rows, 1);
}

TEST_F(StreamEndings, SparseRowsAndTablesSkipBadRowsToo) {
  models::TrainOptions options = on("");
  options.schema = {};
  for (const std::string field : {"", "3:"}) {
    const std::string good = times(50, fmt::format("1 {0}1:300\n0 {0}2:1\n", field));
    expect_skipped(options, good, "1 oops\n", good, 101, "is not");
    expect_skipped(options, "", "1 oops\n", good, 1, "is not");
    expect_skipped(options, good, fmt::format("7 {}1:1\n", field), good, 101, "has not seen");
  }
  // Such a value is damped, so it is harmless as long as the scale does not follow it.
  write_file("log", times(50, "1 1:300\n0 2:1\n") + "1 1:1e25\n");
  train(options);
  const io::Schema schema = io::load_schema("model");
  EXPECT_EQ(schema.scale(schema.row("features", "1")), 1.0F / 256);

  const io::ArrowTable table = table_of({fixed_array<int8_t>("c", {1, 0, 0, 1, 0, 1}).valid("110111").named("y"),
                                         fixed_array<float>("f", {1, 1, 1, 1, -1, 1}).named("w"),
                                         string_array({"p", "q", "q", "p", "q", "p"}).named("a")},
                                        {3});
  EXPECT_EQ(train(on_path(table.path())).progressive->examples, 4);
  EXPECT_THAT(said, AllOf(HasSubstr("row 3: column \"y\""), HasSubstr("row 5: column \"w\"")));
}

TEST_F(StreamEndings, TwoStrayQuotesCostOneRowAtAnyDistanceAndTrueCellsKeepTheirLines) {
  for (const int distance : {0, 2, 500}) {
    const std::string after = rows(0, distance) + "1,1,2.5,disk 5\"\n" + rows(0, 50);
    expect_skipped(on(""), kHeader + rows(0, 50), "1,1,2.5,\"k\n", after, 52, "a quote is left open");
  }
  const std::string letter = "1,1,2.5,\"Dear all,\n" + times(500, "well, yes, no, \"\"maybe\"\", then\n\n") + "\"\n";
  const models::Report report = train(on(kHeader + rows(0, 50) + "1,1,2.5,\"k\n" + rows(0, 3) + letter + rows(0, 50)));
  EXPECT_EQ(report.bad_rows, 1);
  EXPECT_EQ(report.progressive->examples, 104);

  // Each of these lines has as many cells as a row.
  models::TrainOptions options = on("y,a\n" + times(20, "1,\"Hello\nwell, yes\"\n0,\"Bye\nno, thanks\"\n"));
  options.schema = {.label = "y", .task = io::Task::MULTICLASS};
  EXPECT_EQ(train(options).progressive->examples, 40);
  EXPECT_THAT(io::load_schema("model").classes(), ElementsAre("0", "1"));
}

TEST_F(StreamEndings, AStrayQuoteDoesNotStallAPipeAndASlowCellIsWaitedFor) {
  train(on(kHeader + rows(0, 100)));
  const OpenPipe pipe;
  pipe.write(kHeader + rows(1, 50) + "1,1,2.5,\"k\n" + rows(50, 150) + ",,,\n1,1,2.5,\"slow\n");
  bool has_rest = false;
  const auto stop_reason = [&]() -> Reason {
    // A note comes at a save, so a batch has been learnt by then.
    if (said.find("with every cell empty") == std::string::npos) return std::nullopt;
    if (!std::exchange(has_rest, true)) pipe.write("cell\"\n");
    return pipe.is_empty() ? Reason("the test") : std::nullopt;
  };
  const models::TrainOptions options{.data = {pipe.path()}, .out = "model", .checkpoint_every = 1, .resume = "model"};
  EXPECT_ERROR(train(options, stop_reason), "stopped by the test after step 3 and 150 rows");
  EXPECT_THAT(said, AllOf(HasSubstr(":51: a quote is left open"), HasSubstr("1 bad row so far")));
}

TEST_F(StreamEndings, AStoppedPipeLosesNoWholeRowEvenAmongItsFirst) {
  train(on(kHeader + rows(0, 1'234)));
  const std::string whole = taken_model();
  for (const bool writer_ends : {false, true}) {
    OpenPipe pipe;
    pipe.write(kHeader + rows(0, 1'234) + "1,1,2.5,k");
    if (writer_ends) pipe.close();
    EXPECT_ERROR(train(on_path(pipe.path()), [&] { return pipe.is_empty() ? Reason("the test") : std::nullopt; }),
                 "stopped by the test after step 13 and 1234 rows; to go on");
    train(resuming(kHeader + rows(0, 1'234)));
    EXPECT_TRUE(taken_model() == whole);
  }
}

TEST_F(StreamEndings, TooManyBadRowsStopItAndItCanGoPastThem) {
  const auto with_bad_rows = [](int count) { return kHeader + rows(0, 10'050) + times(count, "1\n") + rows(0, 500); };
  models::TrainOptions options = on(with_bad_rows(100));
  options.batch_size = 1'000;
  EXPECT_EQ(train(options).bad_rows, 100);
  EXPECT_LT(occurrences(said, "skipped a bad row"), 50);
  const std::string whole = taken_model();

  write_file("log", with_bad_rows(150));
  EXPECT_THAT(error_of([&] { train(options); }), AllOf(HasSubstr("log:10152: "), HasSubstr("101 bad rows among 10000"),
                                                       HasSubstr("after step 10 and 10000 rows; to go on")));
  options = resuming(with_bad_rows(150));
  options.max_bad_share = 1;
  EXPECT_EQ(train(options).bad_rows, 150);
  EXPECT_TRUE(read_file("model") == whole);

  // The bad rows among those that it has had count no more.
  const models::Report report = train(resuming(with_bad_rows(150) + "1\n" + rows(0, 7)));
  EXPECT_EQ(report.bad_rows, 1);
  EXPECT_EQ(report.progressive->examples, 7);
}

TEST_F(StreamEndings, AShortInputMayHaveAFewBadRowsButNotMany) {
  models::TrainOptions options = on(kHeader + rows(0, 1) + "1\n" + rows(1, 20));
  EXPECT_EQ(train(options).progressive->examples, 20);
  EXPECT_ERROR(train(resuming(kHeader + times(3, "1\n"))), "3 bad rows among 3");
  options.max_bad_share = 0;
  EXPECT_ERROR(train(on(kHeader + rows(0, 200) + times(50, "1\n"))), "50 bad rows among 250");
  EXPECT_ERROR(train(options), "log:202: ");
  options.max_bad_share = 2;
  EXPECT_ERROR(train(options), "{.max_bad_share} must be from 0 to 1");
}

TEST_F(StreamEndings, AnyStartOfTheLastInputIsRefusedAndOtherRowsAreLearnt) {
  for (const int learnt : {950, 1'500}) {
    train(on(kHeader + rows(0, learnt)));
    for (const int count : {1, 2, 899, learnt - 1})
      EXPECT_ERROR(train(resuming(kHeader + rows(0, count))), "but ends sooner");
    EXPECT_EQ(train(resuming(kHeader + rows(0, learnt + 5))).progressive->examples, 5);
    EXPECT_EQ(train(resuming(kHeader + rows(0, 898) + rows(0, 1))).progressive->examples, 899);
  }
}

TEST_F(StreamEndings, ItSavesWhenACallbackThrowsOrALaterFileFails) {
  models::TrainOptions options = on(kHeader + rows(0, 500));
  train(options);
  const std::string whole = taken_model();
  const auto expect_saved = [&] {
    train(resuming(kHeader + rows(0, 500)));
    EXPECT_TRUE(taken_model() == whole);
  };
  const auto on_progress = [](const models::Progress& progress) {
    if (progress.rows_done == 200) throw std::runtime_error("no screen");
  };
  EXPECT_ERROR(models::train(options, {.on_progress = on_progress}), "(no screen) after step 2 and 200 rows");
  expect_saved();

  write_file("cut.gz", "\x1f\x8b\x08");
  options.data.emplace_back("cut.gz");
  EXPECT_THAT(error_of([&] { train(options); }), AllOf(HasSubstr("cut.gz"), HasSubstr("after step 5 and 500 rows")));
  expect_saved();
}

TEST_F(StreamEndings, AModelOfDamagedRowsIsSavedButReplacesNoOther) {
  train(on(kHeader + rows(0, 100)));
  const std::string good = read_file("model");
  // At level 0 the text is stored as it is, so only the checksum shows that a label has changed.
  gzFile file = gzopen("rows.gz", "wb0");
  gzputs(file, (kHeader + rows(1, 501)).c_str());
  ASSERT_EQ(gzclose(file), Z_OK);
  std::string bytes = read_file("rows.gz");
  bytes[bytes.find("\n0,") + 1] = '1';
  const models::TrainOptions options = resuming(bytes);
  EXPECT_THAT(error_of([&] { train(options); }), AllOf(HasSubstr("may be wrong"), HasSubstr("is in model.damaged")));
  EXPECT_TRUE(read_file("model") == good);
  EXPECT_TRUE(io::load_schema("model.damaged").is_keyed());
}

TEST_F(StreamEndings, ADivergedModelIsSavedButReplacesNoOther) {
  models::TrainOptions options = on(kHeader + rows(0, 100));
  options.schema = {.label = "x", .task = io::Task::REGRESSION};
  options.optimizer = models::OptimizerType::SGD;
  train(options);
  const std::string good = read_file("model");
  options = resuming(kHeader + rows(1, 5'000));
  options.learning_rate = 1'000;
  EXPECT_THAT(error_of([&] { train(options); }), AllOf(HasSubstr("diverged"), HasSubstr("is in model.diverged")));
  EXPECT_TRUE(read_file("model") == good);
  EXPECT_TRUE(io::load_schema("model.diverged").is_keyed());
  options.checkpoint_every = 1;
  EXPECT_ERROR(train(options), "model holds this run's step");
}

}  // namespace
}  // namespace lacuna::test

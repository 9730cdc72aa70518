// What an output may replace, and what a reader finds while a model is being replaced.
#include <lacuna/io/picture.h>
#include <lacuna/io/trace.h>
#include <lacuna/models/drawing.h>
#include <lacuna/models/embeddings.h>
#include <sys/wait.h>
#include <unistd.h>
#include <zlib.h>

#include <deque>
#include <mutex>
#include <thread>

#include "io/checkpoint/model_files.h"
#include "io/checkpoint/replacing.h"
#include "io/checkpoint/writer_lock.h"
#include "tests/models/shop.h"

namespace lacuna::test {
namespace {

namespace fs = std::filesystem;

class FilesOfAModel : public InScratchFolder {
 protected:
  /// A full save and `deltas` deltas. Chains with one seed have the same full save.
  static models::TrainOptions chain(const std::string& out, size_t deltas, uint64_t seed = 0) {
    write_file("stream.csv", kShopHeader + lines_of(shop_visits(200, 1)));
    models::TrainOptions options = shop_training();
    options.data = {"stream.csv"};
    options.epochs.reset();
    options.seed = seed;
    options.out = out;
    options.stream = options.deltas = true;
    options.batch_size = 10;
    options.checkpoint_every = 20 / deltas;
    return options;
  }

  static std::vector<double> answers_of(const models::Predictor& predictor) {
    return predictor.predict_batch(rows_of(new_visits()));
  }
  static std::vector<double> answers_at(const std::string& path) { return answers_of(models::Predictor::load(path)); }

  static void copy_deltas(const std::string& from, const std::string& to, std::initializer_list<int> numbers) {
    for (const int number : numbers)
      write_file(to + ".delta-" + std::to_string(number), read_file(from + ".delta-" + std::to_string(number)));
  }

  static std::set<std::string> files_of(const std::string& model) {
    std::set<std::string> names = files_here();
    std::erase_if(names, [&](const std::string& name) { return !name.starts_with(model); });
    return names;
  }
};

TEST_F(FilesOfAModel, NoOutputReplacesDataWhateverItsName) {
  const models::TrainOptions training = shop_training();
  models::train(training);
  Graph graph;
  graph.parameter("w", {2}, init::zeros());
  Runtime runtime(graph);
  const Profile profile(runtime);
  io::save_checkpoint(runtime, "full");
  for (const std::string& data : {std::string("y,x\n1,a\n"), std::string(R"({"status": "ok", "seconds": 3})"),
                                  std::string("% a comment\n"), std::string(R"(<?xml version="1.0"?><svg/>)"),
                                  framed(R"({"lacuna.w":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}})", "x")}) {
    write_file("mine.svg", data);
    const auto expect_refused = [&](const std::function<void()>& write) {
      EXPECT_ERROR(write(), "mine.svg would overwrite what looks like a data file");
      EXPECT_EQ(read_file("mine.svg"), data);
    };
    expect_refused([&] { io::save_checkpoint(runtime, "mine.svg"); });
    expect_refused([&] { io::save_delta(runtime, "mine.svg"); });
    expect_refused([&] { io::save_picture(graph, "mine.svg"); });
    expect_refused([&] { io::save_trace(profile, "mine.svg"); });
    expect_refused([] { models::ModelFile("model").pack("mine.svg"); });
    expect_refused([] { models::ModelFile("model").save("mine.svg"); });
    expect_refused([] { models::draw({.out = "mine.svg"}); });
    expect_refused([] { models::evaluate({.model = "model", .data = {"shop.csv"}, .report = "mine.svg"}); });
    using Options = models::TrainOptions;
    for (const auto output : {&Options::out, &Options::report, &Options::graph, &Options::trace, &Options::curves}) {
      Options options = training;
      options.*output = "mine.svg";
      expect_refused([&] { models::train(options, {.on_progress = [](const auto&) { ADD_FAILURE(); }}); });
    }
  }
  EXPECT_ERROR(io::save_delta(runtime, "model"), "model would overwrite a model");
  EXPECT_ERROR(io::save_trace(profile, "model"), "model would overwrite a model");
}

TEST_F(FilesOfAModel, EachOutputReplacesItsOwnKindWhateverItsName) {
  models::TrainOptions options = shop_training(models::ModelType::LINEAR);
  options.out = "model.csv";
  options.report = "report.csv";
  options.trace = "trace.csv";
  options.curves = "curves.svg";
  options.graph = "graph.txt";
  for (int run = 0; run < 2; ++run) {
    models::train(options);
    models::evaluate({.model = options.out, .data = options.data, .report = options.report});
    for (const char* const out : {"a.svg", "a.png", "a.dot", "a.txt"}) models::draw({.out = out});
  }
  const std::string whole = read_file(options.out);
  for (const size_t size : {size_t{0}, size_t{100}, whole.size() - 1}) {
    write_file(options.out, whole.substr(0, size));
    models::train(options);
    EXPECT_TRUE(read_file(options.out) == whole);
  }
}

TEST_F(FilesOfAModel, ShardsDoNotGoIntoAFolderOfData) {
  models::TrainOptions options = shop_training();
  options.shard_tables = true;
  fs::create_directory("model");
  write_file("model/part-0", "y,x\n1,a\n");
  EXPECT_THAT(error_of<models::OptionError>([&] { models::train(options); }), HasSubstr("a folder of data"));
  fs::remove("model/part-0");
  models::train(options);
}

TEST_F(FilesOfAModel, OnlyADeltaMayHaveADeltasName) {
  models::train(chain("served", 2));
  EXPECT_ERROR(models::train(chain("served.delta-1", 2)), "would overwrite the model served");
  EXPECT_ERROR(models::ModelFile("served").pack("served.delta-3"), "would overwrite the model served");
  write_file("new.delta-1", "y,x\n1,a\n");
  EXPECT_ERROR(models::train(chain("new", 2)), "new.delta-1, which is another kind of file");
}

TEST_F(FilesOfAModel, EveryFullSaveTakesTheOldDeltasWithIt) {
  models::train(chain("other", 2, 1));
  models::TrainOptions plain = shop_training(), sharded = plain;
  sharded.shard_tables = true;
  plain.out = sharded.out = "served";
  const std::vector<std::function<void()>> saves{
      [] { models::ModelFile("other").pack("served"); }, [&] { models::train(plain); },
      [] { io::save_checkpoint(Runtime(Graph()), "served"); }, [&] { models::train(sharded); }};
  for (const auto& save : saves) {
    models::train(chain("served", 4));
    save();
    EXPECT_THAT(files_of("served"), ElementsAre("served"));
  }
}

TEST_F(FilesOfAModel, DeltasThatAKillLeftBehindAreIgnoredAndThenRemoved) {
  models::train(chain("old", 4));
  models::TrainOptions options = chain("served", 2, 1);
  options.deltas = false;
  const std::vector<double> expected = answers_of(trained(options));
  copy_deltas("old", "served", {1, 3, 4});
  const models::Predictor predictor = models::Predictor::load("served");
  EXPECT_EQ(answers_of(predictor), expected);
  EXPECT_FALSE(fs::exists(predictor.next_delta()));
  models::train({.data = {"shop.csv"}, .out = "served", .resume = "served", .deltas = true});
  EXPECT_THAT(files_of("served"), ElementsAre("served"));
}

TEST_F(FilesOfAModel, ABrokenChainIsNeverTakenForAnOlderModel) {
  models::train(chain("other", 4, 1));
  models::train(chain("served", 4));
  for (const int number : {1, 2, 4}) {
    const std::string delta = "served.delta-" + std::to_string(number), bytes = read_file(delta);
    for (const std::string& broken : {bytes.substr(0, 50), std::string(), read_file("other.delta-1")}) {
      write_file(delta, broken);
      EXPECT_ERROR(models::Predictor::load("served"), delta);
    }
    write_file(delta, bytes);
  }
}

// Each state is one in which a kill can leave the files.
TEST_F(FilesOfAModel, AChainWithTheSameFullSaveReplacesTheOldOneInOneStep) {
  models::train(chain("served", 4));
  const std::vector<double> old_answers = answers_at("served");
  const models::Predictor serving = models::Predictor::load("served");
  models::ModelFile("served").save("old");
  write_file("alone", read_file("served"));
  ASSERT_NE(answers_at("alone"), old_answers);

  io::Archive alone("alone");
  EXPECT_ERROR(io::commit_with_deltas("served", alone.fields(), {}, [] { throw Error("killed"); }), "killed");
  for (const char* const removed : {"served.delta-2", "served.delta-4"}) {
    EXPECT_EQ(answers_at("served"), answers_at("alone"));
    fs::remove(removed);
  }
  models::ModelFile("alone").save("served");
  EXPECT_THAT(files_of("served"), ElementsAre("served"));
  EXPECT_ERROR(serving.next_delta(), "has been replaced");

  // A kill before another full save is in place leaves the old chain.
  models::train(chain("other", 2, 1));
  io::ModelFiles other("other");
  std::deque<io::Archive> deltas = other.deltas();
  const std::vector<io::SealedSave> contents{{deltas[0].contents()}, {deltas[1].contents()}};
  EXPECT_ERROR(io::commit_with_deltas("old", other.full_save().fields(), contents, [] { throw Error("killed"); }),
               "killed");
  EXPECT_EQ(answers_at("old"), old_answers);
  write_file("old", read_file("other"));
  EXPECT_EQ(answers_at("old"), answers_at("other"));
  fs::rename("old.delta-1.new", "old.delta-1");
  EXPECT_EQ(answers_at("old"), answers_at("other"));
  models::ModelFile("alone").save("old");
  EXPECT_THAT(files_of("old"), ElementsAre("old"));
}

TEST_F(FilesOfAModel, AReaderFindsOneOfTheModelsThatTwoThreadsSave) {
  models::train(chain("long", 4));
  models::train(chain("other", 2, 1));
  write_file("alone", read_file("long"));
  models::ModelFile("other").pack("packed");
  std::vector<models::ModelFile> files;
  std::vector<std::vector<double>> saved;
  for (const char* const path : {"long", "alone", "other", "packed"}) {
    files.emplace_back(path);
    saved.push_back(answers_at(path));
  }
  files[0].save("served");
  const std::jthread reader([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) EXPECT_NO_THROW(EXPECT_THAT(saved, testing::Contains(answers_at("served"))));
  });
  const auto save = [&](size_t stride) {
    for (size_t i = 0; i < 20; ++i) files[i * stride % files.size()].save("served");
  };
  const std::jthread first(save, 1), second(save, 3);
}

TEST_F(FilesOfAModel, AnOpenChainOutlivesItsFilesAndNeedsNoDescriptorForEach) {
  models::train(chain("served", 20));
  const std::vector<double> expected = answers_at("served");
  const auto descriptors = [] { return std::distance(fs::directory_iterator("/proc/self/fd"), {}); };
  const auto before = descriptors();
  const models::ModelFile file("served");
  EXPECT_LE(descriptors(), before + 1);
  write_file("more.csv", kShopHeader + lines_of(shop_visits(200, 2)));
  models::train({.data = {"more.csv"}, .out = "from the path", .resume = "served"});
  models::train(chain("served", 1, 1));
  models::resume_training(file, {.data = {"more.csv"}, .out = "from the file"});
  EXPECT_TRUE(read_file("from the file") == read_file("from the path"));
  EXPECT_EQ(answers_of(models::Predictor::load(file)), expected);
  file.save("copy");
  EXPECT_EQ(answers_at("copy"), expected);
}

TEST_F(FilesOfAModel, ASecondWriterIsRefusedWhileARunLasts) {
  models::train(chain("other", 1));
  const models::TrainOptions options = chain("served", 2);
  const auto intrude = [&] {
    EXPECT_ERROR(models::train(options, {.on_progress = [](const auto&) { ADD_FAILURE(); }}),
                 "served: another run is writing this model");
    EXPECT_ERROR(models::ModelFile("other").pack("./served"), "another run is writing");
    EXPECT_ERROR(io::save_checkpoint(Runtime(Graph()), "served"), "another run is writing");
    models::ModelFile("other").pack("elsewhere");
  };
  std::once_flag once;
  models::train(options,
                {.on_progress = [&](const auto&) { std::call_once(once, [&] { std::jthread(intrude).join(); }); }});
  models::ModelFile("other").pack("served");
  EXPECT_THAT(files_here(), ElementsAre("elsewhere", "other", "other.delta-1", "served", "shop.csv", "stream.csv"));
}

TEST_F(FilesOfAModel, ARunHoldsThePlaceOfItsUnfinishedModelFromTheStart) {
  const models::TrainOptions options = shop_training();
  const auto stop = [] { return std::optional<std::string>("the deadline"); };
  write_file("model", "");
  EXPECT_THAT(error_of([&] { models::train(options, {.stop_reason = stop}); }), testing::EndsWith("{.resume} model"));
  EXPECT_ERROR(models::train(options, {.stop_reason = stop}), "add {.resume} model.unfinished");

  std::string said;
  const auto intrude = [] { EXPECT_ERROR(models::ModelFile("model").save("model.unfinished"), "another run is"); };
  const auto listen = [&](const models::Message& message) {
    if (said.empty()) std::jthread(intrude).join();
    said += message.text;
  };
  models::train(options, {.on_message = listen});
  EXPECT_THAT(said, HasSubstr("model.unfinished holds an earlier run's model"));
}

TEST_F(FilesOfAModel, AForkedChildDoesNotKeepTheLockOfAParentThatWasKilled) {
  std::array<int, 2> orphan{}, started{};
  ASSERT_EQ(::pipe(orphan.data()), 0);
  ASSERT_EQ(::pipe(started.data()), 0);
  char byte = 0;
  const pid_t parent = ::fork();
  if (parent == 0) {
    const io::WriterLock lock("model", nullptr, io::WriterLock::For::A_RUN);
    ::close(orphan[1]);
    const bool has_failed = ::fork() == 0 && (::write(started[1], &byte, 1) < 0 || ::read(orphan[0], &byte, 1) < 0);
    ::_exit(has_failed ? 1 : 0);
  }
  ASSERT_EQ(::read(started[0], &byte, 1), 1);
  ASSERT_EQ(::waitpid(parent, nullptr, 0), parent);
  EXPECT_NO_THROW(io::save_checkpoint(Runtime(Graph()), "model"));
  for (const int end : {orphan[0], orphan[1], started[0], started[1]}) ::close(end);
}

TEST_F(FilesOfAModel, APictureDoesNotReplaceAnotherProgramsPng) {
  models::draw({.out = "a.png"});
  std::string png = read_file("a.png");
  // The mark is a whole chunk, with the CRC that zlib computes for its type and its data.
  const std::string chunk = png.substr(io::kPngHeaderBytes, 27);
  const uLong crc = crc32(0, reinterpret_cast<const Bytef*>(&chunk[4]), 19);
  for (int i = 0; i < 4; ++i) EXPECT_EQ(static_cast<uint8_t>(chunk[26 - i]), static_cast<uint8_t>(crc >> 8 * i));
  write_file("a.png", png.erase(io::kPngHeaderBytes, chunk.size()));
  EXPECT_ERROR(models::draw({.out = "a.png"}), "looks like a data file");
}

TEST_F(FilesOfAModel, AFinishedModelStaysUntilTheNextRunHasFinished) {
  for (const bool is_sharded : {false, true}) {
    models::TrainOptions options = shop_training();
    options.shard_tables = is_sharded;
    const std::vector<double> old_answers = answers_of(trained(options));
    options.epochs.reset();
    options.seed = 1;
    options.out = "unbroken";
    models::train(options);
    options.out = "model";
    options.checkpoint_every = 8;
    const auto stop_reason = [asked = 0]() mutable {
      return asked++ < 13 ? std::nullopt : std::optional<std::string>("the deadline");
    };
    EXPECT_ERROR(models::train(options, {.stop_reason = stop_reason}), "add {.resume} model.unfinished");
    options.resume = "model.unfinished";
    const auto expect_old = [&](const models::Progress& progress) {
      if (progress.rows_done != progress.rows) return;
      EXPECT_EQ(answers_at("model"), old_answers);
    };
    models::train(options, {.on_progress = expect_old});
    EXPECT_EQ(answers_at("model"), answers_at("unbroken"));
    EXPECT_THAT(files_of("model"), ElementsAre("model"));
  }
}

TEST_F(FilesOfAModel, APackedModelIsReadOnlyAndItsSuccessorIsNot) {
  models::train(shop_training());
  const auto is_writable = [] { return (fs::status("served").permissions() & fs::perms::owner_write) != fs::perms(); };
  for (int i = 0; i < 2; ++i) models::ModelFile("model").pack("served");
  EXPECT_FALSE(is_writable());
  models::ModelFile("model").save("served");
  EXPECT_TRUE(is_writable());
}

TEST_F(FilesOfAModel, OverwritingInPlaceChangesNoAnswer) {
  models::TrainOptions options = shop_training();
  const std::vector<double> expected = answers_of(trained(options));
  models::ModelFile("model").pack("served");
  fs::permissions("served", fs::perms::owner_write, fs::perm_options::add);
  const std::string bytes = read_file("served");
  for (const std::string& other : {std::string(), std::string(bytes.size(), '\1')}) {
    write_file("served", bytes);
    const models::Predictor predictor = models::Predictor::load("served");
    const models::Embeddings rows("served");
    rows.read(0, 1);
    const std::jthread client([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) ASSERT_EQ(answers_of(predictor), expected);
    });
    write_file("served", other);
    // Some file systems keep only coarse times.
    fs::last_write_time("served", fs::last_write_time("served") + std::chrono::seconds(2));
    EXPECT_EQ(answers_of(predictor), expected);
    EXPECT_ERROR(rows.read(0, 1), "served: ");
    EXPECT_ERROR(predictor.file().save("copy"), "served: ");
  }
}

}  // namespace
}  // namespace lacuna::test

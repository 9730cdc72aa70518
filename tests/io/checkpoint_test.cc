#include <lacuna/lacuna.h>

#include <cstring>
#include <map>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "tests/io/scratch.h"
#include "tests/support/archives.h"
#include "tests/support/stored.h"

namespace lacuna::test {
namespace {

using Checkpoint = InScratchFolder;

/// Least squares on a table and a parameter, with dropout, so that the step count matters too.
struct Regression {
  explicit Regression(optim::Optimizer optimizer, uint64_t seed = 1)
      : runtime(graph, {.seed = seed}), step(runtime.compile({loss}, optimizer.minimize(loss))) {}

  void train(int64_t first, int64_t last, float x = 1) {
    for (int64_t i = first; i < last; ++i) {
      const std::vector<int64_t> rows{i % 3, 2, 2};
      const std::vector<float> xs{x, 2, -1};
      step({{ids, rows}, {inputs, xs}});
    }
  }

  Graph graph;
  Ids ids = graph.ids("ids");
  Dense inputs = graph.input("x");
  Table table = graph.table("table", 3, 4, init::normal(0.5));
  Parameter slope = graph.parameter("slope", {}, init::constant(1));
  Dense loss = mean(square(sum(dropout(lookup(table, ids), 0.25), 1) + slope * inputs - 1));
  Runtime runtime;
  Step step;
};

optim::Optimizer optimizer_named(const std::string& name) {
  const std::map<std::string, optim::Optimizer> all{
      {"sgd", optim::Sgd({.learning_rate = optim::linear_decay(0.1, 0.01, 4)})},
      {"momentum", optim::Momentum()},
      {"nesterov", optim::Momentum({.nesterov = true})},
      {"adagrad", optim::Adagrad()},
      {"row_wise_adagrad", optim::RowWiseAdagrad()},
      {"adam", optim::Adam({.update_all_rows = true})},
      {"lazy_adam", optim::LazyAdam()},
      {"ftrl", optim::Ftrl()}};
  return all.at(name);
}

TEST_F(Checkpoint, WeightsThatAreNotFiniteNeverReplaceAFile) {
  Graph graph;
  const Table table = graph.table("table", 100, 3, init::zeros());
  const Parameter mask = graph.parameter("mask", {2}, init::values({0, -kInf}), {.trainable = false});
  Runtime runtime(graph);
  for (int i = 0; i < 2; ++i) io::save_checkpoint(runtime, "model");
  const std::string good = read_file("model");
  const auto refusal = [&] { return error_of<NonFiniteError>([&] { io::save_checkpoint(runtime, "model"); }); };
  runtime.write_rows(table, {99}, Floats{0, 0, -kInf});
  EXPECT_THAT(refusal(), HasSubstr("model: \"table\" holds an infinity"));
  runtime.write_rows(table, {99}, Floats{0, 0, 0});
  runtime.write(mask, Floats{-kNan, 0});
  EXPECT_THAT(refusal(), HasSubstr("\"mask\" holds NaN"));
  EXPECT_EQ(read_file("model"), good);
  io::save_checkpoint(runtime, "to_look_at");
  EXPECT_THAT(files_here(), ElementsAre("model", "to_look_at"));
}

TEST_F(Checkpoint, AnotherProgramsFileMayHoldUnusedTensorsOfAnyType) {
  Graph graph;
  const Parameter w = graph.parameter("w", {}, init::constant(1));
  Runtime runtime(graph);
  const auto load = [&](const std::string& other, const io::LoadOptions& options) {
    write_file("f", framed(R"({"w":{"dtype":"F32","shape":[],"data_offsets":[0,4]},"other":{"data_offsets":[4,12],)" +
                               other + "}}",
                           std::string(12, '\0')));
    io::load_checkpoint(runtime, "f", options);
  };
  for (const char* const other : {R"("dtype":"C64","shape":[1])", R"("dtype":"F8_E8M0","shape":[8])",
                                  R"("dtype":"F4","shape":[16])", R"("dtype":"YET_TO_COME","shape":[3])"}) {
    runtime.write(w, Floats{1});
    load(other, {.weights_only = true});
    EXPECT_EQ(runtime.read(w).values, Floats{0}) << other;
    EXPECT_ERROR(load(other, {true, {{"w", {"other"}}}}), "but F32, F64, F16 or BF16 is needed");
  }
  EXPECT_ERROR(load(R"("dtype":"F32","shape":[2])", {.weights_only = true}), "1 trained variable that the graph lacks");
  EXPECT_ERROR(load(R"("dtype":"C64","shape":[2])", {.weights_only = true}), "do not fit");
}

TEST_F(Checkpoint, ResumedRunGivesTheBytesOfAnUnbrokenOneForEveryOptimizer) {
  for (const char* name : {"sgd", "momentum", "nesterov", "adagrad", "row_wise_adagrad", "adam", "lazy_adam", "ftrl"}) {
    Regression unbroken(optimizer_named(name));
    unbroken.train(0, 2);
    io::save_checkpoint(unbroken.runtime, "half");
    unbroken.train(2, 4);
    io::save_checkpoint(unbroken.runtime, "unbroken");

    Regression resumed(optimizer_named(name));
    io::load_checkpoint(resumed.runtime, "half");
    resumed.train(2, 4);
    io::save_checkpoint(resumed.runtime, "resumed");
    EXPECT_EQ(resumed.runtime.step_count(), 4) << name;
    EXPECT_NE(read_file("resumed"), read_file("half")) << name;
    EXPECT_EQ(read_file("resumed"), read_file("unbroken")) << name;
  }
}

TEST_F(Checkpoint, OutlivesARunThatDivergesAndNamesItsStep) {
  Regression run{optim::Sgd()};
  run.train(0, 2);
  io::save_checkpoint(run.runtime, "good");
  const Tensor<float> good = run.runtime.read_rows(run.table);
  EXPECT_THAT(error_of<NonFiniteError>([&] { run.train(2, 3, 1e20F); }), HasSubstr("step 3"));

  Regression fresh(optim::Sgd(), 2);
  io::load_checkpoint(fresh.runtime, "good");
  EXPECT_EQ(fresh.runtime.read_rows(fresh.table), good);
}

/// Parameters "a" and `second`, each filled with `value`.
struct TwoParameters {
  explicit TwoParameters(double value, const std::string& second = "b", int64_t length = 2)
      : a(graph.parameter("a", {2}, init::constant(value))),
        b(graph.parameter(second, {length}, init::constant(value))) {}

  std::string load(const std::string& path) {
    return error_of([&] { io::load_checkpoint(runtime, path); });
  }

  Graph graph;
  Parameter a;
  Parameter b;
  Runtime runtime{graph};
};

TEST_F(Checkpoint, WithAnyByteChangedOrCutOffIsRefusedAndChangesNothing) {
  io::save_checkpoint(TwoParameters(1).runtime, "whole");
  const std::string whole = read_file("whole");
  TwoParameters target(7);
  for (size_t i = 0; i < whole.size(); ++i) {
    std::string changed = whole;
    changed[i] ^= 1;
    write_file("changed", changed);
    EXPECT_THAT(target.load("changed"), ::testing::StartsWith("changed: ")) << i;
    write_file("cut", whole.substr(0, i));
    EXPECT_THAT(target.load("cut"), AllOf(::testing::StartsWith("cut: "), HasSubstr("truncated"))) << i;
  }
  EXPECT_THAT(target.runtime.read(target.a).values, ElementsAre(7, 7));
  EXPECT_THAT(target.runtime.read(target.b).values, ElementsAre(7, 7));
}

// The folder must open for ever, so it is never made again. Three ranks saved it after one step of this model, in which
// the table started as 0, 1, 2... and rows 4 and 19 were looked up.
TEST_F(Checkpoint, AStoredFolderOfShardsStillResumes) {
  Graph graph;
  const Table table = graph.table("table", 20, 2, init::zeros());
  const Ids ids = graph.ids("ids");
  const Dense loss = sum(lookup(table, ids)) + graph.parameter("bias", {}, init::zeros());
  Runtime runtime(graph);
  const Step step = runtime.compile({}, optim::Momentum({.learning_rate = 1, .momentum = 0.5}).minimize(loss));
  io::load_checkpoint(runtime, LACUNA_IO_FIXTURES "/sharded");
  step({{ids, Ints{19}}});
  Floats expected(41, -2.5);
  for (int i = 0; i < 40; ++i) expected[i] = static_cast<float>(i) - (i / 2 == 4 ? 1.0F : i / 2 == 19 ? 2.5F : 0.0F);
  EXPECT_EQ(all_weights(runtime, graph), expected);
  EXPECT_EQ(runtime.step_count(), 2);
}

TEST_F(Checkpoint, OfANewerVersionIsRefusedAsSuch) {
  save_safetensors("new", {.metadata = {{"lacuna.format_version", "5"}}});
  EXPECT_THAT(TwoParameters(1).load("new"), HasSubstr("new: format version 5 needs a newer Lacuna"));
}

TEST_F(Checkpoint, WithACountThatWouldOverflowIsRefused) {
  constexpr int64_t kMost = std::numeric_limits<int64_t>::max();
  Regression run{optim::Adam({.update_all_rows = true})};
  set_counts(run.runtime, kMost, 0);
  io::save_checkpoint(run.runtime, "steps");
  set_counts(run.runtime, 0, kMost);
  io::save_checkpoint(run.runtime, "updates");
  EXPECT_ERROR(io::load_checkpoint(run.runtime, "steps"), "lacuna.step is 9223372036854775807, an impossible count");
  EXPECT_ERROR(io::load_checkpoint(run.runtime, "updates"), "adam/updates\" holds an impossible count");
}

TEST_F(Checkpoint, ThatLacksAVariableOrItsShapeChangesNothing) {
  io::save_checkpoint(TwoParameters(1).runtime, "f");
  TwoParameters renamed(7, "c");
  EXPECT_THAT(renamed.load("f"), HasSubstr("no tensor \"c\""));
  EXPECT_THAT(renamed.runtime.read(renamed.a).values, ElementsAre(7, 7));
  EXPECT_THAT(TwoParameters(7, "b", 3).load("f"), HasSubstr("\"b\" is F32[2], but F32[3] is needed"));
}

TEST_F(Checkpoint, OfTrainingLoadsIntoAGraphWithoutAnOptimizer) {
  Regression run{optim::Adagrad()};
  run.train(0, 2);
  io::save_checkpoint(run.runtime, "f");
  Graph graph;
  const Table table = graph.table("table", 3, 4, init::zeros());
  graph.parameter("slope", {}, init::zeros());
  Runtime runtime(graph);
  io::load_checkpoint(runtime, "f");
  EXPECT_EQ(runtime.read_rows(table), run.runtime.read_rows(run.table));
}

TEST_F(Checkpoint, HoldsVariablesWhoseNamesMeanSomethingToTheFormat) {
  for (const char* name : {"__metadata__", "__lacuna__/label/name", "a\",\n\"b"}) {
    io::save_checkpoint(TwoParameters(1, name).runtime, "f");
    TwoParameters target(7, name);
    io::load_checkpoint(target.runtime, "f");
    EXPECT_THAT(target.runtime.read(target.b).values, ElementsAre(1, 1)) << name;
  }
}

TEST_F(Checkpoint, ThatRunsOutOfSpaceLeavesTheOldOneAndNoLitter) {
  io::save_checkpoint(TwoParameters(1).runtime, "f");
  const std::string old = read_file("f");
  const std::string message = error_of([] {
    const FileSizeLimit limit(4096);
    io::save_checkpoint(TwoParameters(2, "b", 10'000).runtime, "f");
  });
  EXPECT_THAT(message, HasSubstr("f: cannot write"));
  EXPECT_EQ(read_file("f"), old);
  EXPECT_THAT(files_here(), ElementsAre("f"));
}

/// As the model of fixtures/from_torch.py.
struct TorchModel {
  static io::LoadOptions options(const std::string& prefix) {
    return {.weights_only = true,
            .stored_as = {{"items", {prefix + "embedding.weight"}},
                          {"head/weights", {.name = prefix + "linear.weight", .transposed = true}},
                          {"head/bias", {prefix + "linear.bias"}}}};
  }

  Graph graph;
  Ids ids = graph.ids("ids");
  Dense out = dense("head", lookup(graph.table("items", 5, 3, init::zeros()), ids), 2);
  Runtime runtime{graph};
};

constexpr const char* kFromTorch = LACUNA_IO_FIXTURES "/from_torch.safetensors";

TEST_F(Checkpoint, FromPyTorchGivesPyTorchsOutputsInEveryFloatType) {
  io::Archive archive(kFromTorch, io::Archive::Accepts::A_FOREIGN_FILE);
  for (const std::string prefix : {"float32.", "float64.", "float16.", "bfloat16."}) {
    TorchModel model;
    io::load_checkpoint(model.runtime, kFromTorch, TorchModel::options(prefix));
    EXPECT_THAT(model.runtime.compile({model.out})({{model.ids, Ints{0, 1, 2, 3, 4}}}).tensor(model.out).values,
                near(archive.read_all<float>(prefix + "outputs", "F32"), 1e-6F))
        << prefix;
  }
}

TEST_F(Checkpoint, FromPyTorchThatIsRefusedNamesTheCauseAndChangesNothing) {
  TorchModel model;
  const Floats before = all_weights(model.runtime, model.graph);
  const auto load_with = [&](const std::string& variable, const io::StoredTensor& tensor) {
    io::LoadOptions options = TorchModel::options("float16.");
    options.stored_as[variable] = tensor;
    io::load_checkpoint(model.runtime, kFromTorch, options);
  };
  EXPECT_ERROR(io::load_checkpoint(model.runtime, kFromTorch), "not Lacuna's; to take its weights, load with");
  EXPECT_ERROR(load_with("head/bias", {}),
               R"(no tensor "head/bias"; stored_as can say which holds "head/bias", of: ")");
  EXPECT_ERROR(load_with("bias", {"float16.linear.bias"}), R"("bias", which is not among the graph's variables)");
  EXPECT_ERROR(load_with("head/bias", {"float16.linear.bias", true}), "F32[2], not a matrix");
  EXPECT_ERROR(load_with("head/bias", {"counts"}), "is I64[2], but F32, F64, F16 or BF16 is needed");
  EXPECT_ERROR(load_with("head/bias", {"huge"}), "holds 1e+39, which is too large for float32");
  EXPECT_ERROR(load_with("head/weights", {"float16.linear.weight"}),
               R"(is F16[2, 3], but F16[3, 2] is needed; in stored_as, give "head/weights" {.transposed = true})");
  EXPECT_EQ(all_weights(model.runtime, model.graph), before);
}

TEST_F(Checkpoint, WidensEveryFloat16ExactlyWhileTransposing) {
  constexpr int kSignsAndExponents = 64;
  constexpr int kFractions = 1024;
  std::vector<uint16_t> halves(size_t{kSignsAndExponents} * kFractions);
  std::iota(halves.begin(), halves.end(), 0);
  save_safetensors("f",
                   {.tensors = {{"w", {{"F16", {kSignsAndExponents, kFractions}}, std::as_bytes(std::span(halves))}}}});
  Graph graph;
  const Parameter w = graph.parameter("w", {kFractions, kSignsAndExponents}, init::zeros());
  Runtime runtime(graph);
  io::load_checkpoint(runtime, "f", {.weights_only = true, .stored_as = {{"w", {.transposed = true}}}});
  const Floats values = runtime.read(w).values;
  for (int i = 0; i < std::ssize(values); ++i) {
    const int fraction = i / kSignsAndExponents;
    const int exponent = i % 32;
    float expected = std::ldexp(static_cast<float>(fraction + (exponent > 0 ? 1024 : 0)), std::max(exponent, 1) - 25);
    if (exponent == 31) expected = fraction == 0 ? kInf : kNan;
    ASSERT_TRUE(std::isnan(expected) ? std::isnan(values[i]) : std::abs(values[i]) == expected) << i;
    ASSERT_EQ(std::signbit(values[i]), i % kSignsAndExponents >= 32) << i;
  }
}

TEST_F(Checkpoint, WhoseVersionIsDamagedIsNotTakenForAnotherProgramsFile) {
  io::save_checkpoint(TwoParameters(1).runtime, "f");
  std::string bytes = read_file("f");
  bytes[bytes.find("lacuna.format_version")] = 'x';
  write_file("f", bytes);
  TwoParameters target(7);
  EXPECT_ERROR(io::load_checkpoint(target.runtime, "f", {.weights_only = true}), "corrupted");
}

TEST_F(Checkpoint, ResumesWithTheSavedSeedAndFineTunesWithoutItsState) {
  struct Model {
    Graph graph;
    Parameter w = graph.parameter("w", {64}, init::constant(1));
    Dense loss = sum(square(dropout(w, 0.5)));
  };
  const Model first;
  Runtime trained(first.graph, {.seed = 7});
  const Step step = trained.compile({}, optim::Momentum().minimize(first.loss));
  step();
  io::save_checkpoint(trained, "f");
  const Tensor<float> saved = trained.read(first.w);
  step();

  const Model second;
  Runtime resumed(second.graph);
  io::load_checkpoint(resumed, "f");
  const Update update = optim::Momentum().minimize(second.loss);
  EXPECT_ERROR(resumed.compile({}, update), "was made after the checkpoint");
  // A load that is refused lifts nothing.
  io::save_checkpoint(Runtime(Model().graph), "no_state");
  EXPECT_ERROR(io::load_checkpoint(resumed, "no_state"), "no optimizer state");
  EXPECT_ERROR(resumed.compile({}, update), "was made after the checkpoint");
  io::load_checkpoint(resumed, "f");
  resumed.compile({}, update)();
  EXPECT_TRUE(resumed.read(second.w) == trained.read(first.w));

  const Model third;
  Runtime tuned(third.graph);
  tuned.compile({}, optim::Adam().minimize(third.loss));
  EXPECT_THAT(error_of([&] { io::load_checkpoint(tuned, "f"); }), HasSubstr("weights_only"));
  io::load_checkpoint(tuned, "f", {.weights_only = true});
  EXPECT_TRUE(tuned.read(third.w) == saved);
  EXPECT_EQ(tuned.step_count(), 0);
}

}  // namespace
}  // namespace lacuna::test

// Default settings on public data sets, which are in the folder that LACUNA_DATA names. Each bound is a little short of
// what scikit-learn or PyTorch reaches on the same split.
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

#include "tests/end_to_end/command.h"

namespace lacuna::test {
namespace {

class PublicData : public InScratchFolder {
 protected:
  void SetUp() override {
    InScratchFolder::SetUp();
    const char* const folder = std::getenv("LACUNA_DATA");
    if (folder == nullptr || *folder == '\0') GTEST_SKIP() << "set LACUNA_DATA to the absolute path of the data sets";
    std::filesystem::create_directory_symlink(folder, "data");
  }

  /// Every fifth row is a test row.
  static std::string split(const std::string& path, bool has_header = true) {
    std::ifstream all("data/" + path);
    std::string line;
    EXPECT_TRUE(all) << path << " is not in LACUNA_DATA";
    std::string train = has_header && std::getline(all, line) ? line + '\n' : "";
    std::string test = train;
    for (int row = 1; std::getline(all, line); ++row) (row % 5 == 0 ? test : train) += line + '\n';
    write_file("train.csv", train);
    write_file("test.csv", test);
    return "train.csv --test test.csv ";
  }

  static double measure(const std::string& metric, const std::string& arguments) {
    succeed("train " + arguments + " --report report");
    return nlohmann::json::parse(read_file("report"))["test"][metric];
  }
};

TEST_F(PublicData, AmazonAccess) {
  const std::string data = split("amazon-access/access.csv") + "--label ACTION";
  EXPECT_GE(measure("auc", data), 0.865);
  EXPECT_GE(measure("auc", data + " --model linear"), 0.845);
  EXPECT_GE(measure("auc", data + " --cross"), 0.865);
  EXPECT_GE(measure("auc", data + " --model fm"), 0.862);
}

TEST_F(PublicData, Criteo) {
  const std::string data = split("criteo/criteo_10k.csv") + "--label label --model ";
  EXPECT_GE(measure("auc", data + "linear"), 0.745);
  for (const char* model : {"fm", "deepfm"}) EXPECT_GE(measure("auc", data + model), 0.74) << model;
}

TEST_F(PublicData, Adult) {
  EXPECT_GE(measure("auc", split("adult/adult.data", false) + "--no-header --label 15"), 0.925);
}

TEST_F(PublicData, A9a) { EXPECT_GE(measure("auc", "data/a9a/a9a --test data/a9a/a9a.t"), 0.90); }

TEST_F(PublicData, BankIsNoWorseWithPairs) {
  const std::string data = split("bank/bank.csv") + "--label y";
  EXPECT_GE(measure("auc", data), 0.925);
  const double plain = measure("auc", data + " --model linear");
  EXPECT_GE(plain, 0.91);
  EXPECT_GE(measure("auc", data + " --cross"), plain - 0.01);
}

TEST_F(PublicData, Houses) {
  EXPECT_LE(measure("rmse", split("houses/houses.csv") + "--label price --task regression"), 140'000);
}

TEST_F(PublicData, Banking77) {
  EXPECT_GE(
      measure("accuracy", "data/banking77/train.csv --test data/banking77/test.csv --label category --task multiclass"),
      0.89);
}

TEST_F(PublicData, NewRetailCustomersBuyAUsualAmount) {
  const auto lines_of = [](const std::string& name) {
    return std::istringstream(run_program("gzip", "-dc data/retail/" + name + ".csv.gz").out);
  };
  std::set<std::string> customers;
  std::string line, newcomers;
  for (auto lines = lines_of("train"); std::getline(lines, line);) customers.insert(line.substr(0, line.find(',')));
  for (auto lines = lines_of("test"); std::getline(lines, line);)
    newcomers += newcomers.empty() || !customers.contains(line.substr(0, line.find(','))) ? line + '\n' : "";
  write_file("new.csv", newcomers);
  EXPECT_LE(
      measure("mean_absolute_error",
              "data/retail/train.csv.gz --test data/retail/test.csv.gz --label Quantity --task regression --out model"),
      11.5);
  const std::vector<double> amounts = predictions("model", "new.csv");
  const double mean = std::reduce(amounts.begin(), amounts.end()) / static_cast<double>(amounts.size());
  EXPECT_THAT(mean, AllOf(testing::Gt(6), testing::Lt(15)));
}

TEST_F(PublicData, MovieLens) {
  EXPECT_LE(measure("rmse", split("movielens/ratings.csv") +
                                "--label rating --model fm --task regression --columns userId,movieId"),
            0.86);
}

TEST_F(PublicData, NarrowTablesLoseAlmostNothing) {
  const std::vector<std::array<std::string, 3>> sets{
      {"criteo/criteo_10k.csv", "auc", "--label label --epochs 1"},
      {"amazon-access/access.csv", "auc", "--label ACTION --epochs 3"},
      {"movielens/ratings.csv", "rmse", "--label rating --task regression --columns userId,movieId --epochs 3"}};
  for (const auto& [path, metric, flags] : sets) {
    const std::string training = split(path) + flags + " --model fm";
    const double in_float32 = measure(metric, training + " --out model");
    const auto is_near = [&](double bound) {
      return AllOf(testing::DoubleNear(in_float32, bound), testing::Ne(in_float32));
    };
    EXPECT_THAT(measure(metric, training + " --table-precision bfloat16"), is_near(0.002)) << path;
    succeed("pack model --precision int8 --out packed");
    succeed("eval packed test.csv --report report");
    const double in_int8 = nlohmann::json::parse(read_file("report"))["test"][metric];
    EXPECT_THAT(in_int8, is_near(0.001)) << path;
  }
}

TEST_F(PublicData, MovieLensAsALogOfViews) {
  EXPECT_GE(measure("ndcg_at_10", split("movielens/ratings.csv") + "--task ranking --user userId --item movieId"),
            0.34);
  const nlohmann::json scores = nlohmann::json::parse(read_file("report"))["test"];
  EXPECT_GE(scores["recall_at_10"], 0.17);
  EXPECT_NEAR(scores["popularity_ndcg_at_10"], 0.185, 0.001);
  EXPECT_NEAR(scores["popularity_recall_at_10"], 0.071, 0.001);
}

TEST_F(PublicData, UntidyFilesTrainAndPredictAsTheyAre) {
  const std::vector<std::tuple<std::string, std::string, size_t>> files{
      {"adult/adult.data --no-header --label 15 --test data/adult/adult.test", "adult/adult.test", 16'281},
      {"titanic/train.csv --label Survived", "titanic/test.csv", 418},
      {"criteo/train_900.tsv --no-header --label 1", "criteo/train_900.tsv", 900},
      {"libffm/small_train.txt --model deepfm", "libffm/small_test.txt", 200}};
  for (const auto& [train, other, rows] : files) {
    succeed("train data/" + train + " --epochs 1 --out model");
    EXPECT_EQ(predictions("model", "data/" + other).size(), rows);
  }
}

}  // namespace
}  // namespace lacuna::test

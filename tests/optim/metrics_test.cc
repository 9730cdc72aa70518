#include "tests/support/support.h"

namespace lacuna::test {
namespace {

TEST(Metrics, AucIsTheWeightedShareOfRightlyOrderedPairsWithTiesAsHalf) {
  std::mt19937 random(4);
  Floats scores;
  Floats labels;
  Floats weights;
  for (int i = 0; i < 200; ++i) {
    labels.push_back(static_cast<float>(random() % 2));
    scores.push_back(static_cast<float>(random() % 8) + labels.back());
    weights.push_back(static_cast<float>(random() % 4));
  }
  double right = 0;
  double pairs = 0;
  for (size_t i = 0; i < scores.size(); ++i) {
    for (size_t j = 0; j < scores.size(); ++j) {
      const double weight = labels[i] > labels[j] ? weights[i] * weights[j] : 0;
      right += weight * (scores[i] > scores[j] ? 1 : scores[i] == scores[j] ? 0.5 : 0);
      pairs += weight;
    }
  }
  EXPECT_DOUBLE_EQ(metrics::auc(scores, labels, weights), right / pairs);
  EXPECT_DOUBLE_EQ(metrics::auc(Floats{0.1F, 0.4F, 0.35F, 0.8F}, Floats{0, 0, 1, 1}), 0.75);
}

TEST(Metrics, AveragePrecisionTakesTiedExamplesTogether) {
  const Floats scores{2, 0.5, 0.5, 0.5, -1, -1, 0, 3, -2, 1};
  const Floats labels{1, 0, 1, 1, 0, 1, 0, 0, 0, 1};
  // From scikit-learn's average_precision_score.
  EXPECT_NEAR(metrics::average_precision(scores, labels, Floats{1, 2, 0.5, 3, 1, 2, 4, 0.25, 1, 0}), 0.6275058275,
              1e-9);
}

TEST(Metrics, LogLossAndRmseMatchWorkedExamples) {
  EXPECT_DOUBLE_EQ(metrics::log_loss(Floats{0.5, 0.75}, Floats{1, 0}), std::log(8.0) / 2);
  EXPECT_NEAR(metrics::log_loss(Floats{0}, Floats{1}), 7 * std::log(10.0), 1e-9);
  EXPECT_DOUBLE_EQ(metrics::rmse(Floats{1, 7}, Floats{0, 0}), 5);
  EXPECT_DOUBLE_EQ(metrics::rmse(Floats{1, 5}, Floats{0, 0}, Floats{2, 1}), 3);
}

TEST(Metrics, RankingMeasuresCountAnItemOnce) {
  const Ints ranked{5, 9, 9, 2, 7};
  EXPECT_DOUBLE_EQ(metrics::recall_at_k(ranked, Ints{9, 7, 9}, 3), 0.5);
  EXPECT_DOUBLE_EQ(metrics::recall_at_k(ranked, Ints{9, 7}, 100), 1);
  EXPECT_DOUBLE_EQ(metrics::ndcg_at_k(ranked, Ints{9, 7}, 3), (1 / std::log2(3)) / (1 + 1 / std::log2(3)));
  EXPECT_DOUBLE_EQ(metrics::ndcg_at_k(ranked, Ints{5, 1}, 1, Floats{1, 4}), 0.25);
}

TEST(Metrics, RefuseWhatIsUndefined) {
  EXPECT_ERROR(metrics::auc(Floats{1, 2}, Floats{1, 1}), "both a positive and a negative");
  EXPECT_ERROR(metrics::auc(Floats{1, 2}, Floats{1, -1}), "labels[1] is -1, not 0 or 1");
  EXPECT_ERROR(metrics::auc(Floats{kNan, 2}, Floats{1, 0}), "predictions[0] is nan");
  EXPECT_ERROR(metrics::log_loss(Floats{2}, Floats{1}), "take the sigmoid");
  EXPECT_ERROR(metrics::rmse(Floats{1}, Floats{1, 2}), "1 predictions, 2 labels");
  EXPECT_ERROR(metrics::rmse({}, {}), "no examples");
  EXPECT_ERROR(metrics::recall_at_k(Ints{1}, {}, 1), "no relevant items");
}

}  // namespace
}  // namespace lacuna::test

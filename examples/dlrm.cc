// A click model in the style of DLRM: a vector for each column, one more from the numbers, the dot products of all
// pairs, and a perceptron on top.
//
//   dlrm train clicks.csv --label clicked --test later.csv --graph dlrm.svg      alone or under mpirun
#include <lacuna/lacuna.h>

using namespace lacuna;

namespace {

constexpr int64_t kWidth = 16;

Dense perceptron(const std::string& name, Dense x, const std::vector<int64_t>& units) {
  const NameScope scope(x.graph(), name);
  for (size_t i = 0; i < units.size(); ++i)
    x = dense("layer_" + std::to_string(i + 1), x, units[i], {Activation::RELU});
  return x;
}

void define(models::Network& net) {
  std::vector<Dense> fields, numbers;
  for (const std::string& column : net.columns()) fields.push_back(net.embed(column, kWidth));
  for (const std::string& column : net.schema().number_columns()) {
    // Amounts have long tails.
    Dense x = net.number(column);
    numbers.push_back(log(1 + relu(x)) - log(1 + relu(-x)));
  }
  if (!numbers.empty()) fields.push_back(perceptron("bottom", concat(numbers, 1), {32, kWidth}));

  Dense all = concat(fields, 1);
  Dense matrix = reshape(all, {Dim::batch(), std::ssize(fields), kWidth});
  Dense pairs = reshape(matmul(matrix, matrix, {.transpose_b = true}), {Dim::batch(), -1});
  net.predict(dense("output", perceptron("top", concat({all, pairs}, 1), {64, 32}), 1));
}

}  // namespace

int main(int argc, char** argv) { return models::run_command(argc, argv, define); }

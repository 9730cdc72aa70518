// A click model in the style of DLRM: a vector for each column, one more from the numbers, the dot products of all
// pairs, and a perceptron on top.
//
//   dlrm train clicks.csv --label clicked --test later.csv --graph dlrm.svg      alone or under mpirun
#include <lacuna/lacuna.h>

using namespace lacuna;

namespace {

constexpr int64_t kWidth = 16;

void define(models::Network& net) {
  std::vector<Dense> fields, numbers;
  for (const std::string& column : net.columns()) fields.push_back(net.embed(column, kWidth));
  for (const std::string& column : net.schema().number_columns()) {
    // Amounts have long tails.
    Dense x = net.number(column);
    numbers.push_back(log(1 + relu(x)) - log(1 + relu(-x)));
  }
  if (!numbers.empty())
    fields.push_back(nn::perceptron("bottom", concat(numbers, 1), {32, kWidth}, {.last_activation = Activation::RELU}));
  net.predict(nn::perceptron("top", concat({concat(fields, 1), nn::field_pairs(fields)}, 1), {64, 32, 1}));
}

}  // namespace

int main(int argc, char** argv) { return models::run_command(argc, argv, define); }

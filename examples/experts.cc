// Two tasks from one mixture of experts (MMoE): whether a bank's client subscribes, and how long the call takes. Each
// task has a gate of its own over the shared experts. The columns are those of UCI's Bank Marketing data.
//
//   experts train bank.csv --validation later.csv --out model.safetensors
//   lacuna predict model.safetensors new.csv
#include <lacuna/lacuna.h>

using namespace lacuna;

namespace {

constexpr int64_t kExperts = 4, kUnits = 32;

/// Mixes the experts, which are [batch, kExperts, kUnits], by a gate that reads `x`.
Dense tower(const std::string& task, Dense x, Dense experts) {
  const NameScope scope(x.graph(), task);
  Dense gate = softmax(dense("gate", x, kExperts));
  Dense mixed = sum(expand_dims(gate, 2) * experts, 1);
  return dense("output", dense("hidden", mixed, 16, {Activation::RELU}), 1);
}

void define(models::Network& net) {
  std::vector<Dense> parts;
  for (const std::string& column : net.columns()) parts.push_back(net.embed(column, 8));
  Dense x = concat(parts, 1);
  Dense experts = reshape(dense("experts", x, kExperts * kUnits, {Activation::RELU}), {Dim::batch(), kExperts, kUnits});
  net.predict("y", tower("subscribes", x, experts));
  net.predict("duration", tower("duration", x, experts), {.task = io::Task::REGRESSION, .weight = 0.2});
}

}  // namespace

int main(int argc, char** argv) { return models::run_command(argc, argv, define); }

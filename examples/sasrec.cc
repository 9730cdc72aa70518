// SASRec, which reads each user's items in order and learns the next. The log has the columns user, item and time.
//
//   sasrec train log.csv --test later.csv --out model.safetensors      alone or under mpirun
//   sasrec recommend model.safetensors --history visits.csv
#include <lacuna/lacuna.h>

using namespace lacuna;

namespace {

constexpr int64_t kWidth = 64;
constexpr int64_t kLength = 50;

Dense block(const std::string& name, Dense x) {
  const NameScope scope(x.graph(), name);
  x = x + dropout(nn::self_attention("attention", layer_norm("norm_1", x), {.heads = 2, .causal = true}), 0.5);
  return x + dropout(nn::perceptron("mix", layer_norm("norm_2", x), {4 * kWidth, kWidth}), 0.5);
}

void define(models::Network& net) {
  Dense items = net.embed("item", kWidth);
  Bags history = net.history({.last = kLength});
  Table places = net.graph().table("places", kLength, kWidth, init::normal(0.03));

  // From here on there is a row for each item of each history, and no padding.
  Dense x = gather(items, ragged::ids(history)) + lookup(places, ragged::positions(history));
  x = block("second", block("first", dropout(layer_norm("first_norm", x), 0.5)));
  net.rank(layer_norm("last_norm", x), items);
}

}  // namespace

int main(int argc, char** argv) {
  return models::run_command(argc, argv, define,
                             {.schema = {.task = io::Task::RANKING}, .user = "user", .item = "item", .time = "time"});
}

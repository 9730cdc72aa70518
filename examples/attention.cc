// A click model that attends to what the user saw before. The file has the columns clicked, item and history, as in the
// row 1,40,12|7|31.
//
//   attention train log.csv --test later.csv --out model.safetensors
#include <lacuna/lacuna.h>

using namespace lacuna;

namespace {

void define(models::Network& net) {
  net.share({"item", "history"});
  Bags history = net.sequence("history", {.last = 30});
  Dense target = net.embed("item", 16);
  Dense interest = nn::target_attention("attention", target, net.embed("history", history, 16));
  net.predict("clicked", nn::perceptron("top", concat({interest, target, interest * target}, 1), {32, 1}));
}

}  // namespace

int main(int argc, char** argv) { return models::run_command(argc, argv, define); }

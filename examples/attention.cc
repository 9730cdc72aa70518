// A click model that attends to what the user saw before. The file has the columns clicked, item and history, as in the
// row 1,40,12|7|31.
//
//   attention train log.csv --test later.csv --out model.safetensors
#include <lacuna/lacuna.h>

using namespace lacuna;

namespace {

void define(models::Network& net) {
  net.share({"item", "history"});
  Ids recent = last_ids(net.bags("history"), 30);
  Dense seen = lookup(net.table("history", 16), recent, {.padding_id = io::kUnseen});
  Dense target = net.embed("item", 16);

  Dense query = broadcast_to(expand_dims(target, 1), seen.shape());
  Dense hidden = dense("hidden", concat({seen, query, seen * query}, -1), 32, {Activation::RELU});
  Dense weights = softmax(squeeze(dense("score", hidden, 1), -1), {.mask = not_equal(recent, io::kUnseen)});
  Dense interest = sum(expand_dims(weights, -1) * seen, 1);
  Dense top = dense("top", concat({interest, target, interest * target}, 1), 32, {Activation::RELU});
  net.predict("clicked", dense("output", top, 1));
}

}  // namespace

int main(int argc, char** argv) { return models::run_command(argc, argv, define); }

// The command, with defaults of its own. If OWN_MODEL is set, it also has a definition.
#include <lacuna/lacuna.h>

#include <cstdlib>

using namespace lacuna;

namespace {

void three_outputs(models::Network& net) {
  const Dense ad = net.embed("ad", 2);
  net.predict(dense("click", ad, 1));
  net.predict("device", dense("device", ad, net.width("device")), {.task = io::Task::MULTICLASS});
  net.output("ad, embedded", ad);
}

}  // namespace

int main(int argc, char** argv) {
  models::Definition define;
  if (std::getenv("OWN_MODEL") != nullptr) define = three_outputs;
  return models::run_command(argc, argv, define,
                             {.schema = {.label = "clicked", .ignore = {"user", "site"}, .cross = true},
                              .optimizer = models::OptimizerType::FTRL,
                              .learning_rate = 0.5,
                              .epochs = 2,
                              .seed = 7,
                              .checkpoint_every = 1000});
}

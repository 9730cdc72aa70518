// A training loop of your own, which also runs under mpirun. It draws its step as step.svg.
#include <lacuna/lacuna.h>

#include <iostream>

using namespace lacuna;

int main() {
  Graph graph;
  Ids user = graph.ids("user"), item = graph.ids("item");
  Dense rating = graph.input("rating");
  Table users = graph.table("users", 1'000'000, 32, init::normal(0.05));
  Table items = graph.table("items", 100'000, 32, init::normal(0.05));
  Dense loss = squared_loss(dot(lookup(users, user), lookup(items, item)), rating);
  Update update = optim::Adagrad({.learning_rate = 0.1}).minimize(loss);

  distributed::World world;
  Runtime runtime(graph, {.seed = 1});
  runtime.use(distributed::allreduce(world));  // under mpirun, the ranks share each batch
  Step step = runtime.compile({loss}, update);

  const std::vector<int64_t> who{7, 7, 420'000}, what{3, 9, 3};
  const std::vector<float> stars{5, 1, 4};
  Result result;
  for (int i = 0; i < 100; ++i) result = step({{user, who}, {item, what}, {rating, stars}});
  if (world.rank() != 0) return 0;
  std::cout << "loss " << result.scalar(loss) << '\n';
  io::save_picture(step.graph(), "step.svg");
}

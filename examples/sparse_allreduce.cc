// Each rank has the gradient of a table with a billion rows, as IndexedSlices. The ranks sum them, and only the rows
// that were touched travel.
//
//   mpirun -np 2 sparse_allreduce
#include <lacuna/lacuna.h>

#include <iostream>

using namespace lacuna;

int main() {
  const distributed::World world;
  SlicesTensor slices = world.rank() % 2 == 0
                            ? SlicesTensor{.indices = {3, 999'999'999, 3}, .values = {{3, 2}, {1, 2, 3, 4, 5, 6}}}
                            : SlicesTensor{.indices = {70, 3}, .values = {{2, 2}, {10, 20, 30, 40}}};
  distributed::sparse_allreduce(world, slices);

  // Every rank now has the same rows, each once.
  if (world.rank() != 0) return 0;
  std::cout << "the sum of " << world.size() << " ranks' slices:\n";
  for (size_t i = 0; i < slices.indices.size(); ++i)
    std::cout << "row " << slices.indices[i] << ": " << slices.values.values[2 * i] << ' '
              << slices.values.values[2 * i + 1] << '\n';
  std::cout << "sent " << world.statistics().bytes_sent << " bytes\n";
}

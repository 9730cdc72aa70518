// `lacuna graph`: a picture of a training step.
#include <lacuna/models/drawing.h>

#include "commands.h"
#include "console.h"

namespace lacuna::cli {

void draw_graph(const models::DrawOptions& options) {
  const std::string dot = models::draw(options);
  if (options.out.empty()) print_result(dot);
}

}  // namespace lacuna::cli

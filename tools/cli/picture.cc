#include "tools/cli/picture.h"

#include <fmt/format.h>
#include <gvc.h>
#include <lacuna/graph/print.h>

#include <filesystem>
#include <memory>

#include "io/file.h"
#include "io/text.h"

namespace lacuna::cli {
namespace {

std::string render(const std::string& dot, const std::string& format, const std::string& path) {
  const auto check = [&](bool succeeded, std::string_view action) {
    if (!succeeded)
      throw Error(fmt::format("{}: Graphviz could not {}; is the graphviz package installed?", path, action));
  };
  const std::unique_ptr<GVC_t, decltype(&gvFreeContext)> context(gvContext(), gvFreeContext);
  const auto close_graph = [&](Agraph_t* graph) {
    gvFreeLayout(context.get(), graph);
    agclose(graph);
  };
  const std::unique_ptr<Agraph_t, decltype(close_graph)> graph(agmemread(dot.c_str()), close_graph);
  check(graph != nullptr && gvLayout(context.get(), graph.get(), "dot") == 0, "lay the graph out");
  char* bytes = nullptr;
  unsigned size = 0;
  const int status = gvRenderData(context.get(), graph.get(), format.c_str(), &bytes, &size);
  const std::unique_ptr<char, decltype(&gvFreeRenderData)> owner(bytes, gvFreeRenderData);
  check(status == 0, "draw " + format);
  return {bytes, size};
}

}  // namespace

std::optional<std::string> picture_format(const std::string& path) {
  const std::string ending = std::filesystem::path(path).extension();
  for (const std::string_view known : {".svg", ".png", ".dot"}) {
    if (io::is_one_of(ending, {known})) return std::string(known.substr(1));
  }
  return std::nullopt;
}

void write_picture(const std::string& path, const Graph& graph) {
  const std::string format = picture_format(path).value();
  const std::string dot = to_dot(graph);
  io::AtomicFile file(path);
  file.write(format == "dot" ? dot : render(dot, format, path));
  file.commit();
}

}  // namespace lacuna::cli

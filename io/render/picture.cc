#include <fmt/format.h>
#include <gvc.h>
#include <lacuna/io/picture.h>

#include <memory>
#include <mutex>

#include "graph/picture/diagram.h"
#include "graph/system/fork.h"
#include "io/file.h"
#include "io/render/picture_format.h"

namespace lacuna::io {
namespace {

/// In rows crossed. Laying out takes more than quadratic time: at the limit, up to 15 seconds.
constexpr int64_t kLongestArrows = 8000;
constexpr int64_t kLongestArrowsWithCare = 2000;

/// The value is also the default, which frames inherit: dot cannot lay out a frame whose limits are empty.
void set_attribute(Agraph_t* graph, std::string name, std::string value) {
  agsafeset(graph, name.data(), value.data(), value.data());
}

/// Graphviz counts a picture's bytes in an `unsigned` before version 13, and in a `size_t` since.
template <class Context, class Format, class Size>
Size size_type_of(int (*render_data)(Context, Agraph_t*, Format, char**, Size*));

std::string render(const detail::Diagram& diagram, const std::string& format, const std::string& path) {
  const int64_t length = detail::length_of_arrows(diagram);
  if (length > kLongestArrows) {
    throw Error(
        fmt::format("{}: too large to draw: its arrows cross {} rows in all, and the limit is {}; collapse some "
                    "NameScopes, or write .dot or .txt",
                    path, length, kLongestArrows));
  }
  const std::string dot = detail::to_dot(diagram, true);
  const auto check = [&](bool succeeded, std::string_view action) {
    if (!succeeded) throw Error(fmt::format("{}: Graphviz could not {}; a .dot file needs no Graphviz", path, action));
  };
  // Graphviz keeps its state in globals.
  static std::mutex one_at_a_time;
  const detail::NoFork no_fork;
  const std::lock_guard lock(one_at_a_time);
  // Never freed: the Pango plugin goes on reading the last font's name, which the context owns.
  static GVC_t* const context = gvContext();
  const auto close_graph = [&](Agraph_t* graph) {
    gvFreeLayout(context, graph);
    agclose(graph);
  };
  const std::unique_ptr<Agraph_t, decltype(close_graph)> graph(agmemread(dot.c_str()), close_graph);
  check(graph != nullptr, "read the graph");
  if (length > kLongestArrowsWithCare) {
    for (const char* const effort : {"nslimit", "nslimit1"}) set_attribute(graph.get(), effort, "1");
    set_attribute(graph.get(), "mclimit", "0.2");
    set_attribute(graph.get(), "splines", "line");
  }
  // In inches: a larger drawing is scaled down to 9,600 pixels a side.
  if (format == "png") set_attribute(graph.get(), "size", "100,100");
  check(gvLayout(context, graph.get(), "dot") == 0, "lay the graph out");
  char* bytes = nullptr;
  decltype(size_type_of(gvRenderData)) size = 0;
  const int status = gvRenderData(context, graph.get(), format.c_str(), &bytes, &size);
  const std::unique_ptr<char, decltype(&gvFreeRenderData)> owner(bytes, gvFreeRenderData);
  check(status == 0, "draw " + format);
  std::string picture(bytes, size);
  return format == "png" ? picture.insert(kPngHeaderBytes, kPngMark) : picture;
}

}  // namespace

void save_picture(const Graph& graph, const std::string& path, const PictureOptions& options) {
  const std::optional<std::string> format = picture_format(path);
  if (!format) throw Error(fmt::format("{}: {}", path, kPictureEndings));
  AtomicFile file(path, Output::PICTURE);
  file.write(format == "txt"   ? to_text(graph)
             : format == "dot" ? to_dot(graph, options)
                               : render(detail::picture_of(graph, options), *format, path));
  file.commit();
}

}  // namespace lacuna::io

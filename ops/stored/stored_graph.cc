// A stored graph is a line that says what follows, and then a line for each node.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <lacuna/ops/stored_graph.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <set>
#include <utility>

#include "graph/marker.h"
#include "graph/settings.h"
#include "graph/system/fork.h"
#include "ops/stored/records.h"
#include "ops/stored/registry.h"
#include "ops/stored/sources.h"

namespace lacuna {
namespace detail {
namespace {

constexpr int64_t kGraphFormat = 1;
constexpr int64_t kMostStoredNodes = 1'000'000;

/// A node points at the names of its file and its function, and passes copy those pointers into graphs that may outlive
/// the loaded one. So each distinct name is kept for the life of the process, as a compiled one is.
const char* as_literal(const std::string& name) {
  static std::mutex mutex;
  static auto& names = *new std::set<std::string>;
  const NoFork no_fork;
  const std::scoped_lock lock(mutex);
  return names.insert(name).first->c_str();
}

struct GraphHeader {
  OpSettings version_field() { return {{"lacuna_graph", &version}}; }
  OpSettings other_fields() { return {{"nodes", &nodes}, {"roots", &roots}}; }

  int64_t version = kGraphFormat;
  int64_t nodes = 0;
  std::vector<int64_t> roots{};
};

/// What a line says of a node, besides its scope and its op's settings. Nodes are numbered from 0.
struct NodeFields {
  OpSettings fields() {
    static constexpr std::array<std::string_view, 5> kPhases{"", "backward", "aggregation", "communication", "update"};
    return {{"name", &name}, {"op", &op},     {"inputs", &inputs},   {"update", &update},
            {"file", &file}, {"line", &line}, {"part_of", &part_of}, {"phase", OpSetting::Choice(&phase, kPhases)}};
  }

  std::string name{};
  std::string op{};
  std::vector<int64_t> inputs{};
  /// See ByMode.
  std::optional<int64_t> update{};
  std::string file{};
  int line = 0;
  std::string part_of{};
  Phase phase = Phase::FORWARD;
};

NodeId update_of(const Node& node) { return node.op_as<ByMode>() != nullptr ? node.op_as<ByMode>()->update : kNoNode; }

std::string stored_name(const Node& node) {
  if (node.op_as<Placeholder>() != nullptr) return std::string(StoredFeed::kOp);
  if (node.op_as<Variable>() != nullptr) return std::string(StoredVariable::kOp);
  if (const StoredOp* const op = find_stored_op(*node.op)) return op->name;
  const bool is_custom = node.op_as<Builtin>() == nullptr;
  throw Error(located(node, fmt::format(R"(op "{}" of node "{}" cannot be stored; {})", node.op->name(), node.name,
                                        is_custom ? "call register_op first"
                                                  : "store the forward pass, and differentiate the loaded graph")));
}

/// `numbers` has each node's number in the file.
std::string write_node(const Node& node, const std::vector<int64_t>& numbers) {
  // The folder says nothing to a reader, and would make the bytes depend on where the program was built.
  const std::string_view path = node.where.file;
  NodeFields line{.name = node.name,
                  .op = stored_name(node),
                  .file = std::string(path.substr(path.find_last_of('/') + 1)),
                  .line = node.where.line,
                  .part_of = std::string(node.part_of),
                  .phase = node.phase};
  for (const NodeId input : node.inputs) line.inputs.push_back(numbers[input]);
  if (update_of(node) != kNoNode) line.update = numbers[update_of(node)];
  const auto write = [&](const OpSettings& settings) {
    return write_record(line.fields(), node.scope ? *node.scope : std::vector<std::string>(), settings);
  };
  if (line.op == StoredFeed::kOp) return write(StoredFeed::of(node).settings());
  if (line.op != StoredVariable::kOp) return write(settings_of(*node.op));
  StoredVariable variable = StoredVariable::of(node);
  return write(joined(variable.settings(), variable.further_settings()));
}

class GraphReader {
 public:
  GraphReader(std::string_view bytes, const LoadGraphOptions& options) : rest_(bytes), options_(options) {}

  LoadedGraph read() {
    GraphHeader header;
    Record record(next_line());
    record.read(header.version_field());
    if (header.version != kGraphFormat)
      throw Error(
          fmt::format("it has format {}, and this version of Lacuna reads format {}", header.version, kGraphFormat));
    record.read(header.other_fields());
    record.finish();
    if (header.nodes > kMostStoredNodes)
      throw Error(fmt::format("{} nodes are past the limit of {}", header.nodes, kMostStoredNodes));
    while (!rest_.empty() && nodes_.size() < header.nodes) read_node();
    line_number_ = 1;
    if (!rest_.empty() || nodes_.size() != header.nodes)
      throw Error(fmt::format("it announces {} nodes, but {} follow", header.nodes, rest_.empty() ? "fewer" : "more"));
    LoadedGraph loaded{graph_, {}};
    for (const int64_t root : header.roots) loaded.roots.push_back(Access::value(graph_, value_number(root)));
    return loaded;
  }

  int64_t line_number() const { return line_number_; }

 private:
  std::string_view next_line() {
    ++line_number_;
    const size_t end = rest_.find('\n');
    if (end == std::string_view::npos) throw Error("it is cut short");
    return std::exchange(rest_, rest_.substr(end + 1)).substr(0, end);
  }

  NodeId node_number(int64_t number, bool of_update) const {
    if (number < 0 || number >= nodes_.size()) throw Error(fmt::format("no node has the number {} yet", number));
    const auto id = static_cast<NodeId>(number);
    if ((nodes_[id].type.kind == Kind::UPDATE) != of_update)
      throw Error(fmt::format("node {} is {} update", number, of_update ? "not an" : "an"));
    return id;
  }
  NodeId value_number(int64_t number) const { return node_number(number, false); }

  void read_node() {
    Record record(next_line());
    NodeFields line;
    record.read(line.fields());
    if (line.name.empty() || nodes_.has_name(line.name))
      throw Error(fmt::format("the name \"{}\" is empty or taken", line.name));
    const std::vector<std::string> scope = record.read_scope();
    const ContextGuard context(graph_, {.scope = scope.empty() ? nullptr : std::make_shared<Scope::element_type>(scope),
                                        .phase = line.phase,
                                        .where = SourceLocation({}, as_literal(line.file), line.line),
                                        .part_of = as_literal(line.part_of)});
    if (line.op == StoredFeed::kOp || line.op == StoredVariable::kOp) {
      if (!line.inputs.empty() || line.update) throw Error(fmt::format("a {} has no inputs", line.op));
      if (!scope.empty() && !line.name.starts_with(fmt::format("{}/", fmt::join(scope, "/"))))
        throw Error(fmt::format("the name \"{}\" does not start with its scope", line.name));
      add_source(line, record);
    } else {
      add_op(line, record);
    }
    require_simple(nodes_[nodes_.size() - 1].type.shape);
  }

  void add_source(const NodeFields& line, Record& record) {
    if (line.op == StoredFeed::kOp) {
      StoredFeed feed;
      record.read_settings(feed.settings());
      record.finish();
      feed.add_to(graph_, line.name);
      return;
    }
    StoredVariable variable;
    record.read_settings(variable.settings());
    record.read_settings(variable.further_settings());
    record.finish();
    variable.add_to(graph_, line.name, options_);
  }

  void add_op(const NodeFields& line, Record& record) {
    const StoredOp* const stored = find_stored_op(line.op);
    if (stored == nullptr && line.op.starts_with(kCustomOp)) {
      throw Error(fmt::format("this program lacks the op \"{}\"; a program that has it must call register_op",
                              line.op.substr(kCustomOp.size())));
    }
    if (stored == nullptr) throw Error(fmt::format("the op \"{}\" is not known to this version of Lacuna", line.op));
    if (line.inputs.size() < stored->inputs.least || line.inputs.size() > stored->inputs.most)
      throw Error(fmt::format("{} cannot take {} inputs", line.op, line.inputs.size()));

    const std::shared_ptr<Op> op = stored->make();
    record.read_settings(op->settings());
    record.finish();
    if (line.update) {
      auto* const choice = dynamic_cast<ByMode*>(op.get());
      if (choice == nullptr) throw Error(fmt::format("{} cannot have an update", line.op));
      choice->update = node_number(*line.update, true);
    }
    Node node{.op = op, .name = line.name, .where = *nodes_.context.where, .part_of = nodes_.context.part_of};
    for (const int64_t input : line.inputs) node.inputs.push_back(value_number(input));
    Inference in(nodes_, node);
    // The passes know an optimizer's nodes and a strategy's by their phase.
    const auto is_table = [&](NodeId input) { return nodes_[input].type.kind == Kind::TABLE; };
    if (line.phase == Phase::COMMUNICATION ||
        (line.phase == Phase::UPDATE && std::ranges::any_of(node.inputs, is_table)))
      in.fail("the node cannot have that phase");
    if (auto* const builtin = dynamic_cast<Builtin*>(op.get())) builtin->restore(in);
    nodes_.add(op, node.inputs, node.name, node.where);
  }

  std::string_view rest_;
  const LoadGraphOptions& options_;
  Graph graph_;
  Nodes& nodes_ = Access::nodes(graph_);
  int64_t line_number_ = 0;
};

}  // namespace
}  // namespace detail

std::string save_graph(const std::vector<Value>& roots) {
  using detail::NodeId;
  const detail::Nodes& nodes = detail::Access::nodes(detail::graph_of(roots, "save_graph", {}));
  std::vector<bool> needed(nodes.size());
  for (const Value& root : roots) needed[detail::Access::id(root)] = true;
  for (NodeId id = nodes.size() - 1; id >= 0; --id) {
    if (!needed[id]) continue;
    for (const NodeId input : nodes[id].inputs) needed[input] = true;
    if (const NodeId update = detail::update_of(nodes[id]); update != detail::kNoNode) needed[update] = true;
  }

  detail::GraphHeader header;
  std::vector<int64_t> numbers(nodes.size());
  std::string lines;
  for (NodeId id = 0; id < nodes.size(); ++id) {
    if (!needed[id]) continue;
    numbers[id] = header.nodes++;
    lines += detail::write_node(nodes[id], numbers);
  }
  for (const Value& root : roots) header.roots.push_back(numbers[detail::Access::id(root)]);
  std::string bytes = detail::write_record(detail::joined(header.version_field(), header.other_fields())) + lines;
  // A graph that is past one of the reader's limits is refused now, and not when it is needed.
  load_graph(bytes);
  return bytes;
}

LoadedGraph load_graph(std::string_view bytes, const LoadGraphOptions& options) {
  if (bytes.size() > kMostGraphBytes)
    throw Error(fmt::format("a stored graph of {} bytes is past the limit of 256 MiB", bytes.size()));
  detail::GraphReader reader(bytes, options);
  try {
    return reader.read();
  } catch (const Error& error) {
    throw Error(fmt::format("line {} of the stored graph: {}", reader.line_number(), error.what()));
  }
}

}  // namespace lacuna

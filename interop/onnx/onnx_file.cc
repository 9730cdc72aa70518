// The only source that uses protobuf.
#include "interop/onnx/onnx_file.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>
#include <onnx/onnx_pb.h>

#include <algorithm>
#include <filesystem>
#include <random>

#include "graph/dim_algebra.h"
#include "interop/onnx/utf8.h"
#include "io/file.h"

namespace lacuna::interop {
namespace {

namespace fs = std::filesystem;

/// A smaller tensor always stays in the model, where shape inference can read it.
constexpr int64_t kLeastExternalBytes = 1024;
/// Lets a reader map each tensor of the data file.
constexpr int64_t kDataAlignment = 4096;
constexpr size_t kTagDigits = 16;

struct ElementInfo {
  std::string_view name;
  int64_t bytes;
};

ElementInfo info_of(Element element) {
  switch (element) {
    case Element::FLOAT32: return {"float32", 4};
    case Element::UINT8: return {"uint8", 1};
    case Element::INT64: return {"int64", 8};
    case Element::BOOL: return {"bool", 1};
    case Element::FLOAT64: return {"float64", 8};
    case Element::BFLOAT16: return {"bfloat16", 2};
    case Element::STRING: break;
  }
  return {"string", 0};
}

int64_t size_in_bytes(const OnnxGraph::Initializer& tensor) {
  return detail::element_count(tensor.shape) * info_of(tensor.element).bytes;
}

OnnxSummary::Port declare(const OnnxGraph::Port& port, onnx::ValueInfoProto& declared) {
  declared.set_name(port.name);
  declared.set_doc_string(as_utf8(port.meaning));
  onnx::TypeProto::Tensor& type = *declared.mutable_type()->mutable_tensor_type();
  type.set_elem_type(static_cast<int32_t>(port.element));
  onnx::TensorShapeProto& shape = *type.mutable_shape();
  for (const Dim& dim : port.shape) {
    onnx::TensorShapeProto::Dimension& axis = *shape.add_dim();
    dim.is_constant() ? axis.set_dim_value(dim.value()) : axis.set_dim_param(as_utf8(to_string(dim)));
  }
  return {port.name, std::string(info_of(port.element).name) + as_utf8(to_string(port.shape)), declared.doc_string()};
}

void move_operator(OnnxGraph::Operator& op, onnx::NodeProto& node) {
  node.set_op_type(op.type);
  node.set_name(op.outputs[0]);
  if (op.type == "LabelEncoder") node.set_domain("ai.onnx.ml");
  for (const Name& name : op.inputs) node.add_input(name);
  for (const Name& name : op.outputs) node.add_output(name);
  for (auto& [name, value] : op.attributes) {
    onnx::AttributeProto& attribute = *node.add_attribute();
    attribute.set_name(name);
    if (const auto* integer = std::get_if<int64_t>(&value)) {
      attribute.set_type(onnx::AttributeProto::INT);
      attribute.set_i(*integer);
    } else if (const auto* text = std::get_if<std::string>(&value)) {
      attribute.set_type(onnx::AttributeProto::STRING);
      attribute.set_s(*text);
    } else if (const auto* integers = std::get_if<Integers>(&value)) {
      attribute.set_type(onnx::AttributeProto::INTS);
      attribute.mutable_ints()->Add(integers->begin(), integers->end());
    } else {
      attribute.set_type(onnx::AttributeProto::STRINGS);
      for (std::string& each : std::get<Texts>(value)) attribute.add_strings(std::move(each));
    }
  }
  op.attributes.clear();
}

/// Everything but the initializers' values.
onnx::ModelProto skeleton_of(OnnxGraph& graph, OnnxSummary& summary) {
  onnx::ModelProto model;
  model.set_ir_version(8);
  model.set_producer_name("lacuna");
  model.set_producer_version(LACUNA_VERSION);
  model.add_opset_import()->set_version(17);
  if (std::ranges::count(graph.operators, "LabelEncoder", &OnnxGraph::Operator::type) > 0) {
    onnx::OperatorSetIdProto& machine_learning = *model.add_opset_import();
    machine_learning.set_domain("ai.onnx.ml");
    machine_learning.set_version(2);
  }
  onnx::GraphProto& body = *model.mutable_graph();
  body.set_name("lacuna");
  for (const OnnxGraph::Port& port : graph.inputs) summary.inputs.push_back(declare(port, *body.add_input()));
  for (const OnnxGraph::Port& port : graph.outputs) summary.outputs.push_back(declare(port, *body.add_output()));
  for (OnnxGraph::Operator& op : graph.operators) move_operator(op, *body.add_node());
  for (const OnnxGraph::Initializer& initializer : graph.initializers) {
    onnx::TensorProto& tensor = *body.add_initializer();
    tensor.set_name(initializer.name);
    tensor.set_data_type(static_cast<int32_t>(initializer.element));
    for (const int64_t length : initializer.shape) tensor.add_dims(length);
  }
  return model;
}

/// A file of external data. Its name is the model's, then a random tag, then ".data". If the model's path is a link,
/// the file lies beside the link's target.
class DataFile {
 public:
  explicit DataFile(const std::string& model)
      : file_(fmt::format("{}{:0{}x}.data", start_of(model).native(), tag(), kTagDigits), io::Output::UNIQUELY_NAMED) {}

  static std::vector<fs::path> all_of(const std::string& model) {
    const fs::path start = start_of(model);
    const std::string prefix = start.filename();
    std::vector<fs::path> found;
    std::error_code ignored;
    for (const fs::path& path : fs::directory_iterator(fs::absolute(start).parent_path(), ignored)) {
      const std::string stem = path.stem();
      if (path.extension() == ".data" && stem.starts_with(prefix) && stem.size() == prefix.size() + kTagDigits &&
          stem.find_first_not_of("0123456789abcdef", prefix.size()) == std::string::npos)
        found.push_back(path);
    }
    return found;
  }

  void append(const OnnxGraph::Initializer& initializer, onnx::TensorProto& tensor) {
    const std::string gap((kDataAlignment - size_ % kDataAlignment) % kDataAlignment, '\0');
    file_.write(gap);
    size_ += std::ssize(gap);
    const auto note = [&](const char* key, const std::string& value) {
      onnx::StringStringEntryProto& entry = *tensor.add_external_data();
      entry.set_key(key);
      entry.set_value(value);
    };
    tensor.set_data_location(onnx::TensorProto::EXTERNAL);
    note("location", fs::path(file_.path()).filename());
    note("offset", std::to_string(size_));
    note("length", std::to_string(size_in_bytes(initializer)));
    initializer.write([&](std::span<const std::byte> bytes) { file_.write(bytes); });
    size_ += size_in_bytes(initializer);
  }

  std::string commit() {
    file_.commit();
    return file_.path();
  }

 private:
  /// The path up to the tag.
  static fs::path start_of(const std::string& model) {
    std::error_code ignored;
    fs::path path = fs::is_symlink(model, ignored) ? io::write_target(model) : fs::path(model);
    return path.replace_filename(as_utf8(path.filename().native()) + '.');
  }

  static uint64_t tag() {
    std::random_device random;
    return uint64_t{random()} << 32 | random();
  }

  io::AtomicFile file_;
  int64_t size_ = 0;
};

/// Where a reader looks for a data file: beside the path that it was given, even if that path is a link.
fs::path seen_from(fs::path model, const fs::path& data) { return model.replace_filename(data.filename()); }

void embed(const OnnxGraph::Initializer& initializer, onnx::TensorProto& tensor) {
  std::string& raw = *tensor.mutable_raw_data();
  raw.reserve(size_in_bytes(initializer));
  initializer.write(
      [&](std::span<const std::byte> bytes) { raw.append(reinterpret_cast<const char*>(bytes.data()), bytes.size()); });
}

}  // namespace

OnnxSummary write_onnx(OnnxGraph graph, const std::string& path, int64_t most_bytes) {
  constexpr int64_t kMostFramingBytes = 16;
  graph.prune();
  OnnxSummary summary;
  onnx::ModelProto model = skeleton_of(graph, summary);
  auto bytes = static_cast<int64_t>(model.ByteSizeLong());
  for (const OnnxGraph::Initializer& each : graph.initializers) bytes += size_in_bytes(each) + kMostFramingBytes;

  io::AtomicFile file(path, io::Output::ONNX);
  const std::vector<fs::path> older_data = DataFile::all_of(path);
  std::optional<DataFile> data;
  if (bytes > most_bytes) {
    if (io::is_stream(path)) throw Error(path + ": an ONNX model past 2 GB is two files, so it cannot go into a pipe");
    data.emplace(path);
  }
  for (int i = 0; i < std::ssize(graph.initializers); ++i) {
    const OnnxGraph::Initializer& initializer = graph.initializers[i];
    onnx::TensorProto& tensor = *model.mutable_graph()->mutable_initializer(i);
    data&& size_in_bytes(initializer) >= kLeastExternalBytes ? data->append(initializer, tensor)
                                                             : embed(initializer, tensor);
  }
  if (model.ByteSizeLong() > kMostMessageBytes)
    throw Error(path +
                ": the vocabularies and keys take more than 2 GB, and ONNX can keep only weights in a data file");
  file.write(model.SerializeAsString());
  if (data) {
    summary.data_file = data->commit();
    // This does nothing unless the model's path is a link in another folder, which this process may write to.
    std::error_code ignored;
    fs::create_symlink(summary.data_file, seen_from(path, summary.data_file), ignored);
  }
  file.commit();
  for (const fs::path& older : older_data) {
    io::remove_file(older);
    io::remove_file(seen_from(path, older));
  }
  return summary;
}

std::string OnnxSummary::describe() const {
  size_t name_width = 0, type_width = 0;
  for (const auto* ports : {&inputs, &outputs}) {
    for (const Port& port : *ports) {
      name_width = std::max(name_width, port.name.size());
      type_width = std::max(type_width, port.type.size());
    }
  }
  std::string text;
  for (const auto* ports : {&inputs, &outputs}) {
    text += ports == &inputs ? "inputs:\n" : "outputs:\n";
    for (const Port& port : *ports) {
      text += fmt::format("  {:{}}  {:{}}  {}", port.name, name_width, port.type, type_width, port.meaning);
      text.erase(text.find_last_not_of(' ') + 1) += '\n';
    }
  }
  return data_file.empty() ? text : fmt::format("{}the weights are in {}; keep it beside the model\n", text, data_file);
}

}  // namespace lacuna::interop

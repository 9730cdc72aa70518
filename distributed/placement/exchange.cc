#include "distributed/placement/exchange.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "distributed/collectives/algorithms.h"
#include "distributed/collectives/collectives.h"
#include "distributed/placement/parcel.h"
#include "graph/runtime/frame.h"
#include "ops/simd/rows.h"

namespace lacuna::detail {
namespace {

/// An exchange's results. They belong to one compiled step, and their memory is kept between its calls.
struct Received {
  /// All the values of a dense sum, one after another, and where each starts.
  std::vector<float> bucket;
  std::vector<size_t> starts;
  /// Otherwise, one for each value. Gathered ids are in `indices`.
  std::vector<SlicesTensor> parts;
};

using Inputs = std::span<const Slot* const>;

/// Adds to an exchange's attributes how its messages are coded, if they are.
std::string with_coding(const std::string& attributes, const ExchangeContext& context) {
  const std::string& coding = context.world->coding();
  return attributes + (attributes.empty() || coding.empty() ? "" : ", ") + coding;
}

void sum_bucket(Link& link, Inputs inputs, bool average, Received& received) {
  std::vector<float>& bucket = received.bucket;
  bucket.clear();
  received.starts.clear();
  for (const Slot* input : inputs) {
    received.starts.push_back(bucket.size());
    bucket.insert(bucket.end(), input->floats, input->floats + input->size);
  }
  dense_allreduce(link, bucket);
  if (average) scale_floats(bucket.data(), 1 / static_cast<float>(link.size()), std::ssize(bucket), bucket.data());
}

template <class T>
void append_field(Reader& message, std::vector<T>& all) {
  const std::span<const T> values = message.take<T>(message.get<int64_t>());
  all.insert(all.end(), values.begin(), values.end());
}

void gather_examples(Link& link, Inputs inputs, Received& received) {
  Message& own = link.write();
  for (const Slot* input : inputs) {
    const int64_t ids = input->node->type.kind == Kind::IDS ? input->size : 0;
    own.put(ids);
    own.put_all<int64_t>(std::span(input->ints, ids));
    own.put(input->size - ids);
    own.put_all<float>(std::span(input->floats, input->size - ids));
  }
  link.allgather();
  std::vector<Reader> messages = link.read_all();
  for (SlicesTensor& part : received.parts) {
    part.indices.clear();
    part.values.values.clear();
    for (Reader& message : messages) {
      append_field(message, part.indices);
      append_field(message, part.values.values);
    }
  }
  finish_all(messages);
}

/// Its inputs are the values and then, if there is one, the exchange before it. Its own output is empty.
struct Exchange final : Builtin {
  Exchange(ExchangeKind what, std::shared_ptr<ExchangeContext> of_step, std::shared_ptr<Received> results)
      : kind(what), context(std::move(of_step)), received(std::move(results)) {}

  std::string_view name() const override {
    return kind == ExchangeKind::DENSE_SUM    ? "dense_allreduce"
           : kind == ExchangeKind::SPARSE_SUM ? "sparse_allreduce"
                                              : "allgather";
  }
  std::string attributes() const override { return with_coding(description(), *context); }
  std::string description() const {
    if (kind == ExchangeKind::EXAMPLES) return "";
    std::string text = averages() ? "average" : "sum";
    if (kind == ExchangeKind::DENSE_SUM) return text;
    const bool halves = context->options.wire_format == distributed::WireFormat::BFLOAT16;
    return fmt::format("{}, {}{}", text, name_of(context->options.algorithm), halves ? ", bfloat16" : "");
  }
  Type infer(Inference& /*in*/) const override { return Type::dense({0}); }
  bool equals(const Op& /*other*/) const override { return false; }
  bool is_random() const override { return true; }
  bool is_collective() const override { return true; }

  void run(Kernel& kernel) const override {
    const Inputs inputs = frame_of(kernel).inputs.first(received->parts.size());
    WorldState& world = *context->world;
    world.link().run(context->signature, [&](Link& link) {
      if (kind == ExchangeKind::DENSE_SUM) return sum_bucket(link, inputs, averages(), *received);
      if (kind == ExchangeKind::EXAMPLES) return gather_examples(link, inputs, *received);
      std::vector<SparseTable> tables(inputs.size());
      for (size_t i = 0; i < inputs.size(); ++i) {
        tables[i] = {{std::span(inputs[i]->ints, inputs[i]->row_count), inputs[i]->floats, inputs[i]->width()},
                     &received->parts[i]};
      }
      sparse_sum(link, world.merger(), tables, {context->options.algorithm, context->options.wire_format, averages()});
    });
    ++context->exchanges_done;
  }

  bool averages() const { return context->options.batches == distributed::Batches::PER_RANK; }

  ExchangeKind kind;
  std::shared_ptr<ExchangeContext> context;
  std::shared_ptr<Received> received;
};

/// Sends all the Parcels in one round. Its inputs are the Parcels' inputs and then, if there is one, the exchange
/// before it. Its own output is empty.
struct AllToAll final : Builtin {
  struct Part {
    std::shared_ptr<Parcel> parcel;
    size_t input_count;
  };

  AllToAll(std::shared_ptr<ExchangeContext> of_step, const std::vector<Node>& pending) : context(std::move(of_step)) {
    for (const Node& node : pending) parts.push_back({node.op_as<PendingExchange>()->parcel, node.inputs.size()});
  }

  std::string_view name() const override { return "all_to_all"; }
  std::string attributes() const override {
    std::set<std::string_view> contents;
    for (const Part& part : parts) contents.insert(part.parcel->contents());
    return with_coding(fmt::to_string(fmt::join(contents, ", ")), *context);
  }
  Type infer(Inference& /*in*/) const override { return Type::dense({0}); }
  bool equals(const Op& /*other*/) const override { return false; }
  bool is_random() const override { return true; }
  bool is_collective() const override { return true; }

  void run(Kernel& kernel) const override {
    context->world->link().run(context->signature, [&](Link& link) {
      const std::vector<Message*> outgoing = link.write_to_each();
      Inputs inputs = frame_of(kernel).inputs;
      for (const Part& part : parts) {
        part.parcel->send(kernel, inputs.first(part.input_count), outgoing);
        inputs = inputs.subspan(part.input_count);
      }
      link.all_to_all();
      std::vector<Reader> incoming = link.read_all();
      for (const Part& part : parts) part.parcel->receive(incoming);
      finish_all(incoming);
    });
    ++context->exchanges_done;
  }

  std::shared_ptr<ExchangeContext> context;
  std::vector<Part> parts;
};

/// What one Parcel brought.
struct ParcelResult final : Builtin {
  explicit ParcelResult(const PendingExchange& pending) : type(pending.type), parcel(pending.parcel) {}

  std::string_view name() const override { return "result"; }
  std::string attributes() const override { return std::string(parcel->contents()); }
  Type infer(Inference& /*in*/) const override { return type; }
  bool equals(const Op& /*other*/) const override { return false; }
  bool is_view() const override { return true; }
  std::string_view remedy() const override { return "check what was written or loaded into the table"; }
  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    parcel->show(kernel, evaluate(type.shape, frame.environment->bindings), *frame.output);
  }

  Type type;
  std::shared_ptr<Parcel> parcel;
};

/// One result of an exchange, where the exchange left it.
struct ExchangeResult final : Builtin {
  ExchangeResult(const PendingExchange& pending, size_t position, std::shared_ptr<Received> results)
      : kind(pending.kind), type(pending.type), index(position), received(std::move(results)) {}
  std::string_view name() const override { return "result"; }
  std::string attributes() const override { return std::to_string(index); }
  Type infer(Inference& /*in*/) const override { return type; }
  bool is_view() const override { return true; }

  void run(Kernel& kernel) const override {
    Slot& out = *frame_of(kernel).output;
    if (kind == ExchangeKind::DENSE_SUM) {
      out.floats = received->bucket.data() + received->starts[index];
      return;
    }
    SlicesTensor& part = received->parts[index];
    out.floats = part.values.values.data();
    out.ints = part.indices.data();
    out.row_count = kind == ExchangeKind::SPARSE_SUM ? std::ssize(part.indices) : 0;
    const int64_t size = type.kind == Kind::IDS ? std::ssize(part.indices) : std::ssize(part.values.values);
    if (kind == ExchangeKind::SPARSE_SUM ? size > out.size : size != out.size) {
      kernel.fail("the other ranks sent what this batch cannot have made; was every rank fed the same one?");
    }
  }

  ExchangeKind kind;
  Type type;
  size_t index;
  std::shared_ptr<Received> received;
};

}  // namespace

NodeId add_exchange(const Graph& graph, const std::vector<Node>& pending, NodeId previous,
                    const std::shared_ptr<ExchangeContext>& context) {
  Nodes& nodes = Access::nodes(graph);
  const ContextGuard phase(graph, Phase::COMMUNICATION);
  const auto received = std::make_shared<Received>();
  received->parts.resize(pending.size());
  std::vector<NodeId> inputs;
  for (const Node& node : pending) inputs.insert(inputs.end(), node.inputs.begin(), node.inputs.end());
  if (previous != kNoNode) inputs.push_back(previous);

  const ExchangeKind kind = pending.front().op_as<PendingExchange>()->kind;
  std::shared_ptr<const Op> op = std::make_shared<Exchange>(kind, context, received);
  if (kind == ExchangeKind::ALL_TO_ALL) op = std::make_shared<AllToAll>(context, pending);
  const NodeId exchange = nodes.add(op, inputs, std::string(op->name()), pending.front().where);
  for (size_t i = 0; i < pending.size(); ++i) {
    const PendingExchange& value = *pending[i].op_as<PendingExchange>();
    if (kind == ExchangeKind::ALL_TO_ALL) {
      nodes.add(std::make_shared<ParcelResult>(value), {exchange}, pending[i].name, pending[i].where);
    } else {
      nodes.add(std::make_shared<ExchangeResult>(value, i, received), {exchange}, nodes[inputs[i]].name + "/all_ranks",
                pending[i].where);
    }
  }
  ++context->exchanges;
  return exchange;
}

}  // namespace lacuna::detail

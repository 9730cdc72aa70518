#include "graph/runtime/frame.h"

#include <fmt/format.h>

#include <algorithm>
#include <thread>

#include "graph/profile/timeline.h"
#include "graph/sources.h"
#include "graph/system/buffer.h"
#include "graph/system/threads.h"

namespace lacuna {
namespace {

const detail::Slot& checked_input(const Kernel& kernel, size_t index, Kind kind) {
  const detail::Frame& frame = detail::frame_of(kernel);
  if (index >= frame.inputs.size()) kernel.fail(fmt::format("there is no input {}", index));
  const detail::Slot& slot = frame.input(index);
  if (slot.node->type.kind != kind) {
    kernel.fail(fmt::format("input {} was read as another kind, but {}", index, detail::describe(*slot.node)));
  }
  return slot;
}

const detail::Slot& checked_output(const Kernel& kernel, Kind kind) {
  const detail::Slot& slot = *detail::frame_of(kernel).output;
  if (slot.node->type.kind != kind) {
    kernel.fail(fmt::format("the output was written as another kind, but {}", detail::describe(*slot.node)));
  }
  return slot;
}

}  // namespace

TensorView<const float> Kernel::input(size_t index) const {
  const detail::Slot& slot = checked_input(*this, index, Kind::DENSE);
  return {slot.shape, {slot.floats, static_cast<size_t>(slot.size)}};
}

TensorView<const int64_t> Kernel::input_ids(size_t index) const {
  const detail::Slot& slot = checked_input(*this, index, Kind::IDS);
  return {slot.shape, {slot.ints, static_cast<size_t>(slot.size)}};
}

TensorView<float> Kernel::output() const {
  const detail::Slot& slot = checked_output(*this, Kind::DENSE);
  return {slot.shape, {slot.floats, static_cast<size_t>(slot.size)}};
}

TensorView<int64_t> Kernel::output_ids() const {
  const detail::Slot& slot = checked_output(*this, Kind::IDS);
  return {slot.shape, {slot.ints, static_cast<size_t>(slot.size)}};
}

void Kernel::run_pieces(int64_t count, int64_t grain, const void* body,
                        void (*call)(const void*, int64_t, int64_t)) const {
  if (grain < 1) fail(fmt::format("parallel_for needs a grain of at least 1, not {}", grain));
  if (count <= grain) {
    if (count > 0) call(body, 0, count);
    return;
  }
  const int64_t pieces = detail::ceil_div(count, grain);
  const auto run_piece = [&](int64_t piece) { call(body, piece * grain, std::min(count, (piece + 1) * grain)); };
  const detail::Environment& environment = *frame_.environment;
  // A lane's time is counted for the nodes of its tiles, so its thread must not take up other nodes while it waits.
  const bool is_isolated = frame_.sharing == detail::Sharing::FROM_TILE;
  const auto in_order = [pieces](const auto& run) {
    for (int64_t piece = 0; piece < pieces; ++piece) run(piece);
  };
  if (frame_.is_alone()) {
    in_order(run_piece);
  } else if (frame_.threads() == 1) {
    detail::as_parallel_pieces(std::cref(run_piece), in_order);
  } else if (environment.timed != nullptr && frame_.id != detail::kNoNode) {
    const auto run_timed = [&, owner = std::this_thread::get_id()](int64_t piece) {
      if (std::this_thread::get_id() == owner) return run_piece(piece);
      const detail::Stopwatch watch = environment.timed->time_help(frame_.id);
      run_piece(piece);
    };
    environment.pool->for_each(pieces, std::cref(run_timed), is_isolated);
  } else {
    environment.pool->for_each(pieces, std::cref(run_piece), is_isolated);
  }
}

bool Kernel::training() const {
  if (!frame_.output->node->op->is_random()) fail("an op that asks for the mode must be random");
  return frame_.environment->training;
}

float Kernel::uniform(int64_t element) const {
  if (!frame_.output->node->op->is_random()) fail("an op that draws random numbers must be random");
  return frame_.random(frame_.output->node->written_name()).uniform(frame_.elements_before(*frame_.output) + element);
}

void Kernel::fail(std::string_view problem) const { throw Error(detail::located(*frame_.output->node, problem)); }

namespace detail {

int64_t Frame::elements_before(const Slot& slot) const {
  const BatchShare& share = environment->share;
  const Shape& shape = slot.node->type.shape;
  if (slot.size == 0 || shape.empty()) return 0;
  const int64_t row_size = slot.size / slot.shape[0], in_share = slot.rows_before * row_size;
  // Kernel::uniform asks for every element, so the usual cases are told quickly.
  if (share.first_example == 0) return in_share;
  if (shape[0] == Dim::batch()) return in_share + share.first_example * row_size;
  const Dim elements = element_count(shape);
  for (const std::string& symbol : symbols_in(elements)) {
    if (!counts_by_example(symbol)) continue;
    const auto first_id = share.first_ids.find(symbol);
    const int64_t own = std::max<int64_t>(1, bound_value(symbol, environment->bindings));
    return in_share + evaluate(elements, environment->bindings) / own *
                          (first_id != share.first_ids.end() ? first_id->second : share.first_example);
  }
  return 0;
}

Slot constant_slot(const Node& node) {
  // Slots serve inputs and outputs alike. The planner never lets an output take a constant's memory.
  auto* constant = const_cast<Constant*>(node.op_as<Constant>());
  return {.node = &node, .floats = constant->floats.data(), .ints = constant->ids.data()};
}

void run_kernel(const Frame& frame) {
  if (frame.is_view) {
    frame.output->floats = frame.input(0).floats;
    frame.output->ints = frame.input(0).ints;
    frame.output->row_count = frame.input(0).row_count;
  }
  Kernel kernel(frame);
  frame.output->node->op->run(kernel);
}

Effort run_node(const Frame& frame) {
  const TimedStep* const timed = frame.environment->timed;
  if (frame.environment->share.is_idle) return {};
  if (timed == nullptr) return run_kernel(frame), Effort();
  const auto run_measured = [&] {
    const Effort before = effort_clocks();
    run_kernel(frame);
    return effort_clocks() - before;
  };
  if (frame.id == kNoNode) return run_measured();
  const Stopwatch watch = timed->time_node(frame.id);
  return run_measured();
}

}  // namespace detail
}  // namespace lacuna

#include "distributed/coded/coded_rounds.h"

#include "distributed/coded/protocol/worker.h"
#include "distributed/coded/snapshot.h"
#include "ops/embedding/ids.h"

namespace lacuna::detail {

CodedRound::CodedRound(std::shared_ptr<CodedContext> context, std::vector<Type> types)
    : context_(std::move(context)),
      index_(context_->rounds++),
      types_(std::move(types)),
      sums_(types_.size()),
      summed_ids_(types_.size()) {}

RoundId CodedRound::round_id() const {
  RoundId round_id = context_->round_id;
  round_id.round = index_;
  return round_id;
}

void CodedRound::encode(std::span<const Slot* const> terms) {
  if (!context_->computes) return;
  start_message<WorkerHeader>(reply_);
  std::vector<GradientTerm> held(types_.empty() ? 0 : terms.size() / types_.size());
  for (size_t value = 0; value < types_.size(); ++value) {
    const bool is_dense = types_[value].kind == Kind::DENSE;
    for (size_t i = 0; i < held.size(); ++i) {
      const Slot& term = *terms[value * held.size() + i];
      held[i] =
          is_dense ? GradientTerm{{}, term.floats, term.size} : GradientTerm{ids_of(term), term.floats, term.width()};
    }
    if (is_dense) {
      context_->coder.encode_dense(context_->worker(), held, reply_);
    } else {
      context_->coder.encode_rows(context_->worker(), held, reply_);
    }
  }
}

void CodedRound::exchange() {
  CodedContext& context = *context_;
  if (context.is_coordinator()) {
    const auto write = [&](Message& message, bool only_edited_rows) {
      write_snapshot(*context.store, *context.lineage, message, only_edited_rows ? &context.edits : nullptr);
    };
    return context.protocol->as_coordinator([&](Coordinator& coordinator) {
      coordinator.collect(round_id(), *context.code, write, replies_);
      if (index_ + 1 == context.rounds) coordinator.count_step();
    });
  }
  context.seconds_computing += seconds_since(context.computing_since);
  context.protocol->as_worker(
      [&](Worker& worker) { received_ = worker.exchange(index_, reply_, context.seconds_computing); });
  context.computing_since = Clock::now();
  if (received_ == nullptr) throw StepInterrupted();
}

void CodedRound::decode(const Bindings& bindings) {
  if (!context_->is_coordinator()) return read_sums(*received_, bindings);
  const CodeDesign& code = *context_->code;
  std::vector<GroupDecoding> decoding = code.decoding(replies_.present);
  std::vector<Reader> replies(code.workers, Reader({}, 0));
  for (GroupDecoding& group : decoding) {
    for (const int worker : group.workers)
      replies[worker] = body_of<WorkerHeader>(replies_.messages[worker], worker + 1);
    for (double& weight : group.weights) weight /= context_->options.per_subset ? code.workers : 1;
  }
  // A straggler's backlog may still hold the last one.
  if (decoded_.use_count() != 1) decoded_ = std::make_shared<Message>();
  start_message<CoordinatorHeader>(*decoded_);
  for (const Type& type : types_) {
    if (type.kind == Kind::DENSE) {
      context_->coder.decode_dense(decoding, replies, element_count(evaluate(type.shape, bindings)), *decoded_);
    } else {
      context_->coder.decode_rows(decoding, replies, evaluate(type.shape[1], bindings), *decoded_);
    }
  }
  finish_all(replies);
  read_sums(*decoded_, bindings);
}

void CodedRound::read_sums(const Message& message, const Bindings& bindings) {
  Reader reader = body_of<CoordinatorHeader>(message, 0);
  for (size_t value = 0; value < types_.size(); ++value) {
    const std::vector<int64_t> shape = evaluate(types_[value].shape, bindings);
    if (types_[value].kind == Kind::DENSE) {
      sums_[value] = {.values = reader.take<float>(element_count(shape)).data()};
    } else {
      sums_[value] = read_summed_rows(reader, shape[1], summed_ids_[value]);
      reader.require(std::ssize(sums_[value].ids) <= shape[0], "it has more rows than this batch can have made");
    }
  }
  reader.finish();
}

void CodedRound::send_sum() {
  if (context_->is_coordinator())
    context_->protocol->as_coordinator(
        [&](Coordinator& coordinator) { coordinator.publish(round_id(), *context_->code, decoded_); });
  ++context_->rounds_done;
}

}  // namespace lacuna::detail

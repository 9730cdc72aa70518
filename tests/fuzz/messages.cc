// Reading what other ranks send. The input picks a kind of message, has the real writer make one, and then damages it.
#include <algorithm>
#include <array>
#include <deque>
#include <map>

#include "distributed/coded/codes/replies.h"
#include "distributed/coded/protocol/coordinator.h"
#include "distributed/coded/protocol/worker.h"
#include "distributed/coded/snapshot.h"
#include "distributed/world/world_state.h"
#include "tests/fuzz/choices.h"
#include "tests/fuzz/model.h"

namespace lacuna::test {
namespace {

using detail::CoordinatorHeader;
using detail::Reader;
using detail::RoundId;
using detail::WorkerHeader;

/// One message from each rank, as it arrives.
struct Inbox {
  void add(Choices& choices, const Message& message) {
    readers.emplace_back(bytes.emplace_back(choices.damaged(message)), static_cast<int>(readers.size()));
  }

  std::deque<std::vector<std::byte>> bytes;
  std::vector<Reader> readers;
};

void fuzz_rows(Choices& choices) {
  const detail::RowFormat format{.width = 1 + choices.below(20),
                                 .id_limit = int64_t{1} << choices.below(63),
                                 .wire_format = static_cast<distributed::WireFormat>(choices.below(2))};
  const auto join = choices.below(2) == 0 ? &detail::RowMerger::merge : &detail::RowMerger::concatenate;
  detail::RowMerger merger;
  Inbox inbox;
  for (int ranks = 1 + choices.below(3); ranks > 0; --ranks) {
    Message message;
    format.write(merger.coalesce(detail::RowsView::of(choices.rows(format.width, format.id_limit))), message);
    inbox.add(choices, message);
  }
  SlicesTensor sum;
  const bool accepted = accepts([&] {
    (merger.*join)(format, inbox.readers, sum);
    detail::finish_all(inbox.readers);
  });
  require(accepted || choices.has_damaged, "sound rows are accepted");
  if (!accepted) return;
  require(std::ssize(sum.values.values) == std::ssize(sum.indices) * format.width, "every id has a row");
  for (const int64_t id : sum.indices) require(id >= 0 && id < format.id_limit, "every id was announced");
}

void fuzz_replies(Choices& choices) {
  static const std::array<detail::CodeDesign, 4> codes{
      {{2, {.stragglers = 1}},
       {3, {.stragglers = 1, .reduction = 2}},
       {5, {.reduction = 2}},
       {4, {.stragglers = 1, .reduction = 2, .scheme = distributed::Scheme::POLYNOMIAL}}}};
  const detail::CodeDesign& code = codes[choices.below(codes.size())];
  detail::ReplyCoder coder(code, choices.below(2) == 0);
  const int64_t width = 1 + choices.below(5);
  const int64_t id_limit = int64_t{1} << choices.below(41);
  std::vector<bool> present(code.workers, true);
  if (code.load > code.parts) present[choices.below(code.workers)] = false;
  std::vector<detail::RowMerger> mergers(code.workers);
  std::vector<detail::GradientTerm> subsets(code.workers);
  for (int i = 0; i < code.workers; ++i)
    subsets[i] = mergers[i].coalesce(detail::RowsView::of(choices.rows(width, id_limit)));
  const std::vector<float> dense(width, 1);

  Inbox replies;
  for (int worker = 0; worker < code.workers; ++worker) {
    const detail::WorkerGroup& group = code.group_of(worker);
    std::vector<detail::GradientTerm> terms(coder.has_one_term(group) ? 1 : code.load);
    for (int held = 0; held < std::ssize(terms); ++held)
      terms[held] = subsets[coder.has_one_term(group) ? group.first : group.subset(worker, held)];
    Message reply;
    coder.encode_rows(worker, terms, reply);
    std::ranges::fill(terms, detail::GradientTerm{.values = dense.data(), .width = width});
    coder.encode_dense(worker, terms, reply);
    replies.add(choices, reply);
  }
  const bool accepted = accepts([&] {
    const std::vector<detail::GroupDecoding> decoding = code.decoding(present);
    Message sum;
    coder.decode_rows(decoding, replies.readers, width, sum);
    coder.decode_dense(decoding, replies.readers, width, sum);
    Inbox answer;
    answer.add(choices, sum);
    std::vector<int64_t> ids;
    detail::RowMerger().coalesce(detail::read_summed_rows(answer.readers[0], width, ids));
    answer.readers[0].take<float>(width);
    answer.readers[0].finish();
  });
  require(accepted || choices.has_damaged, "sound replies are accepted");
}

void fuzz_snapshot(Choices& choices) {
  static Model model;
  const bool only_edited_rows = choices.below(2) == 1;
  const bool accepted = model.loads([&](Runtime& /*runtime*/) {
    Message snapshot;
    detail::Store::Updater store(model.state().store);
    const detail::RecentEdits edits{{.before = 1, .rows = 1}, {{store.place_all().front(), std::vector<int64_t>{0}}}};
    detail::write_snapshot(store, model.state().lineage, snapshot, only_edited_rows ? &edits : nullptr);
    detail::load_snapshot(Reader(choices.damaged(snapshot), 0), store, model.state().lineage, edits.digests);
  });
  require(accepted || choices.has_damaged, "a sound snapshot is accepted");
}

/// One of three ranks of a coded run. `make` adds a head to a message for `rank`.
template <class Make>
std::unique_ptr<Playback> coded_playback(int rank, Choices& choices, const Make& make) {
  auto playback = std::make_unique<Playback>(rank, 3);
  for (int count = choices.below(12); count > 0; --count) {
    const int from = rank == 0 ? 1 + choices.below(2) : 0;
    const Tag tag = choices.below(8) == 7 ? Tag::NOTICE : Tag::CODED;
    Message message;
    if (tag == Tag::CODED) make(message);
    const bool is_late = choices.below(2) == 1;
    playback->add(from, tag, is_late, choices.damaged(message));
  }
  return playback;
}

constexpr int kSteps = 3;

RoundId any_round_id(Choices& choices) {
  return {.call = choices.below(kSteps + 3),
          .round = choices.below(2),
          .origin = uint64_t{1} ^ choices.below(3),
          .edits = {.before = uint64_t{1} ^ choices.below(3), .rows = uint64_t{1} ^ choices.below(3)}};
}

void fuzz_coordinator(Choices& choices) {
  static const detail::CodeDesign code(2, {.stragglers = 1});
  const auto make = [&](Message& message) {
    message.put(
        WorkerHeader{static_cast<WorkerHeader::Kind>(choices.below(4)), any_round_id(choices), choices.below(4) / 3});
  };
  detail::Link link(coded_playback(0, choices, make), {.timeout_seconds = 60});
  detail::Coordinator coordinator(link);
  accepts([&] {
    for (int step = 0; step < kSteps; ++step) {
      const RoundId round_id{.call = coordinator.begin_step(choices.below(2) << 20), .origin = 1, .edits = {1, 1}};
      detail::Replies replies;
      coordinator.collect(
          round_id, code, [](Message& /*snapshot*/, bool /*only_edited_rows*/) {}, replies);
      coordinator.count_step();
      const auto sum = std::make_shared<Message>();
      detail::start_message<CoordinatorHeader>(*sum);
      coordinator.publish(round_id, code, sum);
    }
    coordinator.broadcast(1);
  });
  coordinator.statistics();
  accepts([&] { coordinator.finish(); });
}

void fuzz_worker(Choices& choices) {
  using Task = detail::Worker::Task;
  const auto make = [&](Message& message) {
    message.put(CoordinatorHeader{static_cast<CoordinatorHeader::Kind>(choices.below(5)), any_round_id(choices)});
  };
  detail::Link link(coded_playback(1, choices, make), {.timeout_seconds = 60});
  detail::Worker worker(link);
  accepts([&] {
    for (int step = 0; step < kSteps; ++step) {
      const int rounds = 1 + choices.below(2);
      const RoundId round_id{.call = worker.begin_call(rounds), .origin = 1};
      for (Task task = worker.next_task(round_id); task != Task::SKIP; task = worker.next_task(round_id)) {
        if (task == Task::RESTORE) {
          worker.take_snapshot();
          continue;
        }
        int round = 0;
        for (Message reply; round < rounds; ++round) {
          detail::start_message<WorkerHeader>(reply);
          if (worker.exchange(round, reply, 0) == nullptr) break;
        }
        if (round == rounds) break;
      }
    }
    worker.await_broadcast();
  });
  accepts([&] { worker.finish(); });
}

/// Rank 0 of two. What it sends comes back as if from the other rank, which is what a rank with the same batch would
/// send. One of those messages is damaged.
class Mirror final : public detail::Transport {
 public:
  explicit Mirror(Choices& choices) : choices_(choices), sound_messages_(choices.below(32)) {}

  int rank() const override { return 0; }
  int size() const override { return 2; }
  bool outlives_ranks() const override { return false; }
  bool may_run_in_background() const override { return false; }
  Request send(int /*to*/, Tag tag, std::span<const std::byte> bytes) override {
    Message copy;
    std::ranges::copy(bytes, copy.extend(std::ssize(bytes)).begin());
    const bool is_damaged = tag == Tag::DATA && sound_messages_-- == 0;
    waiting_[tag].push_back(is_damaged ? choices_.damaged(copy) : std::vector(bytes.begin(), bytes.end()));
    return 0;
  }
  std::optional<Arrival> probe(int /*from*/, Tag tag) override {
    return waiting_[tag].empty() ? std::nullopt : std::optional(Arrival{1, std::ssize(waiting_[tag].front())});
  }
  Request receive(int /*from*/, Tag tag, std::span<std::byte> bytes) override {
    std::ranges::copy(waiting_[tag].front(), bytes.begin());
    waiting_[tag].pop_front();
    return 0;
  }
  bool finished(Request& /*request*/) override { return true; }
  void idle(detail::Clock::duration /*idle_time*/) override {}
  void abandon(std::shared_ptr<void> /*buffers*/) override {}

 private:
  Choices& choices_;
  int sound_messages_;
  std::map<Tag, std::deque<std::vector<std::byte>>> waiting_;
};

void fuzz_sharded(Choices& choices) {
  const auto lookups = static_cast<distributed::Lookups>(1 + choices.below(2));
  const auto combiner = static_cast<Combiner>(choices.below(4));
  const distributed::World world =
      detail::WorldAccess::make(std::make_unique<Mirror>(choices), {.timeout_seconds = 0.01});
  Graph graph;
  const Table table = graph.table("table", 10, 2, init::normal(1));
  const Ids ids = graph.ids("ids");
  const Bags bags = graph.bags("bags", {.weighted = true});
  const Dense loss = sum(lookup(table, ids) * bag_lookup(table, bags, {combiner}));
  const bool accepted = accepts([&] {
    Runtime runtime(graph, {.serial = true});
    runtime.use(
        distributed::sharded(world, {.batches = distributed::Batches::SHARES, .min_bytes = 0, .lookups = lookups}));
    const std::vector<int64_t> words{0, 1, 2, 3, 9};
    const std::vector<int64_t> offsets{0, 2, 5};
    const std::vector<float> weights(words.size(), 1);
    runtime.compile({loss}, optim::Sgd({.clip_norm = 1}).minimize(loss))(
        {{ids, std::vector<int64_t>{4, 5}}, {bags, {words, offsets, weights}}});
    runtime.read_rows(table, {6, 7});
  });
  require(accepted || choices.has_damaged, "a sound sharded step is accepted");
}

}  // namespace

void fuzz(std::string_view input) {
  constexpr std::array kKinds{fuzz_rows, fuzz_replies, fuzz_snapshot, fuzz_coordinator, fuzz_worker, fuzz_sharded};
  Choices choices(input);
  kKinds[choices.below(kKinds.size())](choices);
}

}  // namespace lacuna::test

/// A damaged message may announce a large batch, which is no fault if the host has room for it. So the fuzzer plays a
/// small host, where a step refuses such a batch. A `new` of that size still fails the run.
// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming): the sanitizer looks for this name.
extern "C" const char* __asan_default_options() { return "allocator_may_return_null=1:max_allocation_size_mb=255"; }

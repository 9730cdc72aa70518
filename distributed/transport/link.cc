#include "distributed/transport/link.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "distributed/transport/transfer.h"

namespace lacuna::detail {

void require_same_signature(const CallSignature& own, const CallSignature& theirs, int from) {
  if (theirs.operation != own.operation) {
    throw Error(
        fmt::format("rank {} is in another collective call, or has other options for this one; every rank must make "
                    "the same calls, and write weights at the same points",
                    from));
  }
  if (theirs.rates != own.rates) {
    throw Error(
        fmt::format("rank {} has another learning rate in this step; a Schedule must give every rank the same", from));
  }
  if (theirs.instructions != own.instructions) {
    throw Error(fmt::format(
        "rank {} computes with another vector width, which a later World of other ranks has agreed on; first make one "
        "World of all the ranks",
        from));
  }
  if (theirs.batch != own.batch) {
    throw Error(fmt::format(
        "rank {} was fed another batch; feed every rank the same one, or say Batches::SHARES or Batches::PER_RANK",
        from));
  }
}

std::shared_ptr<Link::Process> Link::process_of(std::unique_ptr<Transport> transport, const LinkOptions& options) {
  Transport* const borrowed = transport.get();
  return std::make_shared<Process>(Process{std::move(transport), Liveness(borrowed, options.timeout_seconds)});
}

Link::Link(std::unique_ptr<Transport> transport, const LinkOptions& options)
    : Link(process_of(std::move(transport), options), options, nullptr) {}

Link::Link(Link& processes, Carrier& carrier) : Link(processes.process_, processes.options_, &carrier) {}

Link::Link(std::shared_ptr<Process> process, const LinkOptions& options, Carrier* carrier)
    : process_(std::move(process)), options_(options), carrier_(carrier) {
  if (process_->transport) {
    rank_ = carrier != nullptr ? carrier->rank() : transport().rank();
    size_ = carrier != nullptr ? carrier->size() : transport().size();
  }
  outbox_.resize(size_);
  inbox_.resize(size_);
  // Each rank starts with its neighbour, so that they do not all send to rank 0 first.
  for (int distance = 1; distance < size_; ++distance) others_.push_back((rank_ + distance) % size_);
}

Tag Link::new_tag() {
  // MPI promises tags up to 32767.
  constexpr int kFreeTags = 32000;
  return static_cast<Tag>(static_cast<int>(Tag::FIRST_FREE) + process_->tags++ % kFreeTags);
}

void Link::leave(std::shared_ptr<void> in_use) {
  liveness().leave(operations_);
  if (!process_->transport || (!liveness().failure() && !liveness().has_lost_ranks()) || outbox_.empty()) return;
  auto buffers = std::tuple(std::exchange(outbox_, {}), std::exchange(inbox_, {}), liveness().release_buffers(),
                            std::move(in_use));
  transport().abandon(std::make_shared<decltype(buffers)>(std::move(buffers)));
}

void Link::begin(const CallSignature& signature) {
  signature_ = signature;
  ++operations_;
  outbox_[rank_].clear();
}

void Link::end() {
  if (carrier_ != nullptr) carrier_->end_collective(outbox_[rank_]);
}

Message& Link::write_to(int rank) {
  outbox_[rank].clear();
  outbox_[rank].put(signature_);
  return outbox_[rank];
}

Reader Link::read(int from) const {
  Reader reader((from == rank_ ? outbox_ : inbox_)[from].bytes(), from);
  reader.get<CallSignature>();
  return reader;
}

std::vector<Message*> Link::write_to_each() {
  std::vector<Message*> messages(size_);
  for (int rank = 0; rank < size_; ++rank) messages[rank] = &write_to(rank);
  return messages;
}

std::vector<Reader> Link::read_all() const {
  std::vector<Reader> messages;
  messages.reserve(size_);
  for (int rank = 0; rank < size_; ++rank) messages.push_back(read(rank));
  return messages;
}

void Link::require_signature_of(int from) const {
  require_same_signature(signature_, Reader(inbox_[from].bytes(), from).get<CallSignature>(), from);
}

void Link::run_round(std::span<const int> to, std::span<const int> from, bool is_all_to_all) {
  const RoundMessages round{rank_, to, from, is_all_to_all, outbox_, inbox_};
  if (carrier_ == nullptr) return transfer(round);
  carrier_->run_round(round);
  for (const int peer : from) require_signature_of(peer);
}

void Link::transfer(const RoundMessages& round) {
  std::vector<Transfer> transfers;
  for (const int peer : round.to)
    transfers.push_back(Transfer::sending(round.outgoing(peer).bytes(), peer, Tag::DATA, options_.chunk_bytes));
  for (const int peer : round.from)
    transfers.push_back(Transfer::receiving(inbox_[peer], peer, Tag::DATA, options_.chunk_bytes));
  for (IdleTimer idle_timer; !transfers.empty();) {
    bool progress = false;
    for (const auto& other_traffic : background_progress) progress = other_traffic() || progress;
    for (Transfer& transfer : transfers) {
      progress = transfer.advance(transport(), counters().totals) || progress;
      if (transfer.is_done() && transfer.is_incoming()) require_signature_of(transfer.peer());
    }
    std::erase_if(transfers, std::mem_fn(&Transfer::is_done));
    if (progress) {
      idle_timer.reset();
      continue;
    }
    liveness().check(operations_);
    if (idle_timer.is_past(options_.timeout_seconds))
      throw Error(liveness().diagnose_timeout(transfers.front().peer()));
    // A long chunk may be moving all this time, and only as fast as it is polled.
    transport().idle(std::min<Clock::duration>(idle_timer.elapsed(), std::chrono::milliseconds(1)));
  }
}

}  // namespace lacuna::detail

#include "distributed/link.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>

#include <algorithm>
#include <tuple>
#include <utility>

namespace lacuna::detail {

/// One message on its way. It goes in chunks, of which the first to fall short of the limit is the last.
struct Link::Transfer {
  int peer = 0;
  /// Null for a message that is coming in.
  const Message* outgoing = nullptr;
  int64_t bytes_started = 0;
  std::optional<Transport::Request> chunk{};
  bool is_last_chunk = false;
  bool done = false;
};

Link::Link(std::unique_ptr<Transport> transport, const LinkOptions& options)
    : transport_(std::move(transport)),
      options_(options),
      rank_(transport_ ? transport_->rank() : 0),
      size_(transport_ ? transport_->size() : 1),
      liveness_(transport_.get(), options.timeout_seconds),
      outbox_(size_),
      inbox_(size_) {
  // Each rank starts with its neighbour, so that they do not all send to rank 0 first.
  for (int distance = 1; distance < size_; ++distance) others_.push_back((rank_ + distance) % size_);
}

void Link::leave() {
  liveness_.leave(operations_);
  if (!transport_ || !liveness_.failure() || outbox_.empty()) return;
  auto buffers = std::tuple(std::exchange(outbox_, {}), std::exchange(inbox_, {}), liveness_.release_buffers());
  transport_->abandon(std::make_shared<decltype(buffers)>(std::move(buffers)));
}

void Link::begin(const Purpose& purpose) {
  if (liveness_.failure()) throw Error(*liveness_.failure());
  purpose_ = purpose;
  ++operations_;
}

Message& Link::write_to(int rank) {
  outbox_[rank].clear();
  outbox_[rank].put(purpose_);
  return outbox_[rank];
}

Reader Link::read(int from) const {
  Reader reader((from == rank_ ? outbox_ : inbox_)[from].bytes(), from);
  reader.get<Purpose>();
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

void Link::check_purpose(int from) const {
  const auto theirs = Reader(inbox_[from].bytes(), from).get<Purpose>();
  if (theirs.operation != purpose_.operation) {
    throw Error(
        fmt::format("rank {} is in another collective call, or has other options for this one; every rank must make "
                    "the same calls, and write weights at the same points",
                    from));
  }
  if (theirs.rates != purpose_.rates) {
    throw Error(
        fmt::format("rank {} has another learning rate in this step; a Schedule must give every rank the same", from));
  }
  if (theirs.batch != purpose_.batch) {
    throw Error(
        fmt::format("rank {} was fed another batch; feed every rank the same one, or use Batches::PER_RANK", from));
  }
}

/// True if anything happened.
bool Link::advance(Transfer& transfer) {
  if (!transfer.chunk) {
    int64_t bytes = 0;
    if (transfer.outgoing != nullptr) {
      const std::span<const std::byte> rest = transfer.outgoing->bytes().subspan(transfer.bytes_started);
      bytes = std::min(std::ssize(rest), options_.chunk_bytes);
      transfer.chunk = transport_->send(transfer.peer, Tag::DATA, rest.first(bytes));
      statistics.bytes_sent += bytes;
    } else {
      const std::optional<Transport::Arrival> arrival = transport_->probe(transfer.peer, Tag::DATA);
      if (!arrival) return false;
      bytes = arrival->bytes;
      transfer.chunk = transport_->receive(transfer.peer, Tag::DATA, inbox_[transfer.peer].extend(bytes));
      statistics.bytes_received += bytes;
    }
    transfer.bytes_started += bytes;
    transfer.is_last_chunk = bytes < options_.chunk_bytes;
    return true;
  }
  if (!transport_->finished(*transfer.chunk)) return false;
  transfer.chunk.reset();
  transfer.done = transfer.is_last_chunk;
  if (transfer.done && transfer.outgoing == nullptr) check_purpose(transfer.peer);
  return true;
}

void Link::run_round(std::span<const int> to, std::span<const int> from, bool personal) {
  std::vector<Transfer> transfers;
  for (const int peer : to) transfers.push_back({peer, &outbox_[personal ? peer : rank_]});
  for (const int peer : from) {
    inbox_[peer].clear();
    transfers.push_back({peer});
  }
  Clock::time_point last_progress = Clock::now();
  while (!transfers.empty()) {
    bool progress = false;
    for (Transfer& transfer : transfers) {
      while (!transfer.done && advance(transfer)) progress = true;
    }
    std::erase_if(transfers, [](const Transfer& transfer) { return transfer.done; });
    if (progress) {
      last_progress = Clock::now();
      continue;
    }
    liveness_.check(operations_);
    const Clock::duration quiet = Clock::now() - last_progress;
    if (liveness_.is_past_timeout(quiet)) throw Error(liveness_.blame(transfers.front().peer));
    transport_->idle(quiet);
  }
}

}  // namespace lacuna::detail

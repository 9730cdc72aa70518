#include "distributed/transport/transfer.h"

namespace lacuna::detail {

Transfer Transfer::sending(std::span<const std::byte> message, int to, Tag tag, int64_t chunk_bytes) {
  Transfer transfer(to, tag, chunk_bytes);
  transfer.unsent_ = message;
  return transfer;
}

Transfer Transfer::receiving(Message& message, int from, Tag tag, int64_t chunk_bytes) {
  Transfer transfer(from, tag, chunk_bytes);
  message.clear();
  transfer.incoming_ = &message;
  return transfer;
}

bool Transfer::start_chunk(Transport& transport, distributed::Statistics& statistics) {
  int64_t bytes = 0;
  if (is_incoming()) {
    const std::optional<Transport::Arrival> arrival = transport.probe(peer_, tag_);
    if (!arrival) return false;
    bytes = arrival->bytes;
    chunk_ = transport.receive(peer_, tag_, incoming_->extend(bytes));
    statistics.bytes_received += bytes;
  } else {
    bytes = std::min(std::ssize(unsent_), chunk_bytes_);
    chunk_ = transport.send(peer_, tag_, unsent_.first(bytes));
    unsent_ = unsent_.subspan(bytes);
    statistics.bytes_sent += bytes;
  }
  bytes_started_ += bytes;
  is_last_chunk_ = bytes < chunk_bytes_;
  return true;
}

bool Transfer::advance(Transport& transport, distributed::Statistics& statistics) {
  bool progress = false;
  for (; !is_done(); progress = true) {
    if (!chunk_) {
      if (!start_chunk(transport, statistics)) break;
    } else {
      if (!transport.finished(*chunk_)) break;
      chunk_.reset();
    }
  }
  return progress;
}

}  // namespace lacuna::detail

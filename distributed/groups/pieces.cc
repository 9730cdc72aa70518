#include "distributed/groups/pieces.h"

#include <fmt/format.h>

#include <algorithm>

namespace lacuna::detail::groups {
namespace {

/// A late piece is compared with its message if at most so many from that group have been decoded since.
constexpr size_t kDecodedToRemember = 256;

/// About what a logged message takes, with the piece that is made of it.
int64_t cost_in_log(int64_t bytes, const ErasureCode& code) {
  constexpr int64_t kOverhead = 512;
  return bytes + (code.needed() > 1 ? code.piece_bytes(bytes) : 0) + kOverhead;
}

void require_same_message(const PieceLabel& label, int sender, const Packet& other) {
  if (label.digest != other.header.piece.digest || label.bytes != other.header.piece.bytes)
    refuse_different_bytes(sender, other.from);
}

}  // namespace

void refuse_different_bytes(int process, int other) {
  throw Error(fmt::format(
      "ranks {} and {} are members of one group, but computed different bytes; members must be fed the same data and "
      "make the same calls, and their ops must be repeatable",
      std::min(process, other), std::max(process, other)));
}

Pieces::Pieces(Post& post, int needed, int64_t most_bytes)
    : post_(post),
      code_(needed, static_cast<int>(membership_.members(0).size())),
      most_bytes_(most_bytes),
      channels_(membership_.groups()),
      cursors_(membership_.processes()) {}

uint64_t Pieces::send(std::span<const int> groups, std::span<const std::byte> message) {
  const int64_t bytes = std::ssize(message), padded = code_.piece_bytes(bytes) * code_.needed();
  const auto outgoing = std::make_shared<Outgoing>(Outgoing{post_.pool().take(padded), bytes, digest(message)});
  const std::span<std::byte> copy = outgoing->padded->extend(padded);
  std::fill(std::ranges::copy(message, copy.begin()).out, copy.end(), std::byte{0});
  outgoing->logs = static_cast<int>(groups.size());
  logged_bytes_ += cost_in_log(bytes, code_);
  for (const int group : groups) {
    Channel& channel = channels_[group];
    channel.log.push_back({from_now(channel.next_out), outgoing});
    channel.log_bytes += bytes;
    channel.next_out = channel.log.back().id.next();
    for (const int process : membership_.members(group)) send_due_pieces(process, channel);
  }
  return outgoing->digest;
}

MessageId Pieces::first_needed_by(int process) const {
  return std::max(post_.said_by(process).needs, {post_.status_of(process).collectives, 0});
}

bool Pieces::is_delivered(int group) const {
  const MessageId end = channels_[group].next_out;
  const auto is_served = [&](int process) {
    return first_needed_by(process) >= end || post_.status_of(process).skips_before > end.collective ||
           (cursors_[process].piece >= end && post_.is_flushed(process));
  };
  return std::ranges::count_if(membership_.members(group), is_served) >= code_.needed();
}

void Pieces::send_piece(int process, const Logged& logged, int index, PacketKind kind) {
  Outgoing& message = *logged.message;
  std::shared_ptr<Message> owner = message.padded;
  std::span<const std::byte> piece;
  if (!code_.is_mixture(index)) {
    piece = code_.piece(message.padded->bytes(), index, {});
  } else {
    std::shared_ptr<Message>& mixture = message.mixtures[index];
    if (!mixture) {
      mixture = post_.pool().take(code_.piece_bytes(message.bytes));
      code_.piece(message.padded->bytes(), index, mixture->extend(code_.piece_bytes(message.bytes)));
    }
    piece = (owner = mixture)->bytes();
  }
  post_.send(process, kind, piece, std::move(owner), {logged.id, index, message.bytes, message.digest});
}

// Peers that are catching up are alive, so they do not count as lost. While too few others are left, this member sends
// enough pieces by itself.
bool Pieces::needs_stand_in(int64_t collective) const {
  int sending = 1, skipping = 0;
  for (const int peer : membership_.peers()) {
    if (post_.is_silent(peer) || post_.status_of(peer).stage == Stage::RETIRED) continue;
    ++(post_.status_of(peer).skips_before > collective ? skipping : sending);
  }
  return sending < code_.needed() && sending + skipping >= code_.needed();
}

void Pieces::send_due_pieces(int process, const Channel& channel) {
  const MessageId needed = first_needed_by(process);
  if (needed >= channel.next_out || post_.has_left(process)) return;
  const auto first_from = [&](MessageId id) {
    return std::ranges::lower_bound(channel.log, std::max(id, needed), {}, &Logged::id);
  };
  Cursor& cursor = cursors_[process];
  for (auto next = first_from(cursor.piece); next != channel.log.end() && post_.has_room_for(process); ++next) {
    send_piece(process, *next, membership_.own_index(), PacketKind::PIECE);
    cursor.piece = next->id.next();
  }
  const auto members = static_cast<int>(membership_.peers().size() + 1);
  for (auto next = first_from(cursor.extra_pieces);
       next != channel.log.end() && next->id < cursor.piece && needs_stand_in(next->id.collective); ++next) {
    for (int extra = 1; extra < code_.needed(); ++extra)
      send_piece(process, *next, (membership_.own_index() + extra) % members, PacketKind::EXTRA_PIECE);
    cursor.extra_pieces = next->id.next();
  }
}

void Pieces::send_more() {
  trim_logs();
  for (int group = 0; group < membership_.groups(); ++group) {
    if (channels_[group].log.empty()) continue;
    for (const int process : membership_.members(group)) send_due_pieces(process, channels_[group]);
  }
}

std::pair<int, int> Pieces::done_and_waiting(int group) const {
  int done = 0, waiting = 0;
  for (const int process : membership_.members(group)) {
    const bool is_done = first_needed_by(process) > channels_[group].log.front().id;
    done += is_done ? 1 : 0;
    waiting += is_done || post_.has_left(process) ? 0 : 1;
  }
  return {done, waiting};
}

void Pieces::drop_oldest(int group) {
  Channel& channel = channels_[group];
  const Logged& oldest = channel.log.front();
  channel.log_bytes -= oldest.message->bytes;
  if (--oldest.message->logs == 0) logged_bytes_ -= cost_in_log(oldest.message->bytes, code_);
  for (const int process : membership_.members(group)) post_.said_to(process).holds = oldest.id.next();
  channel.log.pop_front();
}

void Pieces::trim_logs() {
  for (int group = 0; group < membership_.groups(); ++group) {
    while (!channels_[group].log.empty() && done_and_waiting(group).second == 0) drop_oldest(group);
  }
  // A member that misses a message takes the outcome from one of its peers, so enough of those must be done with it.
  while (logged_bytes_ > most_bytes_) {
    int longest = kNobody;
    for (int group = 0; group < membership_.groups(); ++group) {
      if (channels_[group].log.empty() || done_and_waiting(group).first < code_.needed()) continue;
      if (longest == kNobody || channels_[group].log_bytes > channels_[longest].log_bytes) longest = group;
    }
    if (longest == kNobody) return;
    drop_oldest(longest);
  }
}

void Pieces::take(Packet piece) {
  const int group = membership_.group_of(piece.from);
  const PieceLabel label = piece.header.piece;
  Reader({}, piece.from)
      .require(label.index >= 0 && label.index < std::ssize(membership_.members(group)) && label.bytes > 0 &&
                   code_.piece_bytes(label.bytes) == piece.header.body_bytes,
               "it is an impossible piece");
  Channel& channel = channels_[group];
  if (label.message < from_now(channel.next_in)) {
    if (const auto decoded = channel.decoded.find(label.message); decoded != channel.decoded.end())
      require_same_message(decoded->second.first, decoded->second.second, piece);
    return post_.release(piece);
  }
  std::vector<Packet>& pieces = channel.arrived[label.message];
  if (!pieces.empty()) require_same_message(pieces[0].header.piece, pieces[0].from, piece);
  if (std::ranges::any_of(pieces, [&](const Packet& other) { return other.header.piece.index == label.index; }))
    return post_.release(piece);
  pieces.push_back(std::move(piece));
}

bool Pieces::receive(int group, Message& message) {
  Channel& channel = channels_[group];
  const auto found = channel.arrived.find(from_now(channel.next_in));
  if (found == channel.arrived.end() || std::ssize(found->second) < code_.needed()) return false;
  std::vector<ErasureCode::Piece> pieces;
  std::vector<int> senders;
  for (const Packet& piece : found->second) {
    pieces.push_back({static_cast<int>(piece.header.piece.index), piece.body->bytes()});
    senders.push_back(piece.from);
  }
  // The first pieces need no arithmetic.
  std::ranges::sort(pieces, {}, &ErasureCode::Piece::index);
  const PieceLabel label = found->second[0].header.piece;
  message.clear();
  code_.decode(std::span(pieces).first(code_.needed()),
               message.extend(code_.piece_bytes(label.bytes) * code_.needed()));
  message.clear();
  if (digest(message.extend(label.bytes)) != label.digest)
    throw Error(fmt::format("a message from {} was damaged on its way", ranks_text(senders)));
  channel.decoded.emplace(label.message, std::pair(label, senders[0]));
  if (channel.decoded.size() > kDecodedToRemember) channel.decoded.erase(channel.decoded.begin());
  pass(group);
  return true;
}

bool Pieces::can_arrive(int group) const {
  const Channel& channel = channels_[group];
  const MessageId id = from_now(channel.next_in);
  const auto found = channel.arrived.find(id);
  const auto is_expected = [&](int process) {
    if (found != channel.arrived.end() && std::ranges::count(found->second, process, &Packet::from) > 0) return true;
    const Status& status = post_.status_of(process);
    return !post_.is_silent(process) && post_.said_by(process).holds <= id && status.skips_before <= id.collective &&
           (status.stage == Stage::RUNNING || status.collectives > id.collective);
  };
  return std::ranges::count_if(membership_.members(group), is_expected) >= code_.needed();
}

void Pieces::pass(int group) {
  Channel& channel = channels_[group];
  channel.next_in = from_now(channel.next_in).next();
  for (const int process : membership_.members(group)) post_.said_to(process).needs = channel.next_in;
  drop_arrived(channel);
}

void Pieces::drop_skipped() {
  for (Channel& channel : channels_) drop_arrived(channel);
}

void Pieces::drop_arrived(Channel& channel) {
  const auto end = channel.arrived.lower_bound(from_now(channel.next_in));
  for (auto message = channel.arrived.begin(); message != end; message = channel.arrived.erase(message)) {
    for (const Packet& piece : message->second) post_.release(piece);
  }
}

}  // namespace lacuna::detail::groups

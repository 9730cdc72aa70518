#include "distributed/coded/codes/replies.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "distributed/coded/codes/mixing.h"
#include "graph/dim_algebra.h"
#include "ops/simd/rows.h"

namespace lacuna::detail {
namespace {

void put_ids(std::span<const int64_t> ids, Message& message) {
  int64_t limit = 0;
  // A key may be any int64.
  for (const int64_t id : ids) limit = std::max(limit, id < 0 || id >= kMaxElements ? RowFormat::kNoLimit : id + 1);
  message.put(limit);
  RowFormat{.id_limit = limit}.write_ids(ids, message);
}

/// Adds them to `ids`, and returns how many there are.
int64_t take_ids(Reader& message, std::vector<int64_t>& ids) {
  const auto limit = message.get<int64_t>();
  message.require(limit == RowFormat::kNoLimit || (limit >= 0 && limit <= kMaxElements), "it has an impossible row");
  return RowFormat{.id_limit = limit}.read_ids(message, ids);
}

/// Adds the next field of each of the group's replies, decoded, to `sum`.
void add_decoded_field(const GroupDecoding& group, std::span<Reader> replies, std::span<float> sum) {
  const int64_t length = ceil_div(std::ssize(sum), group.group->code->parts);
  std::vector<const float*> fields(group.workers.size());
  std::ranges::transform(group.workers, fields.begin(),
                         [&](int worker) { return replies[worker].take<float>(length).data(); });
  add_decoded<float>(fields, group.weights, sum);
}

}  // namespace

void ReplyCoder::encode_dense(int worker, std::span<const GradientTerm> terms, Message& reply) const {
  const WorkerGroup& group = code_.group_of(worker);
  std::vector<HeldGradient<float>> held(terms.size());
  for (int i = 0; i < std::ssize(terms); ++i)
    held[i] = {std::span(terms[i].values, terms[i].width), group.code->coefficients(worker - group.first, i)};
  encode_values<float>(held, reply.add<float>(part_width(terms[0].width)));
}

void ReplyCoder::decode_dense(std::span<const GroupDecoding> decoding, std::span<Reader> replies, int64_t size,
                              Message& sum) const {
  const std::span<float> values = sum.add<float>(size);
  std::ranges::fill(values, 0.0F);
  for (const GroupDecoding& group : decoding) add_decoded_field(group, replies, values);
}

int64_t ReplyCoder::number_slots(std::span<const int64_t> ids, int64_t width) {
  keys_.assign(ids.begin(), ids.end());
  if (width == 1) std::ranges::transform(ids, keys_.begin(), [this](int64_t id) { return id / code_.parts; });
  slots_.number(keys_, distinct_);
  return std::ssize(distinct_);
}

void ReplyCoder::encode_rows(int worker, std::span<const GradientTerm> terms, Message& reply) {
  const WorkerGroup& group = code_.group_of(worker);
  const int member = worker - group.first;
  const int64_t width = terms[0].width;
  if (has_one_term(group)) {
    const std::span<const int64_t> ids = terms[0].ids;
    reply.put(digest(std::as_bytes(ids)));
    put_ids(ids.first(member <= code_.load - code_.parts ? ids.size() : 0), reply);
    const GradientTerm flat{.values = terms[0].values, .width = std::ssize(ids) * width};
    return encode_dense(worker, {&flat, 1}, reply);
  }
  ids_.clear();
  for (const GradientTerm& term : terms) ids_.insert(ids_.end(), term.ids.begin(), term.ids.end());
  rows_.number(ids_, distinct_);
  put_ids(distinct_, reply);
  // The slots come in the order that the distinct ids alone give them, which is all that the coordinator sees.
  const int64_t slot_width = part_width(width);
  sums_.assign(number_slots(ids_, width) * slot_width, 0);
  const int64_t* slot = slots_.numbers.data();
  for (int held = 0; held < std::ssize(terms); ++held) {
    const std::span<const double> coefficients = group.code->coefficients(member, held);
    const float* row = terms[held].values;
    for (const int64_t id : terms[held].ids) {
      double* const out = sums_.data() + *slot++ * slot_width;
      for (int64_t first = 0, part = width == 1 ? id % code_.parts : 0; first < width; first += slot_width, ++part) {
        for (int64_t i = 0; i < std::min(slot_width, width - first); ++i) out[i] += coefficients[part] * row[first + i];
      }
      row += width;
    }
  }
  std::ranges::copy(sums_, reply.add<float>(std::ssize(sums_)).begin());
}

void ReplyCoder::decode_identical(const GroupDecoding& group, std::span<Reader> replies, int64_t width) {
  // The first of those that are used is early enough in its group to have sent the ids.
  Reader& first = replies[group.workers[0]];
  const auto expected = first.get<uint64_t>();
  const int64_t rows = take_ids(first, decoded_ids_);
  first.require(digest(std::as_bytes(std::span(decoded_ids_).last(rows))) == expected, "its ids are damaged");
  for (const int worker : std::span(group.workers).subspan(1)) {
    if (replies[worker].get<uint64_t>() != expected) {
      throw Error(
          fmt::format("ranks {} and {} found other rows in the same examples; was every rank fed the same batch?",
                      group.workers[0] + 1, worker + 1));
    }
    ids_.clear();
    take_ids(replies[worker], ids_);
  }
  // Before any memory is set aside for them.
  Reader(first).take<float>(part_width(rows * width));
  decoded_.resize(decoded_.size() + rows * width);
  add_decoded_field(group, replies, std::span(decoded_).last(rows * width));
}

void ReplyCoder::decode_separate(const GroupDecoding& group, std::span<Reader> replies, int64_t width) {
  const int64_t slot_width = part_width(width);
  ids_.clear();
  std::vector<int64_t> counts(group.workers.size());
  std::ranges::transform(group.workers, counts.begin(), [&](int worker) { return take_ids(replies[worker], ids_); });
  for (size_t i = 0; i < counts.size(); ++i)
    Reader(replies[group.workers[i]]).take<float>(width == 1 ? 0 : counts[i] * slot_width);

  // Each reply is spread out over the slots of the whole group, after which they decode as vectors.
  const int64_t slot_count = number_slots(ids_, width);
  const int64_t length = slot_count * slot_width;
  aligned_.assign(counts.size() * length, 0);
  std::vector<const float*> fields(counts.size());
  std::vector<bool> is_filled;
  std::span<const int64_t> slots = slots_.numbers;
  for (size_t i = 0; i < counts.size(); slots = slots.subspan(counts[i++])) {
    keys_.clear();
    is_filled.assign(slot_count, false);
    for (const int64_t slot : slots.first(counts[i])) {
      if (!is_filled[slot]) keys_.push_back(slot);
      is_filled[slot] = true;
    }
    const float* const values = replies[group.workers[i]].take<float>(std::ssize(keys_) * slot_width).data();
    scatter_add_rows(values, slot_width, keys_, 0, 1, aligned_.data() + i * length);
    fields[i] = aligned_.data() + i * length;
  }
  parts_.assign(code_.parts * length, 0);
  add_decoded<float>(fields, group.weights, parts_);

  rows_.number(ids_, distinct_);
  decoded_ids_.insert(decoded_ids_.end(), distinct_.begin(), distinct_.end());
  for (int64_t i = 0, next_row = 0; i < std::ssize(ids_); ++i) {
    if (rows_.numbers[i] != next_row) continue;
    ++next_row;
    for (int64_t first = 0, part = width == 1 ? ids_[i] % code_.parts : 0; first < width; first += slot_width, ++part) {
      const auto values = parts_.begin() + part * length + slots_.numbers[i] * slot_width;
      decoded_.insert(decoded_.end(), values, values + std::min(slot_width, width - first));
    }
  }
}

void ReplyCoder::decode_rows(std::span<const GroupDecoding> decoding, std::span<Reader> replies, int64_t width,
                             Message& sum) {
  decoded_ids_.clear();
  decoded_.clear();
  for (const GroupDecoding& group : decoding) {
    if (has_one_term(*group.group)) {
      decode_identical(group, replies, width);
    } else {
      decode_separate(group, replies, width);
    }
  }
  rows_.number(decoded_ids_, distinct_);
  put_ids(distinct_, sum);
  accumulate_rows(decoded_.data(), width, rows_.numbers, 0, sum.add<float>(std::ssize(distinct_) * width).data());
}

RowsView read_summed_rows(Reader& sum, int64_t width, std::vector<int64_t>& ids) {
  ids.clear();
  const int64_t rows = take_ids(sum, ids);
  return {ids, sum.take<float>(rows * width).data(), width};
}

}  // namespace lacuna::detail

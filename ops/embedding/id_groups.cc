#include "ops/embedding/id_groups.h"
#include "graph/system/prefetch.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "ops/embedding/distinct_ids.h"
#include "ops/embedding/ids.h"

namespace lacuna::detail {
namespace {

/// A part has between one and two times this many positions, unless it holds a very common id.
constexpr int64_t kPositionsInPart = 1536;
/// The most and the fewest positions that one task sorts into parts. Their number does not change the result.
constexpr int64_t kPositionsInBlock = 8192;
constexpr int64_t kFewestInBlock = 1024;

/// Up to this many positions fit the cache as one part, and sorting them into parts would cost more than it saves.
constexpr int64_t kMostInSolePart = 12'288;

/// `finer` is how many times smaller than usual the parts are to be.
int64_t part_count(int64_t positions, int64_t finer) {
  if (positions * finer <= kMostInSolePart) return 1;
  const int64_t parts = positions * (finer > 2 ? 2 * finer : finer) / kPositionsInPart;
  return static_cast<int64_t>(
      std::bit_floor(static_cast<uint64_t>(std::clamp<int64_t>(parts, 1, IdGroups::kMostParts))));
}

/// One run of the op, and its scratch memory.
class Grouper {
 public:
  static int64_t scratch_length(int64_t positions) {
    return (positions / kFewestInBlock + 1) * kRunsInBlock + 4 * positions + 4 * (positions + IdGroups::kMostParts);
  }

  Grouper(const Frame& frame, std::span<const std::optional<int64_t>> paddings, bool parts_common_ids)
      : groups_(*frame.output),
        lookups_(frame.inputs),
        paddings_(paddings),
        count_(groups_.position_count),
        common_bit_(parts_common_ids && groups_.parts.size() > 1 ? 1 : 0),
        part_bits_(std::countr_zero(groups_.parts.size()) - common_bit_),
        block_length_(
            std::clamp(std::max(count_ / 32, frame.finer(kPositionsInBlock)), kFewestInBlock, kPositionsInBlock)),
        blocks_(groups_.parts.size() == 1 ? 1 : ceil_div(count_, block_length_)),
        sorted_ids_(reinterpret_cast<int64_t*>(frame.scratch)),
        run_starts_(reinterpret_cast<int32_t*>(sorted_ids_ + count_)),
        sorted_(run_starts_ + blocks_ * kRunsInBlock),
        numbers_(sorted_ + count_),
        spare_buckets_(numbers_ + count_) {
    if (common_bit_ != 0) find_common_ids();
  }

  void run(const Kernel& kernel) const {
    if (groups_.parts.size() == 1) {
      list_all();
    } else {
      kernel.parallel_for(count_, block_length_, [&](int64_t begin, int64_t end) { sort_block(begin, end); });
    }
    kernel.parallel_for(std::ssize(groups_.parts), frame_of(kernel).finer(2), [&](int64_t begin, int64_t end) {
      for (int64_t part = begin; part < end; ++part) group_part(part);
    });
    int32_t before = 0;
    for (IdGroups::Part& part : groups_.parts) part.groups_before = std::exchange(before, before + part.groups);
  }

 private:
  /// Each block records where each part's run starts, where the padding's run starts, and where the last run ends.
  static constexpr int64_t kRunsInBlock = IdGroups::kMostParts + 2;
  static constexpr int64_t kRunsAhead = 2;

  static size_t hash_of(int64_t id, int bits) { return DistinctIds::hash(id) >> 1 >> (63 - bits); }

  /// Boyer and Moore's majority vote for each hash, on a sample of the ids.
  void find_common_ids() {
    constexpr int64_t kSampled = 256;
    std::array<int, IdGroups::kMostParts / 2> leads{};
    common_ids_.fill(0);
    for (const Slot* lookup : lookups_) {
      const std::span<const int64_t> ids = ids_of(*lookup);
      for (int64_t i = 0, sampled = std::ssize(ids) * kSampled / count_; i < sampled; ++i) {
        const int64_t id = ids[(mix(i) >> 32) * ids.size() >> 32];
        const size_t hash = hash_of(id, part_bits_);
        if (leads[hash] == 0) common_ids_[hash] = id;
        leads[hash] += common_ids_[hash] == id ? 1 : -1;
      }
    }
  }

  std::span<const int32_t> run_of(int64_t block, int64_t part) const {
    const int32_t* const starts = run_starts_ + block * kRunsInBlock;
    return {sorted_ + starts[part], sorted_ + starts[part + 1]};
  }

  /// With many parts, each run is too short for the processor to prefetch it by itself.
  void prefetch_run(std::span<const int32_t> run) const {
    constexpr size_t kIdsInLine = 8, kMostPrefetched = 64;
    for (size_t i = 0; i < std::min(run.size(), kMostPrefetched); i += kIdsInLine) {
      prefetch(run.data() + i);
      prefetch(sorted_ids_ + (run.data() - sorted_) + i);
    }
  }

  /// Makes one block with one run, of every position that is not padding.
  void list_all() const {
    int32_t position = 0, count = 0;
    for (size_t lookup = 0; lookup < lookups_.size(); ++lookup) {
      const std::optional<int64_t> padding = paddings_[lookup];
      for (const int64_t id : ids_of(*lookups_[lookup])) {
        sorted_[count] = position++;
        sorted_ids_[count] = id;
        count += id == padding ? 0 : 1;
      }
    }
    run_starts_[0] = 0;
    run_starts_[1] = count;
  }

  void sort_block(int64_t begin, int64_t end) const {
    const auto parts = static_cast<uint16_t>(groups_.parts.size());
    // The groups' own memory is free until all the blocks are sorted.
    int64_t* const joined = groups_.ids + begin;
    const int64_t* const ids = lookups_.size() == 1 ? lookups_[0]->ints + begin : joined;
    std::array<uint16_t, kPositionsInBlock> part_of;
    std::array<int32_t, kRunsInBlock> next;
    std::fill_n(next.begin(), parts + 2, 0);
    int64_t first = 0;
    for (size_t lookup = 0; lookup < lookups_.size(); ++lookup) {
      const std::span<const int64_t> own = ids_of(*lookups_[lookup]);
      const int64_t from = std::max(begin, first), to = std::min(end, first + std::ssize(own));
      if (from < to && ids == joined) std::copy_n(own.data() + (from - first), to - from, joined + (from - begin));
      const std::optional<int64_t> padding = paddings_[lookup];
      const auto count_parts = [&](const auto& part_for) {
        for (int64_t i = from - begin; i < to - begin; ++i)
          ++next[part_of[i] = ids[i] == padding ? parts : part_for(ids[i])];
      };
      if (common_bit_ == 0) {
        count_parts([bits = part_bits_](int64_t id) { return hash_of(id, bits); });
      } else {
        count_parts([this](int64_t id) {
          const size_t hash = hash_of(id, part_bits_);
          return 2 * hash + (id == common_ids_[hash] ? 1 : 0);
        });
      }
      first += std::ssize(own);
    }
    std::exclusive_scan(next.begin(), next.begin() + parts + 2, next.begin(), static_cast<int32_t>(begin));
    std::copy_n(next.begin(), parts + 2, run_starts_ + begin / block_length_ * kRunsInBlock);
    // The scattered writes stay in cache, and those to memory are in order.
    std::array<uint16_t, kPositionsInBlock> order;
    for (int64_t i = 0; i < end - begin; ++i) order[next[part_of[i]]++ - begin] = static_cast<uint16_t>(i);
    int32_t* const sorted = sorted_ + begin;
    int64_t* const sorted_ids = sorted_ids_ + begin;
    for (int64_t at = 0; at < end - begin; ++at) {
      sorted[at] = static_cast<int32_t>(begin + order[at]);
      sorted_ids[at] = ids[order[at]];
    }
  }

  void list_one_group(int64_t index, int32_t count) const {
    IdGroups::Part& part = groups_.parts[index];
    part.groups = 1;
    part.largest_group = groups_.ends[part.first] = count;
    groups_.ids[part.first] = common_ids_[index / 2];
    uint32_t* positions = groups_.positions + part.first;
    for (int64_t block = 0; block < blocks_; ++block)
      positions = std::ranges::copy(run_of(block, index), positions).out;
    positions[-1] |= PositionGroups::kLastOfGroup;
  }

  void group_part(int64_t index) const {
    IdGroups::Part& part = groups_.parts[index];
    int32_t count = part.first = 0;
    for (int64_t block = 0; block < blocks_; ++block) {
      part.first += static_cast<int32_t>(run_of(block, index).data() - run_of(block, 0).data());
      count += static_cast<int32_t>(run_of(block, index).size());
    }
    if ((index & common_bit_) != 0 && count > 0) return list_one_group(index, count);
    constexpr int64_t kBucketsOnStack = 8192;
    std::array<int32_t, kBucketsOnStack> on_stack;
    const int64_t needed = DistinctIds::bucket_count(count);
    DistinctIds distinct(needed <= kBucketsOnStack
                             ? std::span<int32_t>(on_stack).first(std::min(2 * needed, kBucketsOnStack))
                             : std::span(spare_buckets_ + 4 * (part.first + index), needed),
                         groups_.ids + part.first, part_bits_);
    int32_t* const ends = groups_.ends + part.first;
    int32_t* const numbers = numbers_ + part.first;
    uint32_t* const positions = groups_.positions + part.first;
    int32_t* number = numbers;
    for (int64_t block = 0; block < blocks_; ++block) {
      if (block + kRunsAhead < blocks_) prefetch_run(run_of(block + kRunsAhead, index));
      const std::span<const int32_t> run = run_of(block, index);
      for (const int64_t id : std::span(sorted_ids_ + (run.data() - sorted_), run.size()))
        *number++ = distinct.number(id);
    }
    const auto groups = static_cast<int32_t>(distinct.count());
    std::fill_n(ends, groups, 0);
    for (int64_t i = 0; i < count; ++i) ++ends[numbers[i]];
    part.groups = groups;
    part.largest_group = std::accumulate(ends, ends + groups, 0, [](int32_t a, int32_t b) { return std::max(a, b); });
    std::exclusive_scan(ends, ends + groups, ends, 0);
    number = numbers;
    for (int64_t block = 0; block < blocks_; ++block) {
      for (const int32_t position : run_of(block, index)) positions[ends[*number++]++] = position;
    }
    for (int32_t group = 0; group < groups; ++group) positions[ends[group] - 1] |= PositionGroups::kLastOfGroup;
  }

  IdGroups groups_;
  std::span<const Slot* const> lookups_;
  std::span<const std::optional<int64_t>> paddings_;
  int64_t count_;
  /// 1 if each hash has two parts, of which the second holds only the hash's entry in `common_ids_`.
  int common_bit_;
  int part_bits_;
  std::array<int64_t, IdGroups::kMostParts / 2> common_ids_;
  int64_t block_length_;
  int64_t blocks_;
  /// Each block's ids by part, where each part's run of them starts, and their positions.
  int64_t* sorted_ids_;
  int32_t* run_starts_;
  int32_t* sorted_;
  int32_t* numbers_;
  int32_t* spare_buckets_;
};

struct GroupIds final : Builtin {
  explicit GroupIds(std::vector<std::optional<int64_t>> padding_ids, bool any_order)
      : paddings(std::move(padding_ids)), in_any_order(any_order) {}
  std::string_view name() const override { return "group_ids"; }
  std::string attributes() const override {
    const char* const order = in_any_order ? "in any order" : "";
    if (std::ranges::count(paddings, std::optional<int64_t>()) == std::ssize(paddings)) return order;
    std::vector<std::string> texts;
    for (const std::optional<int64_t>& padding : paddings) texts.push_back(padding ? std::to_string(*padding) : "none");
    return fmt::format("padding_id={}{}{}", fmt::join(texts, " "), in_any_order ? ", " : "", order);
  }
  Type infer(Inference& in) const override {
    std::vector<Dim> positions;
    for (size_t i = 0; i < in.input_count(); ++i) positions.push_back(id_count(in.type(i)));
    return Type::ids({IdGroups::packed_length(sum_of(positions))});
  }
  int64_t scratch_bytes(const Extents& extents) const override {
    return Grouper::scratch_length(extents.output[0] / 3) * int64_t{sizeof(int32_t)};
  }

  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    const auto bags_in = [](const Slot& ids) { return ids.node->type.kind == Kind::BAGS ? ids.shape[0] : 0; };
    int64_t positions = 0;
    for (const Slot* ids : frame.inputs) {
      positions += std::ssize(ids_of(*ids));
      if (std::max(positions, bags_in(*ids)) > DistinctIds::kMostIds) kernel.fail("one sum takes fewer than 2^31 rows");
    }
    // The bags that an owner is sent hold fewer ids than their type allows.
    frame.output->row_count = positions;
    const int64_t finer = in_any_order ? kGrain / frame.finer(kGrain) : 1;
    frame.output->ints[0] = part_count(positions, finer);
    Grouper(frame, paddings, finer > 2).run(kernel);
    const IdGroups groups(*frame.output);
    if (frame.inputs.size() == 1 && bags_in(frame.input(0)) == 0) return;
    kernel.parallel_for(positions, kGrain, [&](int64_t begin, int64_t end) {
      int64_t first = 0;
      for (int32_t lookup = 0; lookup < std::ssize(frame.inputs); first += std::ssize(ids_of(frame.input(lookup++)))) {
        const Slot& ids = frame.input(lookup);
        const int64_t from = std::max(begin, first), to = std::min(end, first + std::ssize(ids_of(ids)));
        if (from >= to) continue;
        std::fill(groups.lookups + from, groups.lookups + to, lookup);
        const int64_t bags = bags_in(ids);
        if (bags == 0) continue;
        for (int64_t bag = std::upper_bound(ids.offsets, ids.offsets + bags, from - first) - ids.offsets - 1;
             bag < bags && first + ids.offsets[bag] < to; ++bag)
          std::fill(groups.bags + std::max(from, first + ids.offsets[bag]),
                    groups.bags + std::min(to, first + ids.offsets[bag + 1]), bag);
      }
    });
  }

  std::vector<std::optional<int64_t>> paddings;
  bool in_any_order;
};

}  // namespace

std::shared_ptr<const Op> group_ids(std::vector<std::optional<int64_t>> paddings) {
  return std::make_shared<GroupIds>(std::move(paddings), false);
}

std::shared_ptr<const Op> group_ids_in_any_order(const Op& group_ids) {
  return std::make_shared<GroupIds>(dynamic_cast<const GroupIds&>(group_ids).paddings, true);
}

IdGroups::IdGroups(const Slot& packed)
    : position_count(packed.row_count),
      parts(reinterpret_cast<Part*>(packed.ints + 1), packed.ints[0]),
      ids(packed.ints + kHeadLength),
      ends(reinterpret_cast<int32_t*>(ids + position_count)),
      positions(reinterpret_cast<uint32_t*>(ends + position_count)),
      bags(ends + 2 * position_count),
      lookups(bags + position_count) {}

int64_t IdGroups::largest_group() const { return std::ranges::max(parts, {}, &Part::largest_group).largest_group; }

}  // namespace lacuna::detail

// Arrow arrays and streams, built by hand as Arrow's columnar format and C data interface describe them.
#pragma once

#include <lacuna/io/arrow.h>

#include <cerrno>
#include <deque>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace lacuna::test {

template <class Value>
std::string buffer_of(const std::vector<Value>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(Value)};
}

/// "011" sets bits 1 and 2.
inline std::string bitmap_of(const std::string& digits) {
  std::string bits(digits.size() / 8 + 1, '\0');
  for (size_t i = 0; i < digits.size(); ++i) bits[i / 8] = static_cast<char>(bits[i / 8] | (digits[i] - '0') << i % 8);
  return bits;
}

struct HandArray {
  /// A 0 in `digits` makes that value null.
  HandArray valid(const std::string& digits) const {
    HandArray copy = *this;
    copy.buffers[0] = bitmap_of(digits);
    return copy;
  }
  HandArray sliced(int64_t first, int64_t count) const {
    HandArray copy = *this;
    copy.offset += first;
    copy.length = count;
    return copy;
  }
  HandArray named(const std::string& text) const {
    HandArray copy = *this;
    copy.name = text;
    return copy;
  }

  std::string format;
  int64_t length;
  std::vector<std::string> buffers;
  std::vector<HandArray> children{};
  /// Empty, or one array.
  std::vector<HandArray> dictionary{};
  int64_t offset = 0;
  std::string name{};
};

template <class Value>
HandArray fixed_array(const std::string& format, const std::vector<Value>& values) {
  return {format, std::ssize(values), {"", buffer_of(values)}};
}

template <class Offset = int32_t>
HandArray string_array(const std::vector<std::string>& texts, const std::string& format = "u") {
  std::vector<Offset> offsets{0};
  std::string bytes;
  for (const std::string& text : texts) offsets.push_back(static_cast<Offset>((bytes += text).size()));
  return {format, std::ssize(texts), {"", buffer_of(offsets), bytes}};
}

template <class Offset = int32_t>
HandArray list_array(const std::vector<Offset>& offsets, const HandArray& items, const std::string& format = "+l") {
  return {format, std::ssize(offsets) - 1, {"", buffer_of(offsets)}, {items}};
}

inline HandArray struct_array(const std::vector<HandArray>& columns) {
  return {"+s", columns[0].length, {""}, columns};
}

/// A stream of struct arrays. Everything that it hands out holds a share of it until that is released.
class HandStream : public std::enable_shared_from_this<HandStream> {
 public:
  explicit HandStream(std::vector<HandArray> batches) : batches_(std::move(batches)) {}

  ArrowArrayStream exported() {
    return shared(
        ArrowArrayStream{[](ArrowArrayStream* stream, ArrowSchema* out) {
                           HandStream& self = of(stream);
                           *out = self.shared(*self.schema_of(self.batches_[0]));
                           return 0;
                         },
                         [](ArrowArrayStream* stream, ArrowArray* out) {
                           HandStream& self = of(stream);
                           const bool has_ended = self.next_ == self.batches_.size();
                           *out = has_ended ? ArrowArray{} : self.shared(*self.array_of(self.batches_[self.next_++]));
                           return has_ended && !self.failure.empty() ? EIO : 0;
                         },
                         [](ArrowArrayStream* stream) { return of(stream).failure.c_str(); }, nullptr, nullptr});
  }

  /// If this is set, the stream fails in place of ending.
  std::string failure;

 private:
  using Share = std::shared_ptr<HandStream>;

  static HandStream& of(ArrowArrayStream* stream) { return **static_cast<Share*>(stream->private_data); }

  template <class Struct>
  Struct shared(Struct plain) {
    plain.private_data = new Share(shared_from_this());
    plain.release = [](Struct* gone) {
      gone->release = nullptr;
      delete static_cast<Share*>(gone->private_data);
    };
    return plain;
  }

  ArrowSchema* schema_of(const HandArray& array) {
    std::vector<ArrowSchema*>& children = schema_lists_.emplace_back();
    for (const HandArray& child : array.children) children.push_back(schema_of(child));
    ArrowSchema* const dictionary = array.dictionary.empty() ? nullptr : schema_of(array.dictionary[0]);
    schemas_.push_back({array.format.c_str(), array.name.c_str(), nullptr, ARROW_FLAG_NULLABLE, std::ssize(children),
                        children.data(), dictionary, nullptr, nullptr});
    return &schemas_.back();
  }

  ArrowArray* array_of(const HandArray& array) {
    std::vector<const void*>& buffers = buffer_lists_.emplace_back();
    for (const std::string& buffer : array.buffers) buffers.push_back(buffer.empty() ? nullptr : buffer.data());
    std::vector<ArrowArray*>& children = array_lists_.emplace_back();
    for (const HandArray& child : array.children) children.push_back(array_of(child));
    ArrowArray* const dictionary = array.dictionary.empty() ? nullptr : array_of(array.dictionary[0]);
    // A count of -1 says that the nulls have not been counted.
    arrays_.push_back({array.length, -1, array.offset, std::ssize(buffers), std::ssize(children), buffers.data(),
                       children.data(), dictionary, nullptr, nullptr});
    return &arrays_.back();
  }

  std::vector<HandArray> batches_;
  size_t next_ = 0;
  std::deque<ArrowSchema> schemas_;
  std::deque<ArrowArray> arrays_;
  std::deque<std::vector<ArrowSchema*>> schema_lists_;
  std::deque<std::vector<ArrowArray*>> array_lists_;
  std::deque<std::vector<const void*>> buffer_lists_;
};

/// The batches have these sizes, and one more has the remaining rows.
inline io::ArrowTable table_of(const std::vector<HandArray>& columns, const std::vector<int64_t>& sizes = {}) {
  const HandArray whole = struct_array(columns);
  std::vector<HandArray> batches;
  int64_t first = 0;
  for (const int64_t size : sizes) batches.push_back(whole.sliced(std::exchange(first, first + size), size));
  batches.push_back(whole.sliced(first, whole.length - first));
  ArrowArrayStream stream = std::make_shared<HandStream>(std::move(batches))->exported();
  return io::ArrowTable(&stream);
}

/// The same made-up rows as columns, and as the CSV that pandas writes for them.
struct TwinRows {
  explicit TwinRows(int rows) {
    std::vector<int8_t> labels;
    std::vector<std::string> users, tags;
    std::vector<int64_t> items, days;
    std::vector<double> ages;
    std::vector<float> prices;
    std::vector<int32_t> tag_ends{0};
    std::string has_age, is_new;
    for (int i = 0; i < rows; ++i) {
      labels.push_back(i % 7 + i % 5 + i % 9 > 9 ? 1 : 0);
      users.push_back("user number " + std::to_string(i * i % 61));
      items.push_back(i * 13 % 47);
      ages.push_back(20 + i % 7 * 5);
      has_age += i % 11 == 0 ? '0' : '1';
      prices.push_back(static_cast<float>(i % 5 * 10 + 1) / 10);
      is_new += i % 3 == 0 ? '1' : '0';
      // 1,704,067,200 is the start of 2024.
      days.push_back((1'704'067'200 + int64_t{i} % 9 * 86'400) * 1000);
      csv += std::to_string(labels.back()) + ',' + users.back() + ',' + std::to_string(items.back()) + ',' +
             (i % 11 == 0 ? "" : std::to_string(20 + i % 7 * 5) + ".0") + ',' + std::to_string(i % 5) + ".1," +
             (i % 3 == 0 ? "True" : "False") + ",2024-01-0" + std::to_string(1 + i % 9) + ',';
      for (int tag = 0; tag < i % 4; ++tag)
        csv += (tag > 0 ? "|" : "") + tags.emplace_back("t" + std::to_string((i + tag) % 17));
      tag_ends.push_back(static_cast<int32_t>(tags.size()));
      csv += '\n';
    }
    columns = {fixed_array("c", labels).named("y"),     string_array(users).named("user"),
               fixed_array("l", items).named("item"),   fixed_array("g", ages).valid(has_age).named("age"),
               fixed_array("f", prices).named("price"), HandArray{"b", rows, {"", bitmap_of(is_new)}}.named("new"),
               fixed_array("tsm:", days).named("day"),  list_array(tag_ends, string_array(tags)).named("tags")};
  }

  std::vector<HandArray> columns;
  std::string csv = "y,user,item,age,price,new,day,tags\n";
};

}  // namespace lacuna::test

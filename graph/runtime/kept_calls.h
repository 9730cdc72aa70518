// The calls of a Runtime whose outcomes a group keeps for its late members. distributed/groups/ implements the keeping.
#pragma once

#include <lacuna/graph/tensor.h>

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "graph/random.h"
#include "graph/system/digest.h"
#include "graph/system/group_member.h"
#include "graph/system/message.h"

namespace lacuna::detail {

/// A call that needs the weights. A member whose weights are out of date takes the outcome from its group instead. The
/// outcome may be an Error.
struct KeptCall {
  enum class Kind {
    /// It involves no other rank, so some members may make it and others not.
    LOCAL,
    COLLECTIVE,
    /// A collective call that changes the weights.
    TRAINING
  };

  Kind kind = Kind::LOCAL;
  /// A digest of the function and its arguments.
  uint64_t key = 0;
  /// Makes the call, and returns about how many bytes `write` would add.
  std::function<int64_t()> run{};
  std::function<void(Message&)> write{};
  std::function<void(Reader&)> read{};
  /// Called first whenever the outcome comes from the group.
  std::function<void()> skip{};
};

/// One Runtime's part in a group.
class GroupReplica {
 public:
  virtual ~GroupReplica() = default;
  /// Either runs the call and keeps its outcome, or reads the outcome that another member kept. The caller must hold
  /// none of the store's locks.
  virtual void call(const KeptCall& call) = 0;
  virtual GroupMember& member() = 0;
  /// The processes that have not come to the training step that is running.
  virtual std::vector<int> late_processes() = 0;
};

/// Adds some values to a KeptCall's key.
template <class T>
uint64_t key_with(uint64_t key, std::span<const T> values) {
  return digest(std::as_bytes(values), key);
}

/// How an outcome of type T goes into a message, and comes out of it.
template <class T>
struct Kept {
  static_assert(std::is_trivially_copyable_v<T>);
  static int64_t bytes(const T& /*value*/) { return sizeof(T); }
  static void put(const T& value, Message& message) { message.put(value); }
  static T take(Reader& message) { return message.get<T>(); }
};

template <class T>
struct Kept<std::vector<T>> {
  static int64_t bytes(const std::vector<T>& values) { return std::span(values).size_bytes(); }
  static void put(const std::vector<T>& values, Message& message) { message.put_list<T>(values); }
  static std::vector<T> take(Reader& message) {
    const std::span<const T> values = message.take_list<T>();
    return {values.begin(), values.end()};
  }
};

template <class T>
struct Kept<Tensor<T>> {
  static int64_t bytes(const Tensor<T>& tensor) { return Kept<std::vector<T>>::bytes(tensor.values); }
  static void put(const Tensor<T>& tensor, Message& message) {
    message.put_list<int64_t>(tensor.shape);
    message.put_list<T>(tensor.values);
  }
  static Tensor<T> take(Reader& message) {
    return {Kept<std::vector<int64_t>>::take(message), Kept<std::vector<T>>::take(message)};
  }
};

template <>
struct Kept<SlicesTensor> {
  static int64_t bytes(const SlicesTensor& slices) { return Kept<Tensor<float>>::bytes(slices.values); }
  static void put(const SlicesTensor& slices, Message& message) {
    message.put_list<int64_t>(slices.indices);
    Kept<Tensor<float>>::put(slices.values, message);
  }
  static SlicesTensor take(Reader& message) {
    return {Kept<std::vector<int64_t>>::take(message), Kept<Tensor<float>>::take(message)};
  }
};

/// Returns `run()`, or what that returned on another member. Without a replica, there is no group.
template <class Run>
auto kept_call(GroupReplica* replica, KeptCall::Kind kind, uint64_t key, const Run& run) {
  using Outcome = decltype(run());
  if (replica == nullptr) return run();
  Outcome outcome{};
  replica->call({.kind = kind,
                 .key = key,
                 .run = [&] { return Kept<Outcome>::bytes(outcome = run()); },
                 .write = [&](Message& message) { Kept<Outcome>::put(outcome, message); },
                 .read = [&](Reader& message) { outcome = Kept<Outcome>::take(message); }});
  return outcome;
}

}  // namespace lacuna::detail

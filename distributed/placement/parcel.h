// One value's part in an all-to-all exchange.
#pragma once

#include <lacuna/graph/op.h>

#include <span>
#include <string_view>

#include "graph/runtime/frame.h"
#include "graph/system/message.h"

namespace lacuna::detail {

/// A Parcel belongs to one compiled step, and keeps its memory between calls. All the Parcels that are ready at the
/// same point of the step travel in the same messages.
class Parcel {
 public:
  virtual ~Parcel() = default;

  /// What the Parcel holds, such as "ids", for dumps and pictures.
  virtual std::string_view contents() const = 0;
  /// Adds to the message for each rank, this rank included. `inputs` are those of the PendingExchange node.
  virtual void send(const Kernel& kernel, std::span<const Slot* const> inputs, std::span<Message* const> to) = 0;
  /// Reads from each rank's message what that rank's `send` added. It must check what it reads.
  virtual void receive(std::span<Reader> from) = 0;
  /// Points `out` at what was received. `most` is the shape of the result's type in this call. The result may be
  /// shorter along its first axis, but never longer.
  virtual void show(const Kernel& kernel, std::span<const int64_t> most, Slot& out) = 0;
};

}  // namespace lacuna::detail

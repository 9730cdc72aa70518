// What the copies of a World have in common.
#pragma once

#include <lacuna/distributed/world.h>

#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "distributed/collectives/rows.h"
#include "distributed/world/communication_thread.h"
#include "distributed/world/exit_hook.h"
#include "distributed/world/guarded_link.h"
#include "distributed/world/hardware.h"
#include "distributed/world/world_protocol.h"

namespace lacuna::detail {

/// Holds the parts of a World. It leaves the job when it is destroyed, or when the process exits.
class WorldState {
 public:
  /// Collective: the ranks agree on an instruction set, and divide their hosts' cores. With no transport, the rank is
  /// alone.
  WorldState(std::unique_ptr<Transport> transport, const LinkOptions& options);
  /// A World whose ranks are groups of those of `processes`. `coding` says how their messages are coded.
  WorldState(std::shared_ptr<WorldState> processes, std::unique_ptr<Carrier> carrier, std::string coding);
  ~WorldState();

  /// A World of one process, which stands in for a job in a picture.
  static std::shared_ptr<WorldState> preview(std::string coding);

  int rank() const { return link_.rank(); }
  int size() const { return link_.size(); }
  /// Empty unless the ranks are groups.
  const std::string& coding() const { return coding_; }
  bool is_grouped() const { return !coding_.empty(); }
  /// The World that was grouped, or this one.
  WorldState& processes() { return processes_ ? *processes_ : *this; }
  const HostResources& resources() const { return resources_; }
  GuardedLink& link() { return link_; }
  CommunicationThread& communication_thread() { return communication_thread_; }
  /// Memory that sparse sums keep between calls. Use it only inside `link().run`.
  RowMerger& merger() { return merger_; }

  WorldProtocol& protocol() { return replacement_ ? *replacement_ : collective_protocol_; }
  /// Replaces the CollectiveProtocol for the rest of the World's life. Only the first call does so. `make` runs under
  /// the link's lock.
  void replace_protocol(const std::function<std::unique_ptr<WorldProtocol>(Link&)>& make);
  /// Calls `clean_up`, which must not throw, after this World has left its job. A `name` counts only once.
  void at_end(const std::string& name, std::function<void()> clean_up);

 private:
  /// Leaves the job when there is no caller to throw to. A failure that was not known before is printed instead.
  void leave_without_throwing() noexcept;

  const std::shared_ptr<WorldState> processes_;
  std::unique_ptr<Carrier> carrier_;
  std::string coding_;
  GuardedLink link_;
  CollectiveProtocol collective_protocol_{link_};
  std::unique_ptr<WorldProtocol> replacement_;
  RowMerger merger_;
  HostResources resources_;
  CommunicationThread communication_thread_;
  std::map<std::string, std::function<void()>> clean_ups_;
  int exceptions_at_start_ = std::uncaught_exceptions();
  std::optional<ExitHook> exit_hook_;
};

struct WorldAccess {
  static const std::shared_ptr<WorldState>& state(const distributed::World& world) { return world.state_; }
  static distributed::World make(std::shared_ptr<WorldState> state) { return distributed::World(std::move(state)); }
  static distributed::World make(std::unique_ptr<Transport> transport, const LinkOptions& options) {
    return make(std::make_shared<WorldState>(std::move(transport), options));
  }
};

}  // namespace lacuna::detail

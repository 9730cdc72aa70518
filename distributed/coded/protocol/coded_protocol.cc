#include "distributed/coded/protocol/coded_protocol.h"

#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>

namespace lacuna::detail {

CodedProtocol& CodedProtocol::install(WorldState& world) {
  if (world.is_grouped())
    throw Error("coded: this World's ranks are groups, which are coded already; use allreduce or sharded with them");
  world.replace_protocol([&](Link& link) { return std::make_unique<CodedProtocol>(world.link(), link); });
  return dynamic_cast<CodedProtocol&>(world.protocol());
}

CodedProtocol::CodedProtocol(GuardedLink& guarded, Link& link) : link_(guarded) {
  link.liveness().let_rank_0_coordinate();
  if (link.rank() != 0) {
    worker_ = std::make_shared<Worker>(link);
    return;
  }
  coordinator_ = std::make_shared<Coordinator>(link);
  if (link.transport().may_run_in_background())
    progress_thread_ = std::jthread(std::bind_front(&CodedProtocol::progress_in_background, this));
  link.background_progress.emplace_back([this] { return coordinator_->make_progress(); });
}

void CodedProtocol::progress_in_background(const std::stop_token& stop) {
  constexpr auto kInterval = std::chrono::milliseconds(50);
  std::mutex mutex;
  std::unique_lock asleep(mutex);
  while (!std::condition_variable_any().wait_for(asleep, stop, kInterval, [&] { return stop.stop_requested(); })) {
    link_.if_unlocked([this](Link& link) {
      try {
        link.liveness().poll();
        coordinator_->make_progress();
      } catch (const std::exception& error) {
        link.liveness().announce_failure(error.what());
      }
    });
  }
}

void CodedProtocol::as_coordinator(const std::function<void(Coordinator&)>& work) {
  link_.run_guarded([&](Link& /*link*/) { work(*coordinator_); });
}

void CodedProtocol::as_worker(const std::function<void(Worker&)>& work) {
  link_.run_guarded([&](Link& /*link*/) { work(*worker_); });
}

void CodedProtocol::gather(const WriteMessage& write, const ReadMessage& read) {
  if (coordinator_) {
    return as_coordinator([&](Coordinator& coordinator) {
      for (const auto& [rank, message] : coordinator.gather()) read(body_of<WorkerHeader>(message, rank), rank);
    });
  }
  Message message;
  start_message<WorkerHeader>(message);
  write(message);
  as_worker([&](Worker& worker) { worker.contribute(message); });
}

double CodedProtocol::broadcast(double value) {
  if (coordinator_) {
    as_coordinator([&](Coordinator& coordinator) { coordinator.broadcast(value); });
  } else {
    as_worker([&](Worker& worker) { value = worker.await_broadcast(); });
  }
  return value;
}

void CodedProtocol::reset_statistics() {
  link_.locked([this](Link& link) {
    link.counters().reset();
    if (coordinator_) coordinator_->reset_statistics();
  });
}

JobStatistics CodedProtocol::gather_statistics() {
  if (!coordinator_) return {};
  return link_.locked([this](Link& /*link*/) { return coordinator_->statistics(); });
}

JobEnd CodedProtocol::leave_job() {
  progress_thread_ = {};
  if (coordinator_) return link_.leave([this](Link& /*link*/) { coordinator_->finish(); }, coordinator_);
  return link_.leave([this](Link& /*link*/) { worker_->finish(); }, worker_);
}

}  // namespace lacuna::detail

#include <lacuna/io/checkpoint.h>

#include <cmath>

#include "graph/runtime/state.h"
#include "io/checkpoint/chain_writer.h"
#include "io/checkpoint/folder.h"
#include "io/checkpoint/user_data.h"

namespace lacuna::io {

struct Checkpointer::Parts final : Saved {
  Parts(const Runtime& of, const std::string& path, CheckpointOptions options)
      : trained(of),
        user_data(std::move(options.user_data)),
        writer(path, {options.every_steps, options.every_seconds}) {}

  const Runtime& runtime() const override { return trained; }
  bool can_follow(const Archive& /*full_save*/) const override { return true; }
  SafetensorsContents extras(Extent /*extent*/) override {
    SafetensorsContents contents;
    if (user_data) store_user_data(user_data(), contents);
    return contents;
  }

  const Runtime& trained;
  const std::function<UserData()> user_data;
  ChainWriter writer;
};

Checkpointer::Checkpointer(const Runtime& runtime, const std::string& path, CheckpointOptions options) {
  if (options.every_steps.value_or(1) < 1 || !(options.every_seconds.value_or(1) > 0))
    throw Error(path + ": a Checkpointer's every_steps and every_seconds must be above 0");
  if (!options.every_steps && !options.every_seconds) options.every_seconds = kDefaultCheckpointSeconds;
  const detail::State& state = detail::state_of(runtime);
  if (state.replica == nullptr) check_checkpoint_path(state.owners(), path);
  parts_ = std::make_unique<Parts>(runtime, path, std::move(options));
}

Checkpointer::~Checkpointer() { parts_->writer.close(parts_->trained); }

void Checkpointer::after_step() { parts_->writer.pause(*parts_, true); }

void Checkpointer::save() { parts_->writer.save(*parts_); }

void Checkpointer::finish() {
  ChainWriter& writer = parts_->writer;
  writer.wait(parts_->trained);
  writer.close(parts_->trained);
  save_variables(parts_->trained, writer.path(), parts_->extras(Extent::FULL), NonFinite::REFUSED);
}

std::optional<int64_t> Checkpointer::saved_step() const { return parts_->writer.saved_step(); }

}  // namespace lacuna::io

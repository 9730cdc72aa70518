#include "models/run/stream_rows.h"

#include <fmt/format.h>

#include "models/run/continuing.h"
#include "models/run/stream_input.h"

namespace lacuna::models {
namespace {

class OneInput final : public StreamRows {
 public:
  OneInput(const RunContext& run, SavedStream saved) : run_(run), saved_(std::move(saved)) {
    // The command holds its signals back from the first call on, so that call comes before any row is read.
    run.request.has_just_come();
    unstarted_ = std::make_unique<io::RowStream>(run.options.data, stream_reading(run.options).threads);
    saved_.file != nullptr ? stream().use_schema(saved_.file->schema) : fit_first_rows(run, stream());
    run.messenger.notes(stream().take_notes());
  }

  const io::Schema& first_schema() const override { return stream().schema(); }
  const io::Batch& first_rows() const override { return stream().first_rows(); }

  void start(const StreamLearner& model, Position& position) override {
    model_ = &model;
    position_ = &position;
    stream().start(model.limits());
    StreamInput& input = input_.emplace(run_, run_.messenger, saved_.path, run_.options.data, std::move(unstarted_),
                                        InputMark(), std::deque{position.only_input()});
    while (!input.catch_up()) continue;
    if (input.has_other_rows && saved_.is_own_work && !stream().has_pipe())
      refuse_to_continue(saved_.path, "other rows");
    if (input.has_other_rows) run_.messenger.info(fmt::format("going on from {} with other rows", saved_.path));
    position.set_only_input(input.mark);
  }

  io::Batch* next() override {
    StreamInput& input = input_.value();
    const std::optional<int64_t> count = input.look_for(model_->recipe().optimizer.batch_size);
    if (!count) return nullptr;
    count_ = *count;
    if (count_ > 0) {
      advance(after_ = input.mark, input.batch);
      return &input.batch;
    }
    input.judge();
    if (run_.is_stopping()) throw Stopped{run_.request.reason().value()};
    return &(input.batch = {});
  }

  std::span<const std::string> classes() override {
    const std::span<const float> labels = input_.value().batch.labels;
    if (model_->schema().task() == io::Task::MULTICLASS &&
        std::ranges::max(labels) >= static_cast<float>(classes_.size()))
      classes_ = stream().classes();
    return classes_;
  }

  void skip() override {
    input_.value().skip(count_);
    position_->set_only_input(input_.value().mark = after_);
  }

  int64_t bad_rows() const override { return input_ ? input_->bad_rows() : 0; }
  void tell_notes() override {
    if (input_) input_->tell_notes();
  }

 private:
  io::RowStream& stream() const { return input_ ? input_->rows() : *unstarted_; }

  const RunContext& run_;
  const SavedStream saved_;
  std::unique_ptr<io::RowStream> unstarted_;
  std::optional<StreamInput> input_;
  const StreamLearner* model_ = nullptr;
  Position* position_ = nullptr;
  std::vector<std::string> classes_;
  /// The rows of the batch, and where the input will stand after it.
  int64_t count_ = 0;
  InputMark after_;
};

}  // namespace

io::SchemaOptions stream_reading(const TrainOptions& options) {
  io::SchemaOptions reading = schema_options(options);
  reading.threads = std::max(1, (options.threads == 0 ? detail::default_thread_count() : options.threads) / 3);
  return reading;
}

void fit_first_rows(const RunContext& run, io::RowStream& rows) {
  const auto should_stop = [&] { return run.stop_has_just_come() || run.is_stopping(); };
  try {
    rows.fit_schema(stream_reading(run.options), should_stop, revision_of(run.options));
  } catch (const Error& error) {
    if (!should_stop()) throw;
    throw Error(fmt::format("{}{} before there were rows to make a model of: {}", kStoppedBy,
                            run.request.reason().value(), error.what()));
  }
}

std::unique_ptr<StreamRows> one_input(const RunContext& run, const SavedStream& saved) {
  return std::make_unique<OneInput>(run, saved);
}

}  // namespace lacuna::models

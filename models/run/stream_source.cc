// One pass over a stream of rows, in full batches and in the rows' own order. docs/streaming.md describes it.
#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "io/parse/block_pipeline.h"
#include "io/parse/streaming.h"
#include "io/rows/reading.h"
#include "models/kinds/training.h"
#include "models/run/batch_source.h"
#include "models/run/continuing.h"
#include "models/run/stream_rows.h"

namespace lacuna::models {
namespace {

class StreamSource final : public BatchSource {
 public:
  StreamSource(const RunContext& context, const ModelArchive* resumed) : BatchSource(context) {
    plan_ = plan_of(options, resumed);
    const std::unique_ptr<ModelArchive> own_work = places.take_up([this](const ModelArchive& one) {
      return was_stream(one.newest()) ? difference_in_plan(one, plan_) : "no stream to go on with";
    });
    const ModelArchive* const file = own_work ? own_work.get() : resumed;
    // Until its first step, a run knows only the inputs of the model that it resumed.
    const bool knows_own_inputs = own_work && (resumed == nullptr || own_work->number<int64_t>(io::kStepKey) >
                                                                         resumed->number<int64_t>(io::kStepKey));
    const SavedStream saved{file, own_work ? own_work->files.path() : options.resume, knows_own_inputs};
    const bool has_inputs = cluster.ranks != nullptr || (file != nullptr && file->newest().has_field(kInputsKey));
    rows_ = (has_inputs ? inputs_of_ranks : one_input)(*this, saved);
    if (file == nullptr) {
      messenger.rows({"the start of " + io::name_of_files(options.data)}, std::ssize(rows_->first_rows().labels),
                     rows_->first_schema());
    }
    model_ = new_stream_learner(options, file != nullptr ? file->schema : rows_->first_schema(), rows_->first_rows(),
                                file, cluster, messenger, position_);
    if (file != nullptr && !was_stream(file->newest())) position_ = {};
    if (const auto difference = own_work ? difference_in_training(*file, schema(), recipe(), position_) : std::nullopt)
      refuse_to_continue(saved.path, *difference);
    was_finished_ =
        options.continue_ && file != nullptr && is_finished(file->newest()) && file->archive.is_at(options.out);
    position_.epochs = 1;
    position_.epochs_done = 0;
  }

  Trainer& trainer() override { return model_->trainer(); }
  const Recipe& recipe() const override { return model_->recipe(); }
  const io::Schema& schema() const override { return model_->schema(); }

  Progress begin_epoch() override {
    update_report(true);
    rows_->start(*model_, position_);
    return {.epoch = 1};
  }

  std::optional<LossTotal> learn_batch() override {
    io::Batch* const batch = next_batch();
    if (batch == nullptr) return LossTotal();
    if (batch->labels.empty()) return std::nullopt;
    LossTotal learnt{std::ssize(batch->labels), std::accumulate(batch->weights.begin(), batch->weights.end(), 0.0)};
    learnt.loss = model_->learn(*batch, rows_->classes());
    rows_->skip();
    was_finished_ = false;
    total_ = total_ + learnt;
    // Each time the rows double, and later at even distances.
    const bool tells = total_.rows - told_.rows >= std::clamp<int64_t>(told_.rows, 1 << 14, 1 << 22);
    update_report(tells);
    if (tells) tell_loss();
    return learnt;
  }

  void end_epoch(const LossTotal& /*total*/) override {
    position_.epochs_done = 1;
    update_report(true);
  }

  void tell_notes() override { rows_->tell_notes(); }

  std::optional<Scores> score_test_rows() override {
    return options.test.empty() ? std::nullopt : std::optional(model_->score(options.test));
  }

 private:
  io::Batch* next_batch() try {
    io::Batch* const batch = rows_->next();
    record.report.bad_rows = rows_->bad_rows();
    return batch;
  } catch (...) {
    record.report.bad_rows = rows_->bad_rows();
    throw;
  }

  /// Counting the keys of sharded tables takes a message.
  void update_report(bool must_count) {
    if (must_count || (cluster.ranks == nullptr && cluster.member == nullptr)) count_keys();
    record.report.bad_rows = rows_->bad_rows();
    record.statistics.ranks[0].examples = total_.rows;
    if (total_.weight > 0) record.report.progressive = total_.scores(schema().task());
  }

  void tell_loss() {
    const LossTotal recent{total_.rows - told_.rows, total_.weight - told_.weight, total_.loss - told_.loss};
    messenger.info(fmt::format(
        "  {} rows: {}; the last {}: {}; {}", total_.rows, total_.scores(schema().task()).describe(), recent.rows,
        recent.scores(schema().task()).describe(), io::counted(record.report.keys.value(), "key")));
    told_ = total_;
    tell_notes();
  }

  std::unique_ptr<StreamRows> rows_;
  std::unique_ptr<StreamLearner> model_;
  /// Of this run's rows, and of those up to the last message.
  LossTotal total_;
  LossTotal told_;
};

}  // namespace

std::unique_ptr<BatchSource> open_stream(const RunContext& context, const ModelArchive* resumed) try {
  if (!context.options.test.empty()) io::files_to_stream(context.options.test);
  return std::make_unique<StreamSource>(context, resumed);
} catch (const io::MissingLabelError& error) {
  throw OptionError(error.what());
}

}  // namespace lacuna::models

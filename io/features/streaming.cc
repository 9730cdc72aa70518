#include "io/features/streaming.h"

#include <algorithm>

#include "graph/system/threads.h"
#include "io/features/block_pipeline.h"

namespace lacuna::io {
namespace {

class Streamer {
 public:
  Streamer(const Schema& schema, const Stream& stream)
      : schema_(schema), data_(*detail::DatasetAccess::data(schema)), stream_(stream), unseen_(data_.columns.size()) {}

  void read(const std::string& path, bool is_first, bool is_last) {
    if (is_first && stream_.first_source != nullptr)
      return read(*stream_.first_source, {data_, stream_.first_head, stream_.extras}, path, is_last);
    Source source(path, Pace::AS_ROWS_ARRIVE, {}, stream_.stop);
    read(source, layout_for(source, data_, stream_.extras), path, is_last);
  }

  std::vector<std::string> finish(const std::string& name) {
    note_unseen(name, data_, unseen_, false, notes_);
    header_.note(name, notes_);
    return notes_;
  }

 private:
  void read(Source& source, const FileLayout& layout, const std::string& path, bool is_last) {
    FileTally tally(layout, path);
    const auto number = [&](ParsedBlock& block) {
      try {
        finish_labels(block);
      } catch (const Error&) {
        if (stream_.uses_every_good_row) take_row_by_row(block, layout, tally);
        throw;
      }
      take(block, tally);
    };
    run_blocks(source, layout, {.prepare = [this](ParsedBlock& block) { prepare(block); }, .number = number});
    tally.finish(is_last, notes_);
  }

  void prepare(ParsedBlock& block) const {
    block.encode(schema_);
    if (stream_.work) stream_.work(block);
  }

  /// Throws at the first bad row.
  void take_row_by_row(const RawBlock& block, const FileLayout& layout, FileTally& tally) {
    // These may hold the bad row's label.
    label_texts_ = label_texts_for(data_, stream_.extras);
    label_values_.clear();
    ParsedBlock row;
    row.text = {.path = block.text.path, .first_line = block.text.first_line, .is_table = block.text.is_table};
    int64_t line = block.text.first_line;
    const auto take_row = [&] {
      row.parse(layout);
      if (!row.error) prepare(row);
      finish_labels(row);
      take(row, tally);
      row.text.text.clear();
      row.text.first_line = line;
    };
    for (const TableSlice& slice : block.table.slices) {
      for (int64_t i = 0; i < slice.count; ++i) {
        row.table = {block.table.types, {{slice.first + i, 1, slice.columns}}};
        ++line;
        take_row();
      }
    }
    for (std::string_view rest = block.text.text; !rest.empty();) {
      const std::string_view from_here = rest;
      take_line(rest);
      ++line;
      row.text.text += from_here.substr(0, from_here.size() - rest.size());
      if (end_of_last_row(row.text.text, layout.delimiter()) > 0) take_row();
    }
  }

  /// Throws if the block has a bad row.
  void finish_labels(ParsedBlock& block) {
    number_labels(block, label_texts_);
    if (!block.labels[0].texts.empty()) {
      if (std::ssize(label_values_) < label_texts_[0].size()) label_values_ = label_texts_[0].values(data_.classes);
      LabelTexts::translate(block.labels[0].values, label_values_);
    }
  }

  void take(const ParsedBlock& block, FileTally& tally) {
    // The caller keeps what is not confirmed, so that cannot go on for ever.
    constexpr int64_t kMostUnconfirmedRows = 1 << 22;
    tally.add(block);
    header_.add(block);
    std::ranges::transform(unseen_, block.unseen, unseen_.begin(), std::plus());
    stream_.use(block);
    if (!stream_.confirm) return;
    unconfirmed_rows_ = tally.is_undecided() ? unconfirmed_rows_ + block.size() : 0;
    if (unconfirmed_rows_ == 0) stream_.confirm();
    if (unconfirmed_rows_ > kMostUnconfirmedRows) tally.finish(true, notes_);
  }

  const Schema& schema_;
  const detail::SchemaData& data_;
  const Stream& stream_;
  std::vector<LabelTexts> label_texts_ = label_texts_for(data_, stream_.extras);
  /// The first label's value for each of its texts so far.
  std::vector<float> label_values_;
  HeaderSuspicion header_{data_};
  std::vector<int64_t> unseen_;
  int64_t unconfirmed_rows_ = 0;
  std::vector<std::string> notes_;
};

}  // namespace

std::vector<std::string> files_to_stream(const std::vector<std::string>& given) {
  std::vector<std::string> paths = sources_in(given);
  for (const std::string& path : paths) {
    if (!is_stream(path) && !open_table(path)) static_cast<void>(InputFile(path));
  }
  return paths;
}

std::vector<std::string> stream_files(const std::vector<std::string>& given, const Schema& schema,
                                      const Stream& stream) {
  const std::vector<std::string> paths = files_to_stream(given);
  Streamer streamer(schema, stream);
  detail::Threads(stream.threads).execute([&] {
    for (const std::string& path : paths) streamer.read(path, &path == &paths.front(), &path == &paths.back());
  });
  return streamer.finish(name_of_files(paths));
}

}  // namespace lacuna::io

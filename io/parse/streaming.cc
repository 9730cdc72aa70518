#include "io/parse/streaming.h"

#include <algorithm>

#include "graph/system/threads.h"
#include "io/file.h"
#include "io/parse/block_pipeline.h"

namespace lacuna::io {
namespace {

class Streamer {
 public:
  Streamer(const Schema& schema, const Stream& stream)
      : schema_(schema), data_(*detail::DatasetAccess::data(schema)), stream_(stream) {}

  void read(const std::string& path, bool is_last) {
    Source source(path, Pace::AS_ROWS_ARRIVE);
    const FileLayout layout = layout_for(source, data_, stream_.extras);
    FileTally tally(layout, path);
    run_blocks(source, layout,
               {.prepare = [this](ParsedBlock& block) { prepare(block); },
                .number = [&](ParsedBlock& block) { take(block, tally); }});
    tally.finish(is_last, notes_);
  }

  std::vector<std::string> finish(const std::string& name) {
    unknown_.note(name, data_, false, notes_);
    if (stream_.on_unknown) stream_.on_unknown(unknown_.by_column(data_));
    header_.note(name, notes_);
    return notes_;
  }

 private:
  void prepare(ParsedBlock& block) const {
    block.encode(schema_);
    if (stream_.work) stream_.work(block);
  }

  void take(ParsedBlock& block, FileTally& tally) {
    // The caller keeps what is not confirmed, so that cannot go on for ever.
    constexpr int64_t kMostUnconfirmedRows = 1 << 22;
    labels_.finish(block);
    tally.add(block);
    header_.add(block);
    unknown_.add(block.unknown);
    stream_.use(block);
    if (!stream_.confirm) return;
    unconfirmed_rows_ = tally.is_undecided() ? unconfirmed_rows_ + block.size() : 0;
    if (unconfirmed_rows_ == 0) stream_.confirm();
    if (unconfirmed_rows_ > kMostUnconfirmedRows) tally.finish(true, notes_);
  }

  const Schema& schema_;
  const detail::SchemaData& data_;
  const Stream& stream_;
  LabelFinisher labels_{data_, stream_.extras};
  HeaderSuspicion header_{data_};
  UnknownTally unknown_;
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
    for (const std::string& path : paths) streamer.read(path, &path == &paths.back());
  });
  return streamer.finish(name_of_files(paths));
}

}  // namespace lacuna::io

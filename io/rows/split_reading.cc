// The functions of a FileReader that read only this rank's parts of the files, and join what the ranks found.
#include <fmt/format.h>
#include <lacuna/graph/error.h>

#include <algorithm>
#include <functional>

#include "graph/system/digest.h"
#include "io/rows/file_reader.h"

namespace lacuna::io {
namespace {

bool succeeds_everywhere(const detail::Ranks& ranks, const std::function<void()>& attempt) {
  int64_t failures = 0;
  try {
    attempt();
  } catch (const Error&) {
    failures = 1;
  }
  ranks.add_up<int64_t>("read parts", {&failures, 1});
  return failures == 0;
}

uint64_t digest_of_plan(const detail::SchemaData& schema) {
  std::string plan = fmt::format("{} {} {} {} {} {} {}", schema.label, schema.weight, static_cast<int>(schema.task),
                                 schema.multi_separator, schema.min_count, schema.hash_rows, schema.crosses.size());
  plan += schema.has_separate_bags ? " separate" : "";
  plan += schema.keeps_numbers ? " numbers" : "";
  for (const VectorColumn& column : schema.vectors) plan += fmt::format(" {} {}", column.name, column.width);
  for (const LabelColumn& label : schema.more_labels)
    plan += fmt::format(" {} {}", label.name, static_cast<int>(label.task));
  for (const ColumnFeature& column : schema.columns)
    plan += fmt::format(" {} {} {} {} {} {}", column.name, static_cast<int>(column.encoding),
                        static_cast<int>(column.reading), column.size(), column.owner.value_or(-1), column.min_count);
  return detail::digest(plan);
}

FileLayout layout_at_top(const std::string& path, const detail::SchemaData& schema, const Extras& extras) {
  Source top(path);
  return layout_for(top, schema, extras);
}

}  // namespace

struct FileReader::OpenPart {
  OpenPart(const FileReader& reader, const FilePart& which)
      : part(which),
        source(reader.paths_[part.file], Pace::WAIT_FOR_BLOCKS, part.range),
        layout(starts_file() ? layout_for(source, reader.schema_, reader.extras_)
                             : layout_at_top(reader.paths_[part.file], reader.schema_, reader.extras_)),
        tally(layout, reader.paths_[part.file]) {}

  bool starts_file() const { return part.range.begin == 0; }

  FilePart part;
  Source source;
  FileLayout layout;
  FileTally tally;
};

bool FileReader::read_parts(const detail::Ranks& ranks, const std::vector<FilePart>& parts) {
  ranks_ = &ranks;
  ranks.require_same("read parts", digest_of_plan(schema_), "reads the files with other options than rank 0");
  // The rank that has the start of a file gives its notes. So `continued` is the part of a file that an earlier rank
  // started, and `last` is the file that a later rank may go on with.
  std::unique_ptr<OpenPart> continued;
  std::unique_ptr<OpenPart> last;
  const auto finish_last = [&] {
    if (last) last->tally.finish(true, rows_->notes);
  };
  const auto read_all = [&] {
    for (const FilePart& part : parts) {
      finish_last();
      auto open = std::make_unique<OpenPart>(*this, part);
      read_blocks(open->source, open->layout, open->tally);
      (open->starts_file() ? last : continued) = std::move(open);
    }
  };
  if (!succeeds_everywhere(ranks, read_all)) return false;
  join_tallies(continued.get(), last.get());
  std::vector<std::vector<int32_t>> label_numbers;
  label_numbers.reserve(label_texts_.size());
  for (LabelTexts& texts : label_texts_) label_numbers.push_back(texts.merge(ranks));
  const auto check_whole = [&] {
    finish_last();
    for (size_t label = 0; label < label_numbers.size(); ++label) {
      if (!label_numbers[label].empty()) label_values(label);
    }
  };
  if (!succeeds_everywhere(ranks, check_whole)) return false;
  join_notes();
  join_rows(label_numbers);
  if (growing_ != nullptr) codes_.merged = merge_values(ranks, codes_.values);
  return true;
}

void FileReader::join_tallies(const OpenPart* first, OpenPart* last) const {
  const std::vector<int64_t> last_files =
      ranks_->from_each<int64_t>("join tallies", last != nullptr ? last->part.file : -1);
  const auto write = [&](int to, detail::Message& message) {
    const bool is_sent = first != nullptr && last_files[to] == first->part.file;
    message.put<int64_t>(is_sent ? first->source.lines_read() : -1);
    if (is_sent) first->tally.write(message);
  };
  int64_t lines = last != nullptr ? last->source.lines_read() : 0;
  ranks_->all_to_all("join tallies", write, [&](int /*from*/, detail::Reader& message) {
    const auto more = message.get<int64_t>();
    if (more >= 0 && last != nullptr) last->tally.append(message, std::exchange(lines, lines + more));
  });
}

void FileReader::join_notes() {
  std::vector<std::string> all;
  const auto write = [&](detail::Message& message) {
    message.put(std::ssize(rows_->notes));
    // The path of a table may differ between processes, and the members of a group must send the same bytes.
    for (const std::string_view note : rows_->notes) {
      const auto path = std::ranges::find_if(paths_, [&](const std::string& one) { return note.starts_with(one); });
      message.put<uint64_t>(path - paths_.begin());
      message.put_text(note.substr(path == paths_.end() ? 0 : path->size()));
    }
  };
  ranks_->all_gather("join notes", write, [&](int /*from*/, detail::Reader& message) {
    for (auto left = message.get<int64_t>(); left > 0; --left) {
      const auto path = message.get<uint64_t>();
      all.emplace_back(path < paths_.size() ? paths_[path] : "") += message.take_text();
    }
  });
  rows_->notes = std::move(all);
}

void FileReader::join_rows(const std::vector<std::vector<int32_t>>& label_numbers) {
  rows_->count = 0;
  for (const int64_t count : ranks_->from_each("count rows", rows_->held.count))
    rows_->parts.push_back({std::exchange(rows_->count, rows_->count + count), count});
  rows_->held = rows_->parts[ranks_->rank()];
  const auto join = [&](std::span<const float> own, Spool<float>& all) {
    ranks_->stream<float>("join labels", own, detail::Ranks::To::ALL,
                          [&](int /*from*/, std::span<const float> piece) { all.append(piece); });
  };
  for (size_t label = 0; label < label_numbers.size(); ++label) {
    own_labels_[label].finish();
    // A regression's labels have no numbers.
    const std::vector<int32_t>& numbers = label_numbers[label];
    for (float& value : own_labels_[label].values) {
      if (!numbers.empty() && value >= 0) value = static_cast<float>(numbers[static_cast<size_t>(value)]);
    }
    join(own_labels_[label].values, rows_->label(label));
  }
  own_weights_.finish();
  join(own_weights_.values, rows_->weights);
}

}  // namespace lacuna::io

// Which texts are the classes.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "graph/system/ranks.h"
#include "io/schema/vocabulary.h"
#include "io/text/cell_values.h"

namespace lacuna::io {

inline bool has_label(Task task) { return task != Task::NONE && task != Task::RANKING; }

/// True if two label texts name the same class. Letter case, a closing full stop and the spelling of a number make no
/// difference.
bool is_same_class(std::string_view a, std::string_view b);

/// Throws if the cell is empty.
void require_label(const Cell& cell);

/// The texts among the labels of a binary task that are neither of its two classes or, if most labels are
/// probabilities, no probability. Returns none if they are in so many rows that the task must be another.
std::set<std::string> stray_labels(std::span<const std::string_view> labels,
                                   const std::optional<std::string>& positive);

/// The texts of the classes, as they were first spelled in training.
struct Classes {
  std::string positive = "1";
  std::string negative = "0";
  /// The classes of a multiclass task, in ascending order.
  std::vector<std::string> all{};
};

struct LabelColumn {
  std::string name{};
  Task task = Task::BINARY;
  Classes classes{};
  /// If this is true, a missing label is NaN and not an error.
  bool may_be_missing = true;
};

/// The classes that a user has listed. Of two that no rule tells apart, the second is positive.
Classes listed_classes(const std::vector<std::string>& texts, Task task, const std::optional<std::string>& positive);

bool names_class(std::string_view text, const Classes& classes);

/// Numbers a label column's texts as they come, and decides at the end what they mean.
class LabelTexts {
 public:
  explicit LabelTexts(const LabelColumn& column)
      : name_(column.name), task_(column.task), may_be_missing_(column.may_be_missing) {}

  const std::string& name() const { return name_; }
  int32_t size() const { return texts_.size(); }

  /// Returns the text's number. Once a binary task has met many texts, a fraction is returned negated instead, and is
  /// not kept. A missing label gives NaN if it is allowed. Throws for any other, and for more texts than the task's
  /// classes could have.
  float add(const Cell& cell);

  /// Collective. Makes this hold all the ranks' texts, and returns the new number for each old one. The texts then no
  /// longer know their lines.
  std::vector<int32_t> merge(const detail::Ranks& ranks);

  /// Throws unless the texts suit the task. A binary task takes two classes, or else numbers from 0 to 1.
  Classes find_classes(const std::optional<std::string>& positive) const;
  /// Appends the texts that name none of a multiclass task's classes to those.
  void add_new_classes(Classes& classes) const;
  /// The label for each number that `add` returned. Throws for a text of no class.
  std::vector<float> values(const Classes& classes) const;
  /// Replaces what `add` returned with the labels.
  static void translate(std::span<float> labels, std::span<const float> values);
  /// Notes the readings of the texts that the user may not have meant.
  void note(const std::string& name, std::vector<std::string>& notes) const;

 private:
  struct Seen {
    TextBlock file;
    int64_t line;
    int64_t count = 0;
  };
  [[noreturn]] void fail(int32_t text, std::string_view problem) const;

  bool are_fractions() const;
  Classes find_many_classes() const;

  std::string name_;
  Task task_;
  bool may_be_missing_;
  Vocabulary texts_;
  std::vector<Seen> seen_;
};

}  // namespace lacuna::io

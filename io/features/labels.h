// Which texts are the two classes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "graph/system/ranks.h"
#include "io/features/vocabulary.h"
#include "io/text/cell_values.h"

namespace lacuna::io {

/// True if two label texts name the same class. Letter case, a closing full stop and the spelling of a number make no
/// difference.
bool is_same_class(std::string_view a, std::string_view b);

/// The texts of the two classes, as they were first spelled in training.
struct Classes {
  std::string positive = "1";
  std::string negative = "0";
};

/// Numbers a label column's texts as they come, and decides at the end what they mean.
class LabelTexts {
 public:
  /// Throws for a missing label, and for more texts than two classes could have.
  int32_t add(const Cell& cell);

  /// Collective. Makes this hold all the ranks' texts, and returns the new number for each old one. The texts then no
  /// longer know their lines.
  std::vector<int32_t> merge(const detail::Ranks& ranks);

  /// Decides which class is positive and which negative. Throws unless the texts name exactly two classes.
  Classes find_classes(const std::optional<std::string>& positive) const;
  /// The class, 0 or 1, for each number that `add` returned. Throws for a text of neither class.
  std::vector<float> values(const Classes& classes) const;

 private:
  struct Seen {
    TextBlock file;
    int64_t line;
    std::string column;
    int64_t count = 0;
  };
  [[noreturn]] void fail(int32_t text, std::string_view problem) const;

  Vocabulary texts_;
  std::vector<Seen> seen_;
};

}  // namespace lacuna::io

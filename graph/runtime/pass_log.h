// Reports each stage of one compilation to RuntimeOptions::after_pass and, if LACUNA_DUMP is set, to files.
#pragma once

#include <lacuna/graph/runtime/runtime.h>

#include <filesystem>
#include <string_view>

#include "graph/passes/program.h"

namespace lacuna::detail {

class PassLog {
 public:
  /// Reports `written` as the first stage, under the name "written".
  PassLog(const State& state, const Program& written);
  void add(std::string_view pass, const Program& program) const;

 private:
  const RuntimeOptions& options_;
  /// Empty unless the stages are dumped.
  std::filesystem::path folder_;
  mutable int stages_ = 0;
};

}  // namespace lacuna::detail

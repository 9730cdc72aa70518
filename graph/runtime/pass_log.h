// Shows the stages of one compilation to those who asked: RuntimeOptions::after_pass, and LACUNA_DUMP.
#pragma once

#include <lacuna/graph/runtime/runtime.h>

#include <filesystem>
#include <string_view>

#include "graph/passes/program.h"

namespace lacuna::detail {

class PassLog {
 public:
  /// Its first stage is "written".
  PassLog(const State& state, const Program& written);
  void add(std::string_view pass, const Program& program) const;

 private:
  const RuntimeOptions& options_;
  /// Empty unless the stages are dumped.
  std::filesystem::path folder_;
  mutable int stages_ = 0;
};

}  // namespace lacuna::detail

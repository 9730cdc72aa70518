#pragma once

#include <malloc.h>

#include <fstream>
#include <string>

namespace lacuna::bench {

/// The most resident memory that the process has had since this object was made, less what it had then.
class PeakMemory {
 public:
  PeakMemory() {
    malloc_trim(0);
    std::ofstream("/proc/self/clear_refs") << 5;
    before_ = status_mebibytes("VmRSS:");
  }
  double mebibytes() const { return status_mebibytes("VmHWM:") - before_; }

 private:
  static double status_mebibytes(const std::string& field) {
    std::ifstream status("/proc/self/status");
    double kibibytes = 0;
    for (std::string word; status >> word;) {
      if (word == field) status >> kibibytes;
    }
    return kibibytes / 1024;
  }

  double before_;
};

}  // namespace lacuna::bench

#include "io/rows/spool.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <lacuna/graph/error.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

namespace lacuna::io {
namespace {

std::string spool_folder() {
  const char* const given = std::getenv("TMPDIR");
  return given != nullptr && *given != '\0' ? given : "/tmp";
}

[[noreturn]] void fail_to_spool() {
  const std::string cause = std::generic_category().message(errno);
  throw Error(fmt::format("cannot keep the parsed rows in {}: {}; set TMPDIR to a folder with room for them",
                          spool_folder(), cause));
}

}  // namespace

SpoolFile::~SpoolFile() {
  if (!mapped_.empty()) ::munmap(mapped_.data(), mapped_.size());
}

void SpoolFile::append(std::span<const std::byte> bytes) {
  if (!file_ && !bytes.empty()) {
    std::string name = spool_folder() + "/lacuna-XXXXXX";
    file_.reset(::mkostemp(name.data(), O_CLOEXEC));
    if (!file_) fail_to_spool();
    ::unlink(name.c_str());
  }
  size_ += bytes.size();
  while (!bytes.empty()) {
    const ssize_t count = ::write(file_.get(), bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) fail_to_spool();
    if (count > 0) bytes = bytes.subspan(count);
  }
}

std::span<std::byte> SpoolFile::map() {
  if (size_ == 0) return {};
  void* const start = ::mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0);
  if (start == MAP_FAILED) fail_to_spool();
  return mapped_ = {static_cast<std::byte*>(start), size_};
}

}  // namespace lacuna::io

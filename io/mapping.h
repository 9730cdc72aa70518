// Mapping a file so that the memory keeps its bytes even if the file is overwritten in place, as `cp` does.
#pragma once

#include <cstddef>
#include <memory>

#include "io/file.h"

namespace lacuna::io {

/// Maps the whole file. Processes that map one file share its pages. A page that is written to becomes this process's
/// own, and the file stays as it is.
///
/// A program that opens the file for writing is held up until this process has copied the pages. That takes a lease,
/// which Linux gives only to the file's owner and to root, and which not every file system has.
std::shared_ptr<std::byte> map_file(const InputFile& file);

}  // namespace lacuna::io

// The names of the deltas that lie beside a model's full save. docs/file-formats.md is the specification.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>

namespace lacuna::io {

/// A folder's name may be written with slashes at its end.
std::string without_last_slashes(const std::string& path);

/// Deltas count from 1. Number 0 is the note that a save leaves while it replaces a chain.
std::string delta_path(const std::string& model, int64_t number);
/// Where a delta waits until the chain that it belongs to has replaced the old one.
std::string waiting_delta_path(const std::string& model, int64_t number);
/// If a write to `path` would land on the name of a model's delta, returns that model's path.
std::optional<std::string> model_of_delta(const std::string& path);

/// The numbers for which there is a file at `delta_path`.
std::set<int64_t> delta_numbers(const std::string& model);

}  // namespace lacuna::io

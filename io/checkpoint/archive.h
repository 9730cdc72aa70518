// Lacuna's files: safetensors with a format version and checksums. docs/file-formats.md is the specification.
#pragma once

#include <cstddef>
#include <cstdint>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/checkpoint/safetensors.h"
#include "io/file.h"

namespace lacuna::io {

/// The name of a tensor that is not a variable. No variable's tensor has such a name.
std::string reserved_tensor_name(std::string_view name);
/// The variable's own name, unless that could be taken for a reserved one.
std::string variable_tensor_name(const std::string& variable);

/// Adds the version and the checksums, and writes atomically.
void write_archive(const std::string& path, SafetensorsContents contents);

/// An open file whose version and checksums have all been checked. Every error names the file.
class Archive {
 public:
  /// Whether to open another program's safetensors file, which has neither version nor checksums.
  enum class Foreign { REFUSED, ACCEPTED };

  explicit Archive(const std::string& path, Foreign foreign = Foreign::REFUSED);

  /// True if no field is Lacuna's. Any one counts, so that damage to the version cannot turn off the checksums.
  bool is_foreign() const;

  bool has_field(const std::string& key) const { return header_.metadata.contains(key); }
  const std::string& field(const std::string& key) const;
  /// A field that holds a whole number, zero or more.
  int64_t count_field(const std::string& key) const;

  std::set<std::string> tensor_names() const;
  /// Throws unless the tensor is there and has this type.
  void expect(const std::string& name, const TensorType& type) const;
  const TensorType& type_of(const std::string& name) const { return extent(name).type; }
  /// `out` is no longer than the tensor's bytes from `offset` on.
  void read(const std::string& name, std::span<std::byte> out, uint64_t offset = 0) const;
  /// The elements of a tensor of any shape. `Element` is the C++ type of `dtype`.
  template <class Element>
  std::vector<Element> read_all(const std::string& name, const std::string& dtype) const {
    const TensorExtent& tensor = extent(name);
    expect(name, {dtype, tensor.type.shape});
    std::vector<Element> elements(tensor.size / sizeof(Element));
    read(name, std::as_writable_bytes(std::span(elements)));
    return elements;
  }

  [[noreturn]] void fail(std::string_view problem) const { file_.fail(problem); }
  /// Throws for a field whose value only a later version can have written.
  [[noreturn]] void refuse_unknown(const std::string& key) const;

 private:
  const TensorExtent& extent(const std::string& name) const;
  void check_version() const;
  void check_checksums() const;

  InputFile file_;
  SafetensorsHeader header_;
};

}  // namespace lacuna::io

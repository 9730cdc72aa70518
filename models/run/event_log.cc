#include "models/run/event_log.h"

#include <isa-l/crc.h>
#include <unistd.h>

#include <bit>
#include <chrono>
#include <filesystem>

#include "io/text/cell_values.h"

namespace lacuna::models {
namespace {

/// Each is a field's number in TensorBoard's event.proto or summary.proto, and its wire type.
enum EventKey : char {
  WALL_TIME = 1 << 3 | 1,
  STEP = 2 << 3,
  FILE_VERSION = 3 << 3 | 2,
  SUMMARY = 5 << 3 | 2,
  SESSION_LOG = 7 << 3 | 2,
  SESSION_STATUS = 1 << 3,
  SUMMARY_VALUE = 1 << 3 | 2,
  VALUE_TAG = 1 << 3 | 2,
  SIMPLE_VALUE = 2 << 3 | 5
};

template <class Number>
std::string little_endian(Number number) {
  static_assert(std::endian::native == std::endian::little);
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

std::string proto_varint(uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7) bytes += static_cast<char>(number | 0x80);
  return bytes + static_cast<char>(number);
}

std::string proto_field(EventKey key, const std::string& bytes) {
  const bool has_length = (key & 7) == 2;
  return static_cast<char>(key) + (has_length ? proto_varint(bytes.size()) : "") + bytes;
}

std::string with_masked_crc(std::string bytes) {
  const uint32_t crc =
      ~crc32_iscsi(reinterpret_cast<unsigned char*>(bytes.data()), static_cast<int>(bytes.size()), ~0U);
  return bytes + little_endian(std::rotr(crc, 15) + 0xA282EAD8U);
}

double seconds_since_1970() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace

void EventLog::begin(bool is_trial, int64_t step) {
  is_trial_ = is_trial;
  file_ = {};
  if (!folder_.empty() && messenger_.speaks(false)) open(step + 1);
}

void EventLog::add(int64_t step, const std::string& prefix,
                   const std::vector<std::pair<std::string, double>>& values) try {
  if (folder_.empty() || has_failed_ || !messenger_.speaks(false)) return;
  // A member of a group may take over from another.
  if (!file_.is_open()) open(step + 1);
  std::string summary;
  for (const auto& [name, value] : values) {
    summary += proto_field(SUMMARY_VALUE, proto_field(VALUE_TAG, prefix + name) +
                                              proto_field(SIMPLE_VALUE, little_endian(io::to_float(value))));
  }
  write_event(step, proto_field(SUMMARY, summary));
} catch (const Error& error) {
  has_failed_ = true;
  messenger_.warn(fmt::format("{}; the run goes on without {{.log_dir}}", error.what()));
}

void EventLog::open(int64_t step) {
  constexpr uint64_t kSessionStart = 1;
  const std::filesystem::path folder = is_trial_ ? std::filesystem::path(folder_) / "trial" : folder_.c_str();
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) throw Error(fmt::format("{}: cannot make the folder: {}", folder.string(), error.message()));
  // TensorBoard reads a folder's files in the order of their names.
  path_ = folder / fmt::format("events.out.tfevents.{:.6f}.{}", seconds_since_1970(), ::getpid());
  file_.open(path_, std::ios::binary);
  write_event(0, proto_field(FILE_VERSION, "brain.Event:2"));
  write_event(step, proto_field(SESSION_LOG, proto_field(SESSION_STATUS, proto_varint(kSessionStart))));
}

void EventLog::write_event(int64_t step, const std::string& content) {
  const std::string event =
      proto_field(WALL_TIME, little_endian(seconds_since_1970())) + proto_field(STEP, proto_varint(step)) + content;
  file_ << with_masked_crc(little_endian(uint64_t{event.size()})) << with_masked_crc(event) << std::flush;
  if (!file_) throw Error(fmt::format("{}: cannot write: {}", path_, std::generic_category().message(errno)));
}

}  // namespace lacuna::models

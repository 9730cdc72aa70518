// Whatever is done to a compressed file or an archive, reading it gives all of its text or an error.
#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>
#include <xxhash.h>

#include <array>
#include <random>
#include <thread>

#include "io/file.h"
#include "io/text/byte_source.h"
#include "tests/io/datasets.h"
#include "tests/io/packing.h"

namespace lacuna::test {
namespace {

std::string little_endian(uint64_t number, size_t bytes) { return {reinterpret_cast<const char*>(&number), bytes}; }

/// A frame of stored blocks with a checksum, as RFC 8878 describes it. libarchive 3.6 writes no checksum.
std::string zstd_frame(const std::string& bytes) {
  constexpr size_t kBlockBytes = 50'000;
  std::string frame = "\x28\xB5\x2F\xFD\x04\x38";
  for (size_t at = 0; at <= bytes.size(); at += kBlockBytes) {
    const std::string block = bytes.substr(at, kBlockBytes);
    frame += little_endian(block.size() << 3 | (block.size() < kBlockBytes ? 1 : 0), 3) + block;
  }
  return frame + little_endian(XXH64(bytes.data(), bytes.size(), 0), 4);
}

/// The format of `lz4 -l`, with one block that is a run of at least 15 literals.
std::string legacy_lz4_frame(const std::string& bytes) {
  if (bytes.empty()) return "\x02\x21\x4C\x18";
  const size_t extra = bytes.size() - 15;
  const std::string block = '\xF0' + std::string(extra / 255, '\xFF') + little_endian(extra % 255, 1) + bytes;
  return legacy_lz4_frame("") + little_endian(block.size(), 4) + block;
}

/// Packs the bytes in each format in turn.
std::string packed_as(const std::vector<std::string>& formats, std::string bytes) {
  for (const std::string& format : formats) {
    const char* const name = format.c_str();
    if (format == "zstd") {
      bytes = zstd_frame(bytes);
    } else if (format == "lz4 -l") {
      bytes = legacy_lz4_frame(bytes);
    } else if (format == "lz4") {
      // libarchive 3.6 crashes on writing nothing, so the empty frame is that of the lz4 command.
      const std::string empty_frame("\x04\x22\x4D\x18\x64\x40\xA7\0\0\0\0\x05\x5D\xCC\x02", 15);
      bytes = bytes.empty() ? empty_frame : compressed(name, bytes, "block-size=4");
    } else if (format == "padded tar") {
      // The file then ends long before a compressor's checksum.
      bytes = tar_of(bytes) + std::string(200'000, '\0');
    } else if (format == "zip" || format == "pax" || format == "v7tar") {
      bytes = packed_by_libarchive(name, nullptr, {{"t.csv", bytes}, {".hidden", "x"}});
    } else {
      bytes = compressed(name, bytes, format == "compress" ? "" : "compression-level=1");
    }
  }
  return bytes;
}

std::string text_from(io::ByteSource& source, size_t most = std::string::npos) {
  std::string text;
  for (std::array<char, 300> part{}; text.size() < most && !source.is_at_end();)
    text.append(part.data(), source.read_some(part));
  return text;
}

struct Packing {
  /// From the innermost to the outermost.
  std::vector<std::string> formats;
  bool has_checksum = true;

  bool is_archive() const {
    return std::ranges::any_of(formats, [](const std::string& format) {
      return format == "zip" || format == "pax" || format.ends_with("tar");
    });
  }
  friend std::ostream& operator<<(std::ostream& out, const Packing& packing) {
    return out << testing::PrintToString(packing.formats);
  }
};

// NOLINTNEXTLINE(misc-multiple-inheritance): this is how GoogleTest gives a fixture a parameter.
class DamagedArchives : public InScratchFolder, public testing::WithParamInterface<Packing> {
 protected:
  static std::string pack(const std::string& text) { return packed_as(GetParam().formats, text); }

  std::string rows(int count) {
    std::string text;
    for (int row = 0; row < count; ++row) text += std::to_string(row % 2) + ",v" + std::to_string(random()) + '\n';
    return text;
  }

  static std::string text_in(const std::string& bytes) {
    write_file("packed", bytes);
    io::ByteSource source("packed");
    return text_from(source);
  }

  static bool gives_all_or_an_error(const std::string& bytes, const std::string& text) try {
    if (text_in(bytes) == text) return true;
    // Bytes whose magic number is damaged pass for text, and are refused later.
    const io::Dataset data({"packed"}, {.label = "y", .threads = 1});
    return false;
  } catch (const Error&) {
    return true;
  }

  /// Every place near the ends of the bytes, and some others.
  std::vector<size_t> places_in(const std::string& bytes) {
    std::vector<size_t> places;
    for (size_t i = 0; i < 24; ++i) places.insert(places.end(), {i, bytes.size() - 1 - i, random() % bytes.size()});
    // A stored text, which most places of a padded archive would miss.
    if (const size_t row = bytes.find("\n1,v"); row != std::string::npos) places.push_back(row + 4);
    return places;
  }

  std::mt19937 random{1};
  const std::string first = "y,x\n" + rows(30), second = rows(20);
};

TEST_P(DamagedArchives, AWholeFileGivesItsText) {
  const std::string text = first + rows(12'000), bytes = pack(text);
  EXPECT_TRUE(text_in(bytes) == text);
  EXPECT_TRUE(io::is_packed(bytes));
}

TEST_P(DamagedArchives, ATruncatedOrChangedFileGivesAllOrAnError) {
  const std::string bytes = pack(first);
  for (const size_t place : places_in(bytes)) {
    EXPECT_TRUE(gives_all_or_an_error(bytes.substr(0, place), first)) << "cut at " << place;
    std::string changed = bytes;
    changed[place] = static_cast<char>(changed[place] ^ 1 << random() % 8);
    EXPECT_TRUE(!GetParam().has_checksum || gives_all_or_an_error(changed, first)) << "changed at " << place;
  }
}

TEST_P(DamagedArchives, JoinedFilesGiveAllOrAnError) {
  const std::string a = pack(first), b = pack(second), all = first + second;
  if (!GetParam().is_archive()) {
    EXPECT_EQ(text_in(a + b), all);
    EXPECT_EQ(text_in(pack("") + a + pack("") + pack("") + b), all);
  }
  EXPECT_TRUE(gives_all_or_an_error(a + second, all));
  EXPECT_TRUE(gives_all_or_an_error(std::string(a).append(b.size(), '\0').append(b), all + second)) << "a hole";
  for (const size_t count : {0, 1, 2, 3, 4, 5, 512}) {
    for (const char stray : {'\0', '\n', '\x1f', 'x'})
      EXPECT_TRUE(gives_all_or_an_error(std::string(a).append(count, stray).append(b), all))
          << count << " of " << +stray;
  }
  for (const size_t place : places_in(b)) {
    // Four bytes are all of an empty file of `lz4 -l`.
    if (place > 4) {
      EXPECT_TRUE(gives_all_or_an_error(a + b.substr(0, place), all)) << "cut at " << place;
    }
    std::string changed = a + b;
    changed[a.size() + place] ^= 1;
    EXPECT_TRUE(!GetParam().has_checksum || gives_all_or_an_error(changed, all)) << "changed at " << place;
  }
}

INSTANTIATE_TEST_SUITE_P(Formats, DamagedArchives,
                         testing::ValuesIn(std::vector<Packing>{{{"gzip"}},
                                                                {{"bzip2"}},
                                                                {{"xz"}},
                                                                {{"zstd"}},
                                                                {{"lz4"}},
                                                                {{"zip"}},
                                                                {{"lzma"}, false},
                                                                {{"lz4 -l"}, false},
                                                                {{"pax"}, false},
                                                                {{"v7tar"}, false},
                                                                {{"padded tar", "gzip"}},
                                                                {{"padded tar", "zstd"}},
                                                                {{"padded tar", "lz4"}},
                                                                {{"pax", "xz"}},
                                                                {{"pax", "bzip2"}},
                                                                {{"gzip", "zip"}},
                                                                {{"zip", "gzip"}},
                                                                {{"bzip2", "xz"}},
                                                                {{"zstd", "zstd"}},
                                                                {{"lz4", "v7tar", "zstd"}}}));

/// The text that a file gives before it fails, as it must, with `error`.
std::string text_before(const char* error, const std::string& path, const std::atomic<bool>* stop = nullptr) {
  std::string text;
  const auto read_all = [&] {
    io::ByteSource source(path, {}, stop);
    while (!source.is_at_end()) text += text_from(source, 1);
  };
  EXPECT_ERROR(read_all(), error);
  return text;
}

using DamagedArchive = InScratchFolder;

TEST_F(DamagedArchive, ASecondFileIsNotLostWithItsHeader) {
  const Members two{{"a.csv", "y,x\n0,a\n1,b\n"}, {"b.csv", "y,x\n1,c\n"}};
  std::string zip = packed_by_libarchive("zip", nullptr, two), tar = packed_by_libarchive("ustar", nullptr, two);
  EXPECT_ERROR(dataset_of(tar.substr(0, 1024)), "truncated");
  zip[zip.rfind("PK\3\4")] = tar[1024] = 'Q';
  EXPECT_ERROR(dataset_of(zip), "cannot be unpacked");
  EXPECT_ERROR(dataset_of(tar), "cannot be unpacked");
}

TEST_F(DamagedArchive, TheTextBeforeTheDamageIsHandedOut) {
  const std::string rows = "y,x\n0,a\n1,b\n";
  for (const char* const format : {"gzip", "bzip2", "xz", "zstd"}) {
    std::string bytes = packed_as({format}, rows);
    // Each format ends with a checksum or another field that is checked.
    bytes[bytes.size() - 2] ^= 1;
    write_file("packed", bytes);
    EXPECT_EQ(text_before("file is damaged", "packed"), rows) << format;
  }
}

TEST_F(DamagedArchive, AnOuterLayerThatIsSlowToGiveBytesIsNoDamage) {
  const std::string frame = zstd_frame("y,x\n" + std::string(2'000, '\n') + "0,a\n1,b\n");
  std::string bytes = compressed("gzip", frame.substr(0, 1'000));
  for (int i = 0; i < 40; ++i) bytes += packed_as({"gzip"}, "");
  EXPECT_EQ(dataset_of(bytes + compressed("gzip", frame.substr(1'000))).size(), 2);
}

TEST_F(DamagedArchive, ALongWindowIsNoDamage) {
  std::string frame = zstd_frame("y,x\n0,a\n1,b\n");
  // The window has 2^28 bytes. Its descriptor keeps the exponent, less 10, in the top five bits.
  frame[5] = static_cast<char>((28 - 10) << 3);
  EXPECT_EQ(dataset_of(frame).size(), 2);
}

TEST_F(DamagedArchive, AnLzmaDictionaryNeedNotBeAPowerOfTwo) {
  EXPECT_EQ(dataset_of(compressed("lzma", "y,x\n0,a\n1,b\n").replace(1, 4, little_endian(5 << 20, 4))).size(), 2);
}

TEST_F(DamagedArchive, ALeadingZeroIsNoPadding) {
  // Two rows, from `xz --format=lzma --lzma1=lc=0,lp=0,pb=0`. The first byte holds those three settings.
  const std::string file(
      "\x00\x00\x00\x80\x00\xff\xff\xff\xff\xff\xff\xff\xff\x00\x3c\x8b\x62\x76"
      "\x81\x6d\x62\xa1\x99\x5a\xff\xa3\x47\x1b\x85\xa8\xff\xff\x2d\x3c\x00\x00",
      36);
  EXPECT_EQ(dataset_of(file).size(), 2);
}

TEST_F(DamagedArchive, PaddingIsNoDamage) {
  for (const char* const format : {"gzip", "bzip2", "xz", "lzma", "zstd", "lz4", "zip", "pax"})
    EXPECT_EQ(dataset_of(packed_as({format}, "y,x\n0,a\n1,b\n") + std::string(70'000, '\0') + '\n').size(), 2)
        << format;
  EXPECT_EQ(dataset_of(packed_as({"compress"}, "y,x\n0,a\n1,b\n")).size(), 2);
}

class SlowPipe : public testing::Test {
 protected:
  SlowPipe() {
    std::array<int, 2> ends{};
    EXPECT_EQ(::pipe2(ends.data(), O_CLOEXEC), 0);
    out.reset(ends[0]);
    in.reset(ends[1]);
  }

  std::string path() const { return "/proc/self/fd/" + std::to_string(out.get()); }

  void wait_until_read(const std::stop_token& token) const {
    for (int unread = 1; unread > 0 && !token.stop_requested() && ::ioctl(out.get(), FIONREAD, &unread) == 0;)
      std::this_thread::yield();
  }

  /// Writes each byte once the byte before it has been read.
  void trickle(const std::string& bytes, const std::stop_token& token) const {
    for (const char byte : bytes) {
      EXPECT_EQ(::write(in.get(), &byte, 1), 1);
      wait_until_read(token);
    }
  }

  io::Descriptor in, out;
};

TEST_F(SlowPipe, GivesItsFirstRowOfTextAtOnce) {
  for (const std::string format : {"", "gzip", "bzip2", "xz", "lzma", "zstd"}) {
    const std::string bytes = format.empty() ? "]\n" : packed_as({format}, "]\n");
    ASSERT_EQ(::write(in.get(), bytes.data(), bytes.size()), std::ssize(bytes));
    io::ByteSource source(path());
    EXPECT_EQ(text_from(source, 2), "]\n") << format;
    EXPECT_FALSE(source.is_ready()) << format;
  }
}

TEST_F(SlowPipe, GivesAllThatItTookBeforeItStops) {
  const std::string first = "y,x\n0,the first row\n", second = "1,the second row\n";
  for (const std::string format : {"", "gzip", "bzip2", "xz", "lzma", "zstd", "lz4", "lz4 -l", "zip", "v7tar"}) {
    const bool can_be_joined = !format.empty() && format != "zip" && format != "v7tar";
    const std::string bytes = can_be_joined    ? packed_as({format}, first) + packed_as({format}, second)
                              : format.empty() ? first + second
                                               : packed_as({format}, first + second);
    std::atomic<bool> stop = false;
    const std::jthread writer([&](const std::stop_token& token) {
      // An archive's headers are long, and yielding for each byte would be slow on a busy machine.
      const size_t slow = std::min<size_t>(bytes.size(), 20);
      trickle(bytes.substr(0, slow), token);
      EXPECT_EQ(::write(in.get(), bytes.data() + slow, bytes.size() - slow - 1), bytes.size() - slow - 1);
      trickle(bytes.substr(bytes.size() - 1), token);
      stop = true;
    });
    EXPECT_EQ(text_before("reading was stopped", path(), &stop), first + second) << format;
  }
}

TEST_F(SlowPipe, GivesTheRowsBeforeThePlaceWhereItsWriterPaused) {
  const std::string rows = "y,x\n0,the first row\n";
  for (const std::string format : {"gzip", "bzip2", "xz", "lzma", "zstd", "lz4", "lz4 -l"}) {
    // The second part breaks off before its first byte of text.
    const std::string bytes = packed_as({format}, rows) + packed_as({format}, "1,the second row\n").substr(0, 9);
    ASSERT_EQ(::write(in.get(), bytes.data(), bytes.size()), std::ssize(bytes));
    std::atomic<bool> stop = false;
    const std::jthread stopper([&](const std::stop_token& token) {
      wait_until_read(token);
      stop = true;
    });
    EXPECT_EQ(text_before("reading was stopped", path(), &stop), rows) << format;
  }
}

}  // namespace
}  // namespace lacuna::test

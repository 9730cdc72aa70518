#include "io/file.h"

#include <unistd.h>

#include <filesystem>
#include <string>

#include "tests/io/scratch.h"

namespace lacuna::test {
namespace {

namespace fs = std::filesystem;

using AtomicFile = InScratchFolder;

TEST_F(AtomicFile, LeavesTheOldFileAloneUntilCommitted) {
  write_file("f", "old");
  {
    io::AtomicFile file("f", io::Output::UNIQUELY_NAMED);
    file.write("new");
    EXPECT_EQ(read_file("f"), "old");
  }
  EXPECT_EQ(read_file("f"), "old");
  EXPECT_THAT(files_here(), ElementsAre("f"));
}

TEST_F(AtomicFile, IsKeptBesideWhatItCannotReplace) {
  io::AtomicFile file("f", io::Output::UNIQUELY_NAMED);
  file.write("new");
  fs::create_directories("f/in_the_way");
  const std::string beside = "f.new-" + std::to_string(::getpid());
  EXPECT_THAT(error_of([&] { file.commit(); }), AllOf(HasSubstr("f: cannot be replaced"), testing::EndsWith(beside)));
  EXPECT_EQ(read_file(beside), "new");
}

TEST_F(AtomicFile, WritesThroughALinkAndKeepsPermissions) {
  constexpr fs::perms kPrivate = fs::perms::owner_read | fs::perms::owner_write;
  write_file("f", "old");
  fs::permissions("f", kPrivate);
  fs::create_symlink("f", "link");
  io::AtomicFile file("link", io::Output::UNIQUELY_NAMED);
  file.write("new");
  file.commit();
  EXPECT_EQ(read_file("f"), "new");
  EXPECT_TRUE(fs::is_symlink("link"));
  EXPECT_EQ(fs::status("f").permissions(), kPrivate);
  EXPECT_THAT(files_here(), ElementsAre("f", "link"));
}

}  // namespace
}  // namespace lacuna::test

// Programs that were written against a release, on the files that it saved, print what they printed with it.
#include <map>
#include <nlohmann/json.hpp>

#include "io/text/text.h"
#include "tests/end_to_end/command.h"

namespace lacuna::test {
namespace {

namespace fs = std::filesystem;

/// Word by word, with numbers equal to rounding.
void expect_same_words(const std::string& printed, const std::string& recorded) {
  std::istringstream actual(printed), expected(recorded);
  std::string word;
  ASSERT_NE(recorded, "");
  for (std::string wanted; expected >> wanted;) {
    ASSERT_TRUE(actual >> word) << "it ends before " << wanted;
    const std::optional<double> number = io::parse<double>(wanted);
    const bool is_close =
        number && std::abs(io::parse<double>(word).value_or(kNan) - *number) <= 1e-4 * std::max(1.0, std::abs(*number));
    ASSERT_TRUE(word == wanted || is_close) << word << " is not " << wanted << ", before byte " << expected.tellg();
  }
  EXPECT_FALSE(actual >> word) << "it goes on with " << word;
}

/// The parameter is a release and one of its programs.
// NOLINTNEXTLINE(misc-multiple-inheritance): this is how GoogleTest gives a fixture a parameter.
class Released : public InScratchFolder, public testing::WithParamInterface<std::tuple<std::string, std::string>> {};

TEST_P(Released, PrintsWhatItPrintedWithItsRelease) {
  const auto& [release, program] = GetParam();
  const std::string source = LACUNA_RELEASES "/" + release + "/";
  for (const char* const files : {"data", "stored"}) fs::copy(source + files, files, fs::copy_options::recursive);
  const std::string folder = program == "commands" ? source : LACUNA_RELEASED_PROGRAMS "/" + release + "/";
  const std::string launcher = program == "ranks" ? LACUNA_MPIRUN " --mca btl self,vader -np 3" : "";
  const std::string commands = fs::path(LACUNA_COMMAND).parent_path();
  const Outcome outcome =
      run_program("env", "PATH='" + commands + "':\"$PATH\" " + launcher + " '" + folder + program + "'");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  expect_same_words(outcome.out, read_file(source + "printed/" + program + ".txt"));
}

auto programs_of(const std::string& release, const std::vector<std::string>& programs) {
  return testing::Combine(testing::Values(release), testing::ValuesIn(programs));
}

std::string name_of_program(const testing::TestParamInfo<Released::ParamType>& test) { return std::get<1>(test.param); }

INSTANTIATE_TEST_SUITE_P(Compatibility_0_1_0, Released,
                         programs_of("0.1.0", {"checkpoints", "commands", "graphs", "own_names", "ranks"}),
                         name_of_program);
INSTANTIATE_TEST_SUITE_P(Compatibility_0_2_0, Released,
                         programs_of("0.2.0", {"checkpoints", "commands", "ranks", "serving"}), name_of_program);

/// What the headers of a release's stored files hold, by the last part of each field's name. Tensors give their
/// "dtype".
std::map<std::string, std::set<std::string>> stored_fields(const std::string& release) {
  std::map<std::string, std::set<std::string>> fields;
  for (const auto& file : fs::recursive_directory_iterator(LACUNA_RELEASES "/" + release + "/stored")) {
    if (file.is_directory() || file.path().extension() == ".pickle") continue;
    std::ifstream bytes(file.path(), std::ios::binary);
    nlohmann::json header;
    bytes.seekg(8) >> header;
    for (const auto& field : header.at("__metadata__").items())
      fields[field.key().substr(field.key().rfind('.') + 1)].insert(field.value().get<std::string>());
    for (const auto& tensor : header.items()) {
      if (!tensor.key().starts_with("__")) fields["dtype"].insert(tensor.value().at("dtype").get<std::string>());
    }
  }
  return fields;
}

TEST(Compatibility, TheStoredFilesHaveEveryVersionTaskPrecisionAndEncoding) {
  using testing::IsSupersetOf;
  auto fields = stored_fields("0.2.0");
  EXPECT_THAT(fields["format_version"], ElementsAre("1", "2", "3"));
  EXPECT_THAT(fields["task"], ElementsAre("binary", "multiclass", "none", "ranking", "regression"));
  EXPECT_THAT(fields["dtype"], IsSupersetOf({"BF16", "F32", "U8"}));
  EXPECT_THAT(fields["encoding"], IsSupersetOf({"buckets", "date_buckets", "dates", "day_first_date_buckets", "ids",
                                                "list", "month_first_date_buckets", "pairs", "scaled_sparse",
                                                "vocabulary", "whole_number_buckets", "whole_numbers"}));
  EXPECT_THAT(stored_fields("0.1.0")["encoding"], IsSupersetOf({"multi", "sparse"}));
  for (const char* const field : {"copy_of", "full_save", "packed", "shards", "value_keys", "vocabulary"})
    EXPECT_TRUE(fields.contains(field)) << field;
}

}  // namespace
}  // namespace lacuna::test

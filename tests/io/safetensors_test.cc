#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tests/io/scratch.h"
#include "tests/support/archives.h"

namespace lacuna::test {
namespace {

using Safetensors = InScratchFolder;

TEST_F(Safetensors, AreLaidOutAsTheSpecificationSays) {
  const std::string text = "xyz";
  const float one = 1;
  save_safetensors("f", {.metadata = {{"k", "a\"b"}},
                         .tensors = {{"a", {{"U8", {3}}, std::as_bytes(std::span(text))}},
                                     {"b", {{"F32", {}}, std::as_bytes(std::span(&one, 1))}}}});
  std::string header = R"({"__metadata__":{"k":"a\"b"},"a":{"data_offsets":[4,7],"dtype":"U8","shape":[3]},)"
                       R"("b":{"data_offsets":[0,4],"dtype":"F32","shape":[]}})";
  while (header.size() % 8 != 0) header += ' ';
  EXPECT_EQ(read_file("f"), framed(header, std::string("\0\0\x80\x3f", 4) + "xyz"));
}

TEST_F(Safetensors, ThatBreakTheSpecificationAreRefused) {
  const std::string a = R"("a":{"dtype":"U8","shape":[4],"data_offsets":[0,4]})";
  const std::vector<std::pair<std::string, std::string>> cases{
      {"{" + a + "}", "not Lacuna's"},
      {"{" + a + "," + a + "}", "\"a\" appears twice"},
      {R"({"__metadata__":{"k":"1","k":"2"},)" + a + "}", "\"k\" appears twice"},
      {R"({"__metadata__":{"k":1},)" + a + "}", "wrong type"},
      {"{" + a + R"(,"b":{"dtype":"U8","shape":[2],"data_offsets":[2,4]}})", "overlap"},
      {R"({"a":{"dtype":"U8","shape":[3],"data_offsets":[1,4]}})", "gap"},
      {R"({"a":{"dtype":"U8","shape":[3],"data_offsets":[0,3]}})", "corrupted"},
      {R"({"a":{"dtype":"F32","shape":[4],"data_offsets":[0,4]}})", "do not fit F32[4]"},
      {R"({"a":{"dtype":"F32","shape":[4611686018427387905],"data_offsets":[0,4]}})", "do not fit"},
      {R"({"a":{"dtype":"U8","shape":[1000000000000],"data_offsets":[0,1000000000000]}})", "truncated"},
      {R"({"a":{"dtype":"U8","shape":[-4],"data_offsets":[0,4]}})", "bad shape"},
      {R"({"a":{"dtype":"F128","shape":[4],"data_offsets":[0,4]}})", "unknown type"},
      {R"({"a":{"dtype":"U8"}})", "missing"},
      {R"({"a":)" + std::string(1000, '['), "nested too deeply"},
      {"{" + a, "not JSON"},
      {"clicked,user", "not a safetensors file"}};
  for (const auto& [header, cause] : cases) {
    write_file("f", framed(header, "1234"));
    EXPECT_THAT(error_of([] { io::Archive("f"); }), AllOf(::testing::StartsWith("f: "), HasSubstr(cause))) << header;
  }
}

}  // namespace
}  // namespace lacuna::test

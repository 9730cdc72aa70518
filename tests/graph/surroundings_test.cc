// What a step takes from the process around it: the floating-point mode, and the limits of its control group.
#include <pmmintrin.h>

#include <bit>

#include "graph/system/limits.h"
#include "tests/io/scratch.h"

namespace lacuna::test {
namespace {

TEST(FloatMode, ThatOfTheCallerChangesNoByteAndIsPutBack) {
  constexpr unsigned kOdd = _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON | _MM_ROUND_UP;
  Graph graph;
  const Dense x = graph.input("x");
  const Dense tiny = x * 1e-20, folded = graph.constant(1e-20) * 1e-20, third = 1 / (x * 7e20);
  const Floats xs(100'000, 1e-20F);
  const auto bits_in = [&](Runtime& runtime) {
    const Result result = runtime.compile({tiny, folded, third})({{x, xs}});
    std::set<uint32_t> bits;
    for (const Dense& value : {tiny, folded, third}) {
      for (const float element : result.tensor(value).values) bits.insert(std::bit_cast<uint32_t>(element));
    }
    return bits;
  };
  const std::set expected{std::bit_cast<uint32_t>(1e-20F * 1e-20F), std::bit_cast<uint32_t>(1 / (1e-20F * 7e20F))};
  const unsigned usual = _mm_getcsr();
  for (const int threads : {1, 2}) {
    Runtime made_before(graph, {.threads = threads});
    _mm_setcsr(usual | kOdd);
    Runtime made_after(graph, {.threads = threads});
    const std::array found{bits_in(made_before), bits_in(made_after)};
    const unsigned left = _mm_getcsr();
    _mm_setcsr(usual);
    EXPECT_THAT(found, testing::Each(expected)) << threads << " threads";
    EXPECT_EQ(left & kOdd, kOdd);
  }
}

class ControlGroups : public InScratchFolder {
 protected:
  static void put(const std::string& path, const std::string& text) {
    std::filesystem::create_directories(std::filesystem::path(path).parent_path());
    write_file(path, text + '\n');
  }
};

TEST_F(ControlGroups, Version2GivesTheLowestLimitOnTheWayUp) {
  put("proc/cgroup", "0::/pods/pod 1/box");
  put("proc/mountinfo", "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n30 22 0:26 / groups rw shared:4 - cgroup2 cgroup2 rw");
  EXPECT_FALSE(detail::read_group_limits("proc").cpus);
  put("groups/pods/cpu.max", "6400000 100000");
  put("groups/pods/pod 1/cpu.max", "125000 50000");
  put("groups/pods/pod 1/box/cpu.max", "max 100000");
  put("groups/pods/memory.max", "max");
  put("groups/pods/pod 1/box/memory.max", "1073741824");
  put("groups/pods/other/memory.max", "4096");
  const detail::GroupLimits limits = detail::read_group_limits("proc");
  EXPECT_EQ(limits.cpus.value().amount, 2.5);
  EXPECT_EQ(limits.memory.value().amount, 1 << 30);
  EXPECT_EQ(limits.memory.value().file, "groups/pods/pod 1/box/memory.max");
}

TEST_F(ControlGroups, Version1IsReadInAContainerThatSeesOnlyItsOwnGroup) {
  put("proc/cgroup", "5:cpuset:/elsewhere\n4:cpu,cpuacct:/docker/abc\n3:memory:/docker/abc\n0::/");
  put("proc/mountinfo",
      "31 30 0:27 /docker/abc cpu ro - cgroup cgroup rw,cpu,cpuacct\n"
      "32 30 0:28 /docker/abc memory ro - cgroup cgroup rw,memory\n"
      "33 30 0:28 /docker/other wrong ro - cgroup cgroup rw,memory");
  put("cpu/cpu.cfs_quota_us", "-1");
  put("cpu/cpu.cfs_period_us", "100000");
  put("memory/memory.limit_in_bytes", "536870912");
  put("wrong/memory.limit_in_bytes", "4096");
  EXPECT_FALSE(detail::read_group_limits("proc").cpus);
  put("cpu/cpu.cfs_quota_us", "200000");
  const detail::GroupLimits limits = detail::read_group_limits("proc");
  EXPECT_EQ(limits.cpus.value().amount, 2);
  EXPECT_EQ(limits.memory.value().amount, 1 << 29);
}

TEST(MemoryLimit, AModelThatCannotFitIsRefusedWithItsWholeSize) {
  Graph graph;
  const Ids ids = graph.ids("ids");
  const Dense loss = sum(lookup(graph.table("table", int64_t{1} << 34, 64, init::zeros()), ids));
  EXPECT_ERROR(Runtime(graph).compile({}, optim::Adagrad().minimize(loss))({{ids, std::vector<int64_t>{0}}}),
               "cannot allocate 8192.0 GiB for \"table\" and 1 more");
}

TEST(StepGraph, CanBeAddedToWithoutAffectingTheStep) {
  Graph graph;
  const Dense x = graph.input("x");
  const Dense y = x * graph.parameter("w", {}, init::constant(2));
  Runtime runtime(graph, {.serial = true});
  const Step step = runtime.compile({y});
  const Profile profile(runtime);
  step({{x, Floats{1}}});
  Graph shown = step.graph();
  exp(shown.variables()[0].as<Dense>() + shown.input("another"));
  EXPECT_EQ(step({{x, Floats(500, 3)}}).tensor(y).values, Floats(500, 6));
  EXPECT_THAT(to_dot(shown, {.profile = profile}), HasSubstr("exp"));
}

}  // namespace
}  // namespace lacuna::test

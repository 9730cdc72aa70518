// The lacuna command under the limits, mounts and settings of containers and batch systems.
#include <sched.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/end_to_end/command.h"

namespace lacuna::test {
namespace {

class Containers : public InScratchFolder {
 protected:
  void SetUp() override {
    InScratchFolder::SetUp();
    write_file("train.csv", run_program(LACUNA_CLICK_LOG, "300 1").out);
  }

  /// In the script, `train` runs the command.
  static Outcome run_script(const std::string& script, const std::string& wrapper = "") {
    write_file("script", "train() { exec '" LACUNA_COMMAND "' train train.csv --label clicked \"$@\"; }\n" + script);
    return run_program("env", wrapper + " sh script");
  }
  static constexpr const char* kOwnMounts = "unshare --map-root-user --mount";
  static bool can_mount() { return run_script("mount --bind train.csv train.csv", kOwnMounts).status == 0; }

  /// Trains after `setting`. Prints the cores that each thread may use, once the test `until` holds or after 20 s.
  static std::string threads_script(const std::string& setting, const std::string& until = "grep -qs 'epoch 50:' err") {
    return "rm -f err; cores() { grep -h Cpus_allowed_list \"$@\"; }\n(" + setting +
           " train --model deepfm --dim 64 --epochs 1000000 --batch-size 300 2>err) &\n" + "for i in $(seq 400); do " +
           until + " && break; sleep 0.05; done\n" + "cores /proc/$!/task/*/status; kill -KILL $!";
  }

  /// The process then finds a version 2 control group with this one file.
  static std::string in_group(const std::string& file, const std::string& limit) {
    std::filesystem::create_directory("group");
    write_file("group/" + file, limit);
    write_file("cgroup", "0::/\n");
    write_file("mountinfo", "30 22 0:26 / group rw - cgroup2 cgroup2 rw\n");
    return "read -r me _ </proc/self/stat; for f in cgroup mountinfo; do mount --bind $f /proc/$me/$f; done;";
  }
};

TEST_F(Containers, OpenMpsBindingDoesNotHoldTrainingToOneCore) {
  const std::string all_cores = run_script("grep Cpus_allowed_list /proc/self/status").out;
  const int threads = occurrences(run_script(threads_script("")).out, all_cores);
  if (threads < 2) GTEST_SKIP() << "this takes two cores";
  EXPECT_EQ(occurrences(run_script(threads_script("OMP_PROC_BIND=true")).out, all_cores), threads);
  // As in a program that uses OpenMP itself, whose first thread is then bound.
  const std::string has_spread =
      R"sh(grep -qs epoch err && cores /proc/$!/task/*/status | grep -qxF "$(cores /proc/$$/status)")sh";
  for (const std::string setting : {"OMP_PROC_BIND=true", "OMP_PLACES=cores"})
    EXPECT_THAT(run_script(threads_script("LD_PRELOAD=libgomp.so.1 " + setting, has_spread)).out, HasSubstr(all_cores));
}

TEST_F(Containers, TheCpuQuotaLimitsTheThreads) {
  if (!can_mount()) GTEST_SKIP() << "this takes a mount namespace";
  const Outcome outcome = run_script(threads_script(in_group("cpu.max", "100000 100000")), kOwnMounts);
  EXPECT_EQ(occurrences(outcome.out, "Cpus_allowed_list"), 1) << outcome.err;
}

TEST_F(Containers, AModelPastTheGroupsMemoryIsRefusedThoughEachTableWouldFit) {
  if (!can_mount()) GTEST_SKIP() << "this takes a mount namespace";
  const std::string group = in_group("memory.max", "629145600");
  const Outcome outcome = run_script(group + "train --hash-rows 104857600 --epochs 1", kOwnMounts);
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("cannot allocate 800.0 MiB"), HasSubstr("(group/memory.max) is 600.0 MiB")));
  EXPECT_EQ(run_script(group + "train --hash-rows 1048576 --epochs 1", kOwnMounts).status, 0);
}

TEST_F(Containers, AModelPastTheAddressSpaceIsRefusedWithItsSizeAndTheLimit) {
  EXPECT_THAT(run_script("ulimit -v 716800; train --hash-rows 104857600 --epochs 1 --threads 1").err,
              AllOf(HasSubstr("cannot allocate 800.0 MiB"), HasSubstr("(ulimit -v) is 700.0 MiB")));
}

TEST_F(Containers, TheAddressSpaceLimitsTheThreads) {
  EXPECT_EQ(occurrences(run_script(threads_script("ulimit -v 133120;")).out, "Cpus_allowed_list"), 1);
  const Outcome outcome = run_script("ulimit -v 204800; train --model deepfm --threads 64");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("the stacks of 64 threads"), HasSubstr("(ulimit -v) is 200.0 MiB")));
}

TEST_F(Containers, AnOutputThatIsMountedIsRefusedBeforeTraining) {
  if (!can_mount()) GTEST_SKIP() << "this takes a mount namespace";
  write_file("outside", "");
  const Outcome outcome = run_script("touch model; mount --bind outside model; train --out model", kOwnMounts);
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err,
              AllOf(HasSubstr("model: cannot be replaced"), HasSubstr("mount its folder"), Not(HasSubstr("epoch"))));
  EXPECT_EQ(read_file("outside"), "");
}

TEST_F(Containers, AnotherUsersOutputInAStickyFolderIsRefusedBeforeTraining) {
  if (::geteuid() != 0) GTEST_SKIP() << "only root can make another user's file";
  const Outcome outcome = run_script(
      "mkdir -m 1777 common; touch common/model; chmod 666 common/model; chown -R nobody common\n"
      "exec setpriv --bounding-set -fowner '" LACUNA_COMMAND "' train train.csv --label clicked --out common/model");
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("sticky folder"), Not(HasSubstr("epoch"))));
  EXPECT_EQ(read_file("common/model"), "");
}

}  // namespace
}  // namespace lacuna::test

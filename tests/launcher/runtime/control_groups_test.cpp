#include "launcher/runtime/control_groups.h"

#include "tests/support/support.h"

namespace baton {
namespace {

TEST(ControlGroups, SetNoLimitWhereThereAreNone) {
  const testing::TempDir root;
  root.write("proc/self/cgroup", "0::/job\n");
  root.write("sys/fs/cgroup/job/cpu.max", "max 100000\n");
  root.write("sys/fs/cgroup/job/memory.max", "max\n");
  EXPECT_FALSE(group_limits(root.path()).cores);
  EXPECT_FALSE(group_limits(root.path()).free_bytes);
}

TEST(ControlGroups, TheTightestOfVersion2Holds) {
  const testing::TempDir root;
  root.write("proc/self/cgroup", "0::/job/step\n");
  root.write("sys/fs/cgroup/job/cpu.max", "250000 100000\n");
  root.write("sys/fs/cgroup/job/step/cpu.max", "800000 100000\n");
  root.write("sys/fs/cgroup/job/memory.max", "9000\n");
  root.write("sys/fs/cgroup/job/step/memory.max", "5000\n");
  root.write("sys/fs/cgroup/job/step/memory.stat", "anon_thp 7\nanon 1000\nfile 3000\n");
  root.write("sys/fs/cgroup/other/memory.max", "10\n");
  EXPECT_EQ(group_limits(root.path()).cores, 2.5);
  EXPECT_EQ(group_limits(root.path()).free_bytes, 4000);
}

TEST(ControlGroups, Version1HasATreeForEachController) {
  const testing::TempDir root;
  root.write("proc/self/cgroup", "9:cpuset:/other\n5:memory:/slurm/job_7\n3:cpu,cpuacct:/docker/a1\n0::/\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "150000\n");  // A container sees its own group at the top.
  root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "50000\n");
  root.write("sys/fs/cgroup/cpu/docker/cpu.cfs_quota_us", "-1\n");
  root.write("sys/fs/cgroup/cpu/docker/cpu.cfs_period_us", "100000\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  root.write("sys/fs/cgroup/memory/slurm/job_7/memory.limit_in_bytes", "8000\n");
  root.write("sys/fs/cgroup/memory/slurm/job_7/memory.stat", "rss 5\ntotal_rss 500\ntotal_rss_huge 0\n");
  EXPECT_EQ(group_limits(root.path()).cores, 3.0);
  EXPECT_EQ(group_limits(root.path()).free_bytes, 7500);
}

}  // namespace
}  // namespace baton

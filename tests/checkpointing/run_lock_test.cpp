#include "checkpointing/run_lock.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "checkpointing/store.h"
#include "tests/checkpointing/fixtures.h"
#include "tests/support/support.h"

namespace baton::testing {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr const char* kElsewhere = "process 1 on another-node\nits boot\n";

TEST(Lock, KeepsASecondJobOutAndLeavesNothingBehind) {
  const TempDir run;
  {
    const RunLock first(run / "a/b", {}, ignore_notice);
    EXPECT_TRUE(refuses([&] { RunLock(run / "a/b", 30ms, ignore_notice); },
                        {"a/b is in use", fmt::format("process {} on", getpid())}));
    EXPECT_TRUE(first.is_held());
  }
  EXPECT_TRUE(fs::is_empty(run / "a/b"));
}

TEST(Lock, EndsWithAKilledProcess) {
  const TempDir run;
  const pid_t child = fork();
  if (child == 0) {
    const RunLock lock(run.path(), {}, ignore_notice);
    raise(SIGKILL);
  }
  waitpid(child, nullptr, 0);
  const std::string left = read_file(run / ".baton-lock");
  EXPECT_NO_THROW(RunLock(run.path(), {}, ignore_notice, {}, 24h));
  EXPECT_EQ(read_file(run / ".baton-lock"), left);
  RunLock(run.path(), {}, ignore_notice).announce();
  EXPECT_TRUE(fs::is_empty(run.path()));
}

// No kernel lock is held here, as on a mount whose locks are local to a node.
TEST(Lock, RespectsALeaseThatAnotherNodeRenews) {
  const TempDir run;
  const Heartbeat renew = [&, count = 0]() mutable {
    std::ofstream(run / ".baton-lock") << kElsewhere << ++count;
  };
  EXPECT_TRUE(
      refuses([&] { RunLock(run.path(), {}, ignore_notice, renew); }, {"in use", "on another-node)"}));
}

TEST(Lock, TakesOverALeaseThatHasRunOut) {
  const TempDir run;
  const OpenFile stalled = OpenFile::create(run.write(".baton-lock", kElsewhere));
  const RunLock lock(run.path(), {}, ignore_notice, {}, 100ms);
  EXPECT_TRUE(lock.is_held());
  EXPECT_FALSE(stalled.is_still_named());
}

TEST(Lock, OnceLostStopsSavingAndPruning) {
  const TempDir parent;
  const fs::path run = parent / "run";
  auto lost = std::make_shared<RunLock>(run, 0ms, ignore_notice);
  fs::remove_all(run);
  const RunLock other(run, {}, ignore_notice);
  for (const int64_t step : {1, 2}) save(run, step);
  {
    const CheckpointStore store(run, std::move(lost));
    EXPECT_THROW(store.begin(3), Error);
    store.prune(1, ignore_notice);
    EXPECT_EQ(store.list().size(), 2U);
  }
  EXPECT_TRUE(other.is_held());
}

}  // namespace
}  // namespace baton::testing

#include "engine/elastic/sample_store.h"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "engine/elastic/cache_policy.h"
#include "tests/support/support.h"

namespace baton::testing {
namespace {

constexpr int64_t kBytes = 5000;

SampleKey key_of(int sample) {
  const std::span<const std::byte> part = std::as_bytes(std::span(&sample, 1));
  return sample_key({&part, 1});
}

std::vector<std::byte> entry_of(int sample, int depth) {
  std::vector<std::byte> entry(kBytes, static_cast<std::byte>(depth));
  entry.back() = static_cast<std::byte>(sample);
  return entry;
}

void put(const SampleStore& store, int sample, int depth) {
  store.write(key_of(sample), depth, entry_of(sample, depth));
}

bool has(const SampleStore& store, int sample, int depth) {
  std::vector<std::byte> entry(kBytes);
  const bool found = store.read(key_of(sample), depth, entry);
  EXPECT_TRUE(!found || entry == entry_of(sample, depth)) << "sample " << sample << " was misread";
  return found;
}

// Runs `work` in another process, which has its own handle on the store.
pid_t in_child(const SampleStore& store, const std::function<void(const SampleStore&)>& work) {
  const SampleStore::Address address = store.address();
  const pid_t child = ::fork();
  if (child != 0) return child;
  work(SampleStore(address));
  ::_exit(::testing::Test::HasFailure() ? 1 : 0);
}

bool succeeds(pid_t child) {
  int status = 0;
  return ::waitpid(child, &status, 0) == child && status == 0;
}

TEST(SampleStore, FillsTheMemoryThenTheDiskAndLeavesNoName) {
  const TempDir folder;
  const SampleStore store({kBytes, 3, 4}, folder.path());
  for (int sample = 0; sample < 200; ++sample) put(store, sample, 2);
  for (int sample = 0; sample < 200; ++sample) EXPECT_EQ(has(store, sample, 2), sample < 7);
  EXPECT_EQ(store.usage().memory_bytes, 3 * kBytes);
  EXPECT_EQ(store.usage().disk_bytes, 4 * kBytes);
  EXPECT_TRUE(store.usage().full);
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

TEST(SampleStore, ADeeperEntryTakesTheOldOnesPlace) {
  const SampleStore store({kBytes, 1, 0}, {});
  for (const int depth : {2, 5, 3}) put(store, 9, depth);
  EXPECT_EQ(store.depth_of(key_of(9)), 5);
  EXPECT_TRUE(has(store, 9, 5));
  EXPECT_FALSE(has(store, 9, 2));
  EXPECT_FALSE(store.usage().full);
}

TEST(SampleStore, ADamagedEntryIsAMissAndIsWrittenAgain) {
  const TempDir folder;
  const SampleStore store({kBytes, 0, 2}, folder.path());
  for (const int sample : {0, 1}) put(store, sample, 2);
  const ScratchFile disk(store.address().disk);
  ASSERT_TRUE(disk.write(17, std::array{std::byte{0xff}}));
  ASSERT_EQ(::ftruncate(disk.descriptor(), kBytes + 10), 0);
  for (const int sample : {0, 1}) {
    EXPECT_FALSE(has(store, sample, 2));
    put(store, sample, 2);
    EXPECT_TRUE(has(store, sample, 2));
  }
}

TEST(SampleStore, AFailedWriteStopsItsGrowthOnly) {
  const TempDir folder;
  const SampleStore store({kBytes, 0, 10}, folder.path());
  EXPECT_TRUE(succeeds(in_child(store, [](const SampleStore& own) {
    std::signal(SIGXFSZ, SIG_IGN);
    const rlimit limit{5 * kBytes / 2, 5 * kBytes / 2};
    ::setrlimit(RLIMIT_FSIZE, &limit);
    for (int sample = 0; sample < 10; ++sample) put(own, sample, 2);
  })));
  EXPECT_EQ(store.usage().write_error, EFBIG);
  for (int sample = 0; sample < 10; ++sample) EXPECT_EQ(has(store, sample, 2), sample < 2);
  put(store, 0, 3);
  EXPECT_TRUE(has(store, 0, 3));
}

TEST(SampleStore, ProcessesShareItWithoutMisreading) {
  const TempDir folder;
  const SampleStore store({kBytes, 20, 20}, folder.path());
  const auto work = [](const SampleStore& own) {
    for (int depth = 1; depth <= 100; ++depth) {
      for (int sample = 0; sample < 40; ++sample) {
        put(own, sample, depth);
        has(own, sample, own.depth_of(key_of(sample)));
      }
    }
  };
  for (const pid_t child : {in_child(store, work), in_child(store, work), in_child(store, work)})
    EXPECT_TRUE(succeeds(child));
  for (int sample = 0; sample < 40; ++sample) EXPECT_TRUE(has(store, sample, store.depth_of(key_of(sample))));
  EXPECT_FALSE(store.usage().full);
}

TEST(CachePolicy, LimitsYieldToTheRoomThatThereIs) {
  const auto entries = [](const FreezeConfig& freeze, int64_t samples) {
    const SampleStore::Shape shape = shape_within_limits(freeze, 10, samples, {.memory = 400, .disk = 1000});
    return std::pair<int, int>(shape.memory_entries, shape.disk_entries);
  };
  EXPECT_EQ(entries({}, 1000), std::pair(10, 50));
  EXPECT_EQ(entries({}, 25), std::pair(10, 15));
  EXPECT_EQ(entries({.cache_limit = 39, .cache_disk_limit = 1}, 1000), std::pair(3, 0));
  EXPECT_EQ(entries({.cache_limit = 9999, .cache_disk_limit = 9999}, 1000), std::pair(30, 100));
}

}  // namespace
}  // namespace baton::testing

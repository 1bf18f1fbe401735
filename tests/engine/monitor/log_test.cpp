#include <algorithm>
#include <cmath>

#include "engine/monitor/metrics_log.h"
#include "engine/monitor/printable.h"
#include "tests/support/support.h"

namespace baton {
namespace {

TEST(MetricsLog, ResumingDropsLaterStepsAndAHalfWrittenLine) {
  const testing::TempDir folder;
  const std::string kept = "{\"step\": 1}\n{\"step\": 2}\n";
  for (const char* tail : {"", "{\"step\": 3}\n{\"step\": 4}\n", "{\"step\": 1", "{\"st"}) {
    const auto file = folder.write("metrics.jsonl", kept + tail);
    cut_metrics_log(file, 2);
    MetricsLog(file).append({.step = 3, .loss = NAN, .lr = 0.1, .skipped = true});
    const std::string text = testing::read_file(file);
    EXPECT_TRUE(text.starts_with(kept + R"({"step": 3, "loss": null, "lr": 0.1,)")) << text;
    EXPECT_EQ(std::ranges::count(text, '\n'), 3);
  }
}

TEST(Printable, KeepsTextAndDefusesTheRest) {
  EXPECT_EQ(printable("a\té\n\033[2J\xff"), "a\té\n\uFFFD[2J\uFFFD");
  EXPECT_EQ(printable("\r\xff", /*keep_controls=*/true), "\r\uFFFD");
  EXPECT_EQ(whole_characters("a\xe2\x82"), 1);
  EXPECT_EQ(whole_characters("a\xe2\x82\xac"), 4);
}

}  // namespace
}  // namespace baton

#include <algorithm>
#include <cmath>

#include "base/printable.h"
#include "engine/monitor/metrics_log.h"
#include "tests/support/support.h"

namespace baton {
namespace {

TEST(MetricsLog, ResumingKeepsTheSavedStepsAndNothingAfterThem) {
  const testing::TempDir folder;
  const std::string saved = "{\"step\": 1}\r\n{\"step\": 2}";
  const std::string kept = saved + '\n';
  const std::string lost_page(4096, '\0');
  // As an editor, a kill and a power cut leave it.
  for (const std::string& tail :
       std::vector<std::string>{"", "\n", "\n{\"step\": 3}\n{\"step\": 4}\n", "\n{\"step\": 1", "\n{\"st",
                                "\n" + lost_page, "\n{\"step\": 1" + lost_page + "7}\n", "\n{\"step\": \n"}) {
    const auto file = folder.write("metrics.jsonl", saved + tail);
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

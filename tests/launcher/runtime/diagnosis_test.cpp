#include "launcher/runtime/diagnosis.h"

#include "tests/support/support.h"

namespace baton {
namespace {

RankView view(int rank, bool waits, double silent_seconds = 0) {
  return {rank,
          "node7",
          {.step = 812, .stage = rank, .waits = waits ? 1 : 0, .operation = {"working"}},
          silent_seconds};
}

TEST(Diagnosis, BlamesTheRankThatWaitsForNoOne) {
  const std::string text = diagnose(std::vector{view(0, true), view(1, false), view(2, true)}, 600);
  EXPECT_TRUE(
      text.starts_with("rank 1 (node7, stage 1) made no progress for 600 s while working in step 812. "))
      << text;
}

TEST(Diagnosis, SilenceOutranksThat) {
  const std::string text = diagnose(std::vector{view(0, false), view(1, true, 600)}, 600);
  EXPECT_TRUE(text.starts_with("rank 1 (node7, stage 1) has not answered for 600 s")) << text;
}

TEST(Diagnosis, StaysShortWhenEveryRankWaits) {
  const std::string text = diagnose(std::vector(1000, view(0, true)), 600);
  EXPECT_NE(text.find("likewise 996 other ranks"), std::string::npos) << text;
}

}  // namespace
}  // namespace baton

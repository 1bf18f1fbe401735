// What a run of checkpoint format 1 is told when it resumes under the present rules.

#include "engine/run/corrections.h"

#include "tests/support/support.h"

namespace baton {
namespace {

class Corrections : public ::testing::Test {
 protected:
  // Requires one notice that has `words`, and none at all once the run has saved again.
  void expect_told_once(const std::string& words) {
    EXPECT_EQ(notices().size(), 1);
    for (const std::string& notice : notices()) EXPECT_NE(notice.find(words), std::string::npos) << notice;
    saved_ = current_;
    earlier_ = config_;
    EXPECT_TRUE(notices().empty());
  }

  std::vector<std::string> notices() const {
    std::vector<std::string> found;
    const States states = [&](std::string_view key) { return key == stated_; };
    check_resume({earlier_, saved_, config_, current_, states, former_fingerprint_, has_text_},
                 [&](const std::string& notice) { found.push_back(notice); });
    return found;
  }

  Config earlier_;
  Config config_;
  Manifest saved_{.format = 1};
  Manifest current_;
  std::string stated_;
  std::string former_fingerprint_;
  bool has_text_ = true;
};

TEST_F(Corrections, LeaveOutValidationFilesThatTheRunHadTrainedOn) {
  saved_.data_fingerprint = "with them";
  current_.data_fingerprint = "without them";
  EXPECT_THROW(notices(), InputError);
  former_fingerprint_ = "with them";
  expect_told_once("no longer trained on");
}

TEST_F(Corrections, LowerTheDefaultRateOfFineTuningButNotAStatedOne) {
  earlier_.init_from = config_.init_from = "base";
  config_.optimizer.lr = 5e-5;
  stated_ = "optimizer.params.lr";
  EXPECT_TRUE(notices().at(0).starts_with("changed since the checkpoint"));
  stated_.clear();
  expect_told_once("with init_from is 5e-05, where it was 0.001");
}

TEST_F(Corrections, DropTheByteTokenizerOnlyFromARunOnIds) {
  saved_.tokenizer_fingerprint = "bytes";
  current_.tokenizer_fingerprint = "none";
  EXPECT_THROW(notices(), InputError);
  has_text_ = false;
  expect_told_once("the data is token ids");
}

}  // namespace
}  // namespace baton

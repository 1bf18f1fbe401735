// A run whose blend changes: each source goes on where it left off.

#include "data/samples/blend_state.h"

#include <map>
#include <set>

#include "data/samples/order.h"
#include "tests/data/fixture.h"

namespace baton::testing {
namespace {

class ChangingBlend : public DataTest {
 protected:
  static constexpr int kSamples = 2000;

  // Each sample of four tokens is the file's letter and a number of its own.
  std::string source(char letter, const std::string& folder = "") const {
    std::string text;
    for (int i = 0; i <= kSamples; ++i) text += fmt::format("{}{:03x}", letter, i);
    return write(fmt::format("{}{}.txt", folder, letter), text);
  }

  // Goes on through the stored form of the state, as a resumed run does.
  void change_to(std::vector<DataSource> sources) {
    config.data.train = std::move(sources);
    const auto fresh = open().train;
    data = data ? fresh->with_state(
                      continue_blend(parse_blend_state(to_json(data->state())), fresh->state(), position))
                : fresh;
  }

  std::vector<Ids> take(int64_t count) {
    std::vector<Ids> samples;
    for (const int64_t end = position + count; position < end; ++position) {
      samples.push_back(read_sample(*data, position, 4).inputs);
      taken[static_cast<char>(samples.back()[0])].insert(samples.back());
    }
    return samples;
  }

  int64_t distinct() const {
    int64_t count = 0;
    for (const auto& [letter, samples] : taken) count += std::ssize(samples);
    return count;
  }

  std::shared_ptr<const BlendedDataset> data;
  int64_t position = 0;
  std::map<char, std::set<Ids>> taken;
};

TEST(Blend, CountsWhatItPicks) {
  const Blend blend(std::vector{0.31, 5.0, 1.0, 0.07, 2.5});
  std::vector<int64_t> picked(5);
  for (int64_t position = 0; position < 500; ++position) {
    ASSERT_EQ(blend.counts(position), picked);
    ++picked[blend.pick(position).source];
  }
}

TEST_F(ChangingBlend, RepeatsNothingAfterNewWeights) {
  change_to({{source('a'), 70}, {source('b'), 30}});
  take(1000);
  change_to({{source('a'), 30}, {source('b'), 70}});
  take(1000);
  EXPECT_EQ(taken['a'].size(), 1000U);
  EXPECT_EQ(taken['b'].size(), 1000U);
}

TEST_F(ChangingBlend, FinishesAnEpochOfASourceThatMovesLeavesAndReturns) {
  change_to({{source('a')}});
  take(300);
  change_to({{source('b'), 1}, {source('a'), 2}});
  take(301);
  change_to({{source('c'), 1}, {source('b'), 1}});
  take(299);
  change_to({{source('a', "moved/"), 3}, {source('c'), 1}, {source('b'), 2}});
  take(500);
  change_to({{source('a')}});
  take(kSamples - std::ssize(taken['a']));
  EXPECT_EQ(taken['a'].size(), kSamples);
  EXPECT_EQ(distinct(), position);
  EXPECT_EQ(data->state().consumed_before(position), position);
}

TEST_F(ChangingBlend, GivesTheSameSamplesHoweverOftenTheRunResumes) {
  change_to({{source('a'), 1}, {source('b'), 1}});
  take(101);
  change_to({{source('a'), 3}, {source('b'), 7}});
  take(13);
  const std::vector<Ids> unbroken = take(100);
  position -= 100;
  change_to({{source('a', "moved/"), 0.3}, {source('b'), 0.7}});
  EXPECT_EQ(take(100), unbroken);
}

TEST_F(ChangingBlend, CountsSamplesOfAnotherLengthByTheirTokens) {
  change_to({{source('a')}});
  take(100);
  config.model.seq_length = 8;
  change_to({{source('a')}});
  EXPECT_EQ(data->state().consumed_before(position + 5), 55);
}

TEST_F(ChangingBlend, IsInferredFromAnEarlierConfig) {
  const std::vector<std::vector<DataSource>> changes{
      {{source('a', "moved/"), 30}, {source('b', "moved/"), 70}},
      {{source('c'), 1}, {source('b'), 2}, {source('a', "./"), 1}}};
  for (const std::vector<DataSource>& sources : changes) {
    data.reset();
    taken.clear();
    position = 0;
    change_to({{source('a'), 70}, {source('b'), 30}});
    take(1000);
    const Config earlier = config;
    config.data.train = sources;
    const auto fresh = open().train;
    data = fresh->with_state(
        continue_blend(infer_blend(earlier, data->fingerprint(), *fresh), fresh->state(), position));
    take(2000);
    EXPECT_EQ(distinct(), 3000);
  }
}

}  // namespace
}  // namespace baton::testing

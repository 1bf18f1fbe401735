// From a stream of tokens to samples: their cut, order, masks, documents and blends.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "data/samples/order.h"
#include "tests/data/fixture.h"

namespace baton::testing {
namespace {

constexpr int64_t kNo = kIgnoredTarget;

class Sampling : public DataTest {
 protected:
  // A file whose bytes count up from `first`, so that a sample's first input names it.
  std::string write_ramp(int first, int size) const {
    std::string bytes(size, '\0');
    std::iota(bytes.begin(), bytes.end(), static_cast<char>(first));
    return write(fmt::format("ramp{}-{}.txt", first, size), bytes);
  }

  static Ids first_inputs(const Dataset& data, int64_t from, int64_t count) {
    Ids firsts;
    while (std::ssize(firsts) < count) firsts.push_back(read_sample(data, from++, 4).inputs[0]);
    return firsts;
  }

  static Ids sorted(Ids ids) {
    std::ranges::sort(ids);
    return ids;
  }

  static Ids every_fourth(int64_t first, int64_t count) {
    Ids ids;
    while (std::ssize(ids) < count) ids.push_back(first + 4 * std::ssize(ids));
    return ids;
  }
};

TEST(Permute, IsABijectionAtEverySize) {
  for (const int64_t size : {1, 2, 3, 16, 255, 256, 257, 1024, 1025, 5000}) {
    std::vector<bool> seen(size);
    for (int64_t i = 0; i < size; ++i) seen.at(permute(i, size, size)) = true;
    EXPECT_EQ(std::count(seen.begin(), seen.end(), true), size);
  }
}

TEST(Permute, FavoursNoPairOfPlaces) {
  constexpr int kSize = 6;
  constexpr int kExpected = 500;
  int counts[kSize][kSize] = {};
  for (int key = 0; key < kExpected * kSize * (kSize - 1); ++key) {
    ++counts[permute(0, kSize, mix(1, key))][permute(1, kSize, mix(1, key))];
  }
  double chi_squared = 0;
  for (int i = 0; i < kSize * kSize; ++i) {
    if (i % (kSize + 1) != 0)
      chi_squared += std::pow(counts[i / kSize][i % kSize] - kExpected, 2) / kExpected;
  }
  EXPECT_LT(chi_squared, 58);  // The 99.9th percentile for 29 degrees of freedom.
}

TEST(Blend, KeepsEveryShareAtEveryLength) {
  for (const size_t sources : {1, 2, 3, 7, 22}) {
    std::vector<double> weights;
    while (weights.size() < sources) weights.push_back(std::pow(1 + mix(sources, weights.size()) % 30, 3));
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    const Blend blend(weights);
    for (const int64_t start : {int64_t{0}, int64_t{1'000'000'000'000}}) {
      Ids next(sources, start == 0 ? 0 : -1);
      for (int64_t position = start; position < start + 5000; ++position) {
        const auto [source, own] = blend.pick(position);
        ASSERT_TRUE(next[source] == -1 || next[source] == own) << "a source skipped or repeated a position";
        next[source] = own + 1;
        ASSERT_NEAR(own + 0.5, (position + 0.5) * weights[source] / total, std::log2(sources) + 1);
      }
    }
  }
}

TEST_F(Sampling, AnEpochVisitsEachSampleOnceInAnOrderOfItsOwn) {
  const std::string file = write_ramp(40, 84);  // The last three tokens fill no sample.
  const Corpus corpus = open(file);
  ASSERT_EQ(corpus.train->size(), 20);
  EXPECT_EQ(corpus.validation, nullptr);
  EXPECT_EQ(corpus.train->describe(), file + ": 84 tokens, 20 samples");

  std::set<Ids> orders{every_fourth(40, 20)};
  for (const int64_t epoch : {int64_t{0}, int64_t{1}, int64_t{100'000'000'000}}) {
    const Ids order = first_inputs(*corpus.train, 20 * epoch, 20);
    EXPECT_EQ(sorted(order), every_fourth(40, 20));
    EXPECT_TRUE(orders.insert(order).second);
  }
  const Sample one = read_sample(*corpus.train, 7, 4);
  const int64_t first = one.inputs[0];
  EXPECT_EQ(one, (Sample{{first, first + 1, first + 2, first + 3},
                         {first + 1, first + 2, first + 3, first + 4},
                         {0, 0, 0, 0}}));
  config.seed += 1;
  EXPECT_FALSE(orders.contains(first_inputs(*open(file).train, 0, 20)));
}

// A run that resumes under a newer build must go on with the same samples.
TEST_F(Sampling, TheOrderAndTheFingerprintAreFixed) {
  const Corpus corpus = open(write_ramp(40, 84));
  EXPECT_EQ(first_inputs(*corpus.train, 17, 6), (Ids{60, 84, 72, 48, 68, 80}));
  EXPECT_EQ(corpus.train->fingerprint(), "bb574e3fc31654b767a14349c8d28284");
}

TEST_F(Sampling, AnotherCopyAndAnotherCacheGiveTheSameSamples) {
  const std::string text = random_text(2000, 1);
  const Corpus here = open(write("a.txt", text));
  config.data.cache_dir = dir / "other cache";
  config.data.train = {{write("b/1.gz", compress("gzip", text.substr(0, 777)))},
                       {write("b/2.txt", text.substr(777))}};
  const Corpus there = open();
  EXPECT_EQ(first_inputs(*here.train, 400, 300), first_inputs(*there.train, 400, 300));
  EXPECT_EQ(here.train->fingerprint(), there.train->fingerprint());
  std::swap(config.data.train[0], config.data.train[1]);
  EXPECT_NE(here.train->fingerprint(), open().train->fingerprint());
}

TEST_F(Sampling, FractionsComeOffTheEnd) {
  config.data.validation_fraction = 0.2;
  config.data.test_fraction = 0.1;
  const Corpus corpus = open(write_ramp(30, 90));
  ASSERT_EQ(corpus.train->size(), 15);      // Of 63 tokens.
  ASSERT_EQ(corpus.validation->size(), 4);  // Of 18.
  EXPECT_EQ(sorted(first_inputs(*corpus.train, 0, 15)), every_fourth(30, 15));
  EXPECT_EQ(first_inputs(*corpus.validation, 0, 4), every_fourth(93, 4));

  config.data.validation_fraction = 0.02;
  EXPECT_TRUE(refuses([&] { open(); }, {"2 tokens for validation", "needs 5", "data.validation_fraction"}));
  config.data.validation = {{write_ramp(50, 9)}};
  EXPECT_EQ(open().train->size(), 20);
  EXPECT_EQ(first_inputs(*open().validation, 0, 2), every_fourth(50, 2));
  EXPECT_EQ(noticed("same tokens"), 0);
  config.data.test_fraction = 0;
  open(write_ramp(50, 9));
  EXPECT_EQ(noticed("same tokens"), 1);
}

TEST_F(Sampling, EvaluationPadsOnlyWhatFillsNoSample) {
  config.data.validation = {{write_ramp(65, 8)}};
  EXPECT_EQ(open_evaluation_data(config, *tokenizer, observer)->size(), 1);
  config.data.validation = {{write_ramp(65, 3)}};
  EXPECT_EQ(read_sample(*open_evaluation_data(config, *tokenizer, observer), 0, 4),
            (Sample{{65, 66, 0, 0}, {66, 67, kNo, kNo}, {0, 0, 2, 2}}));
  config.data.validation = {{write_ramp(65, 1)}};
  EXPECT_TRUE(refuses([&] { open_evaluation_data(config, *tokenizer, observer); }, {"1 token", "needs 2"}));
}

TEST_F(Sampling, InAStreamOnlyCompletionsCountAndDocumentsAreKept) {
  config.data.packing = Packing::Stream;
  use_end_of_text('$');
  const std::string file = write("a.jsonl", R"({"completion": "a", "prompt": "QQ"}
{"text": "bb", "prompt": null, "completion": null}
{"prompt": "QQQQQQ", "completion": "c", "text": "unused"}
{"prompt": "Q", "completion": ""})");
  config.data.validation = {{file}};
  const Corpus corpus = open(file);  // QQa$ bb$Q QQQQ Qc$Q $
  const Sample expected[] = {{ids_of("QQa$"), {kNo, 'a', '$', 'b'}, {0, 0, 0, 0}},
                             {ids_of("bb$Q"), {'b', '$', kNo, kNo}, {0, 0, 0, 3}},
                             {ids_of("QQQQ"), {kNo, kNo, kNo, kNo}, {0, 0, 0, 0}},
                             {ids_of("Qc$Q"), {'c', '$', kNo, '$'}, {0, 0, 0, 3}}};
  ASSERT_EQ(corpus.validation->size(), 4);
  for (int i = 0; i < 4; ++i) EXPECT_EQ(read_sample(*corpus.validation, i, 4), expected[i]) << i;
  EXPECT_NE(corpus.train->fingerprint(), open(write("b.txt", "QQa$bb$QQQQQQc$Q")).train->fingerprint());
}

TEST_F(Sampling, DocumentsNeedNoEndOfTextToken) {
  const std::string folder =
      write({{"1.txt", "ab"}, {"2.jsonl", "{\"text\":\"\"}\n{\"text\":\"c\"}"}, {"3.txt", "def"}});
  EXPECT_EQ(read_all(folder), (Sample{ids_of("abcde"), ids_of("bcdef"), {0, 0, 2, 3, 3}}));
  config.data.validation = {{write("4.txt", "xy")}, {folder}};
  EXPECT_EQ(read_sample(*open(folder).validation, 0, 4).document_starts, (std::vector<int32_t>{0, 0, 2, 2}));
}

TEST_F(Sampling, MasksHoldAcrossChunksAndFiles) {
  std::string records;
  for (int i = 0; i < 20'000; ++i)
    records += fmt::format("{{\"prompt\": \"{:Q>{}}\", \"completion\": \"a\"}}\n", "Q", 1 + i % 7);
  const Sample all = read_all(write({{"1.jsonl", records}, {"2.txt", "aaa"}, {"3.jsonl", records}}));
  Ids expected(all.inputs.begin() + 1, all.inputs.end());
  expected.push_back('a');
  std::ranges::replace(expected, 'Q', kNo);
  EXPECT_TRUE(all.targets == expected);
}

TEST_F(Sampling, FieldsCanBeChosen) {
  const std::string file = write("a.jsonl", R"({"prompt": "p1", "completion": "c1", "q": "q1", "a": "a1"})");
  EXPECT_EQ(text_of(file), "p1c1");
  config.data.prompt_field = "q";
  config.data.completion_field = "a";
  EXPECT_EQ(text_of(file), "q1a1");
  config.data.text_field = "completion";
  EXPECT_EQ(text_of(file), "c1");
}

TEST_F(Sampling, EachSourceOfABlendGoesThroughItsOwnEpochs) {
  config.data.train = {{write_ramp(32, 13), 0.7}, {write_ramp(60, 61), 0.3}};
  const Corpus corpus = open();
  EXPECT_EQ(corpus.train->size(), 3 + 15);
  for (const int64_t start : {int64_t{0}, int64_t{300'000'000'000}}) {
    Ids small;
    Ids large;
    for (const int64_t first : first_inputs(*corpus.train, start, 100))
      (first < 60 ? small : large).push_back(first);
    ASSERT_EQ(small.size(), 70U);
    for (auto epoch = small.begin(); epoch + 3 < small.end(); epoch += 3) {
      EXPECT_EQ(sorted({epoch, epoch + 3}), every_fourth(32, 3));
    }
    EXPECT_EQ(sorted({large.begin() + 15, large.end()}), every_fourth(60, 15));
  }
  config.data.train[0].weight = 7;
  EXPECT_NE(open().train->fingerprint(), corpus.train->fingerprint());
  config.data.train[1].weight = 3;
  EXPECT_EQ(open().train->fingerprint(), corpus.train->fingerprint());
}

TEST_F(Sampling, ABlendHoldsOutTheEndOfEachSource) {
  config.data.train = {{write_ramp(32, 20), 1}, {write_ramp(80, 40), 1}};
  config.data.validation_fraction = 0.25;
  const Corpus corpus = open();
  EXPECT_EQ(first_inputs(*corpus.validation, 0, corpus.validation->size()), (Ids{47, 110, 47}));
}

TEST_F(Sampling, SyntheticTokensAreUniformAndDependOnTheSeedAlone) {
  config.model.vocab_size = 10;
  config.model.seq_length = 10'000;
  config.data.validation_fraction = 0.01;
  const Corpus corpus = open("synthetic");
  const Sample sample = read_sample(*corpus.train, 1'000'000'000'000, 10'000);
  for (int token = 0; token < 10; ++token) EXPECT_NEAR(std::ranges::count(sample.inputs, token), 1000, 120);
  EXPECT_EQ(std::ranges::max(sample.inputs), 9);
  EXPECT_TRUE(std::equal(sample.inputs.begin() + 1, sample.inputs.end(), sample.targets.begin()));
  EXPECT_TRUE(sample == read_sample(*open().train, 1'000'000'000'000, 10'000));
  EXPECT_FALSE(std::filesystem::exists(config.data.cache_dir));

  const Sample held_out = read_sample(*corpus.validation, 0, 10'000);
  config.data.validation = {{"synthetic"}};
  EXPECT_TRUE(held_out == read_sample(*open().validation, 0, 10'000));
  config.seed += 1;
  EXPECT_FALSE(held_out == read_sample(*open().validation, 0, 10'000));
  EXPECT_NE(open().train->fingerprint(), corpus.train->fingerprint());
}

}  // namespace
}  // namespace baton::testing

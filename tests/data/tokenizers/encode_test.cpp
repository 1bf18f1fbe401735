// tests/e2e/test_tokenizers.py compares with Hugging Face; these are the properties that it cannot see.

#include <set>
#include <utility>

#include "data/tokenizers/pre_tokenizer.h"
#include "tests/data/tokenizers/examples.h"

namespace baton::testing {
namespace {

using Tokens = std::vector<Token>;

std::vector<std::string> words(const SplitRule& rule, std::string_view text) {
  std::vector<std::string> result;
  const std::vector<SplitRule> rules{rule};
  PreTokenizer(rules, [&](std::string_view word) { result.emplace_back(word); }).split(text);
  return result;
}

TEST(PreTokenizer, ScannersAgreeWithTheirPatterns) {
  std::mt19937 random(1);
  for (const std::string_view pattern : {kGpt2Pattern, kLlama3Pattern, kQwenPattern}) {
    const SplitRule scanner = SplitRule::isolating(pattern);
    const SplitRule regex = SplitRule::isolating(fmt::format("(?:{})", pattern));
    ASSERT_TRUE(regex.regex && !scanner.regex);
    for (int trial = 0; trial < 2000; ++trial) {
      const std::string text = awkward_text(random, 1 + trial % 30);
      ASSERT_EQ(words(scanner, text), words(regex, text));
    }
  }
}

// Every two bytes of awkward text merge, so a word that is split elsewhere has other tokens.
Example sensitive_example() {
  std::mt19937 random(2);
  const std::string text = awkward_text(random, 2000, false);
  const std::set<char> bytes(text.begin(), text.end());
  Example example;
  int id = 256;
  for (const char left : bytes) {
    for (const char right : bytes) {
      example.merges += fmt::format("{}[{}, {}]", id > 256 ? "," : "", Example::spell({&left, 1}),
                                    Example::spell({&right, 1}));
      example.more_vocab += fmt::format(", {}: {}", Example::spell(std::string{left, right}), id++);
    }
  }
  return example;
}

std::string sequence(std::string_view first, bool prefix_space, bool regex) {
  return fmt::format(
      R"({{"type": "Sequence", "pretokenizers": [{}{}{{"type": "ByteLevel", "add_prefix_space": {}, "use_regex": {}}}]}})",
      first, first.empty() ? "" : ",", prefix_space, regex);
}

std::string split_step(std::string_view pattern) {
  return fmt::format(R"({{"type": "Split", "pattern": {{"Regex": {:?}}}, "behavior": "Isolated"}})", pattern);
}

// Tries the cut that is found in each start of each text, even one that ends inside a character.
void expect_exact_cuts(const Tokenizer& tokenizer) {
  std::mt19937 random(3);
  const auto encoder = tokenizer.encoder();
  int cuts = 0;
  for (int trial = 0; trial < 1500; ++trial) {
    const std::string whole = awkward_text(random, 8, trial % 4 > 0);
    const std::string_view text = whole;
    Tokens together;
    encoder->encode(text, together);
    for (size_t seen = 0, last = 0; seen <= text.size(); ++seen) {
      const size_t cut = tokenizer.safe_cut(text.substr(0, seen));
      if (cut == std::exchange(last, cut)) continue;
      ASSERT_LE(cut, seen);
      Tokens apart;
      encoder->encode(text.substr(0, cut), apart);
      encoder->encode_rest(text.substr(cut), apart);
      ASSERT_EQ(apart, together) << fmt::format("{:?} cut at {}", text, cut);
      ++cuts;
    }
  }
  EXPECT_GT(cuts, 100);
}

TEST(SafeCut, IsExactForEveryPipeline) {
  const std::string llama3 = split_step(kLlama3Pattern);
  const std::string pre_tokenizers[] = {
      sequence("", false, true),
      sequence("", true, true),
      sequence(R"({"type": "Digits", "individual_digits": true})", false, true),
      sequence(R"({"type": "Digits"})", true, true),
      sequence(llama3, false, false),
      sequence(split_step(kQwenPattern), false, false),
      sequence(llama3, true, true)};
  Example example = sensitive_example();
  for (const std::string& pre_tokenizer : pre_tokenizers) {
    example.pre_tokenizer = pre_tokenizer;
    for (const bool full : {false, true}) {
      example.normalizer = full ? R"({"type": "NFC"})" : "null";
      example.added_tokens =
          full ? R"({"content": "<l>", "lstrip": true, "normalized": false}, {"content": "   "},
                                       {"content": "<r>", "rstrip": true}, {"content": "b", "single_word": true},
                                       {"content": "1e\u0301"}, {"content": "\u00c5."}, {"content": "a\u2260"})"
               : "";
      SCOPED_TRACE(pre_tokenizer + example.added_tokens);
      expect_exact_cuts(*example.load());
    }
  }
}

TEST(SafeCut, IsExactForWords) {
  std::mt19937 random(4);
  WordCounter counter;
  counter.add(awkward_text(random, 5000));
  expect_exact_cuts(*counter.tokenizer());
  EXPECT_EQ(counter.tokenizer()->safe_cut("one <br /"), 4);
}

TEST(SafeCut, NeedsNoSpaces) {
  EXPECT_EQ(Example{}.load()->safe_cut("日本語。日本語"), 12);
  EXPECT_EQ(Example{}.load()->safe_cut("日本語"), 0);
}

TEST(Bpe, LosesNoByteAndRemembersNothingWrong) {
  std::mt19937 random(5);
  const std::string text = awkward_text(random, 20'000, false);
  Example example = sensitive_example();
  for (const std::string& step : {std::string(), split_step(kLlama3Pattern), split_step(R"(\p{L}+)")}) {
    example.pre_tokenizer = sequence(step, false, step.empty());
    const auto tokenizer = example.load();
    const auto encoder = tokenizer->encoder();
    Tokens cold;
    Tokens warm;
    encoder->encode(text, cold);
    encoder->encode(text, warm);
    EXPECT_TRUE(cold == warm);
    EXPECT_TRUE(tokenizer->decode(cold) == text);
  }
}

TEST(Bpe, MergesByRankAndThenFromTheLeft) {
  Example example{.more_vocab = R"(, "bc": 256, "ab": 257, "aa": 258, "abc": 259)",
                  .merges = R"("b c", ["a", "b"], "a a")"};
  EXPECT_EQ(example.load()->encode("abc"), (Tokens{'a', 256}));
  EXPECT_EQ(example.load()->encode("aaa"), (Tokens{258, 'a'}));
  EXPECT_EQ(example.load()->decode(Tokens{259, 260, -1}), "abc");
  example.more_model = R"(, "ignore_merges": true)";
  EXPECT_EQ(example.load()->encode("abc abc"), (Tokens{259, ' ', 'a', 256}));
}

// Anything quadratic would take hours.
TEST(Bpe, TakesMegabyteRuns) {
  constexpr size_t kLength = 1 << 20;
  const auto tokenizer = Example{.normalizer = R"({"type": "NFC"})",
                                 .added_tokens = R"({"content": "  ", "rstrip": true})",
                                 .more_vocab = R"(, "aa": 256)",
                                 .merges = R"("a a")"}
                             .load();
  EXPECT_TRUE(tokenizer->encode(std::string(kLength, 'a')) == Tokens(kLength / 2, 256));
  EXPECT_TRUE(tokenizer->encode(std::string(kLength, ' ')) == Tokens(kLength / 2, 257));
  std::string marks;
  while (marks.size() < kLength) marks += "\u0345\u0334";
  EXPECT_EQ(tokenizer->decode(tokenizer->encode(marks)).rfind("\u0334"), kLength / 2 - 2);
}

TEST(Words, SplitAsBasicEnglishAndNumberByFrequency) {
  WordCounter counter;
  counter.add("The cat's \"hat\"; the ÉND<br />(a <unk>).\n");
  counter.add("the hat\n");
  const auto tokenizer = counter.tokenizer();
  EXPECT_EQ(tokenizer->decode(Tokens{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}),
            " <unk> the hat ' ( ) . a cat s énd");
  EXPECT_EQ(tokenizer->encode("THE dog: h\"at. \xFF"), (Tokens{1, 0, 2, 6, 0}));
}

}  // namespace
}  // namespace baton::testing
